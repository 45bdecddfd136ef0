"""Export pretrained models as their users do: python export_pretrained.py OUT [NAME ...]

Downloads about 1.5 GB from Hugging Face. Writes OUT/<name>/model.onnx and OUT/<name>/inputs.npz, which
tools/bench/accuracy/agreement.py compares with ONNX Runtime.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import skl2onnx
import torch
import transformers as hf
from skl2onnx.common.data_types import StringTensorType
from sklearn import datasets, ensemble, feature_extraction, impute, linear_model, pipeline, preprocessing, svm

import quantize
import samples
from download import download
from model_folders import Feeds, Maker, write_folders
from samples import noise

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# After the setting above.
from onnxruntime.transformers import optimizer

# Writes a model to the path, and returns inputs for it.
Exporter = Callable[[Path], Feeds]

SENTENCES = ["A compiler turns a model into a small library that starts at once.", "Does it give the same answers?"]
OPEN_TEXT_AXES = {0: "batch", 1: "sequence"}
# Piper's phoneme numbers for "hello world": a start mark, each phoneme followed by a blank, and an end mark.
PHONEMES = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0, 35, 0, 120, 0, 62, 0, 122, 0, 24, 0, 17, 0, 2]


class NamedOutputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, inputs, strict=True)))
        return tuple(result[name] for name in self.outputs)


def export(model: torch.nn.Module, feeds: Feeds, outputs: list[str], path: Path, **options: Any) -> Feeds:
    torch.onnx.export(
        NamedOutputs(model, list(feeds), outputs).eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        str(path),
        input_names=list(feeds),
        output_names=outputs,
        **{"opset_version": 18, "dynamo": False, "verbose": False, **options},
    )
    return feeds


def tokens(repository: str, names: tuple[str, ...] = ("input_ids", "attention_mask")) -> Feeds:
    tokenizer = hf.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoded = tokenizer(SENTENCES, padding=True, return_tensors="np", return_token_type_ids=True)
    return {name: encoded[name].astype(np.int64) for name in names}


def gpt2(path: Path) -> Feeds:
    repository = "openai-community/gpt2"
    model, feeds = hf.AutoModelForCausalLM.from_pretrained(repository), tokens(repository)
    model.config.use_cache = False
    return export(model, feeds, ["logits"], path, dynamic_axes=dict.fromkeys(feeds, OPEN_TEXT_AXES))


def t5_small(path: Path) -> Feeds:
    repository = "google-t5/t5-small"
    model, feeds = hf.AutoModelForSeq2SeqLM.from_pretrained(repository, use_cache=False), tokens(repository)
    axes = dict.fromkeys(feeds, OPEN_TEXT_AXES) | {"decoder_input_ids": {0: "batch", 1: "decoded"}}
    feeds["decoder_input_ids"] = feeds["input_ids"][:, :5].copy()
    return export(model, feeds, ["logits"], path, dynamic_axes=axes)


def whisper_encoder(path: Path) -> Feeds:
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    feeds = {"input_features": noise(1, 80, 3000)}
    return export(model, feeds, ["last_hidden_state"], path, dynamic_axes={"input_features": {0: "batch"}})


def whisper_decoder(path: Path) -> Feeds:
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny", use_cache=False).decoder
    prompt = np.array([[50258, 50259, 50359, 50363, 2425, 1002]])
    feeds = {"input_ids": prompt, "attention_mask": np.ones_like(prompt), "encoder_hidden_states": noise(1, 1500, 384)}
    axes = {"input_ids": OPEN_TEXT_AXES, "attention_mask": OPEN_TEXT_AXES, "encoder_hidden_states": {0: "batch"}}
    return export(model, feeds, ["last_hidden_state"], path, dynamic_axes=axes)


def detr(path: Path) -> Feeds:
    model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    return export(model, {"pixel_values": noise(1, 3, 320, 416)}, ["logits", "pred_boxes"], path, dynamic_axes=axes)


def dinov2_small(path: Path) -> Feeds:
    model = hf.AutoModel.from_pretrained("facebook/dinov2-small")
    return export(model, {"pixel_values": noise(1, 3, 224, 224)}, ["last_hidden_state"], path, dynamo=True)


def piper(path: Path) -> Feeds:
    shutil.copyfile(download("piper"), path)
    # The scales are those of the noise, of the lengths, and of the noise in the lengths.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([PHONEMES]), "input_lengths": np.array([len(PHONEMES)]), "scales": scales}


def minilm_feeds() -> Feeds:
    return tokens("sentence-transformers/all-MiniLM-L6-v2", ("input_ids", "attention_mask", "token_type_ids"))


def minilm_quantized_dynamic(path: Path) -> Feeds:
    quantize.quantize_dynamic(download("minilm"), path)
    return minilm_feeds()


def minilm_quantized_static(path: Path) -> Feeds:
    feeds = minilm_feeds()
    # Quantizing the sums with the attention mask too would round every score to zero.
    quantize.quantize_static(download("minilm"), path, feeds, ["MatMul"])
    return feeds


def minilm_optimized(path: Path) -> Feeds:
    optimized = optimizer.optimize_model(str(download("minilm")), "bert", num_heads=12, hidden_size=384)
    optimized.save_model_to_file(str(path))
    return minilm_feeds()


def encodec(path: Path) -> Feeds:
    """The architecture of facebook/encodec_24khz, with random weights. Its paddings are computed from the length."""
    torch.manual_seed(0)
    model = hf.EncodecModel(hf.EncodecConfig()).eval()
    traced = samples.voice(24000, 24000)[None, None]
    with torch.no_grad():
        # As initialized, the sound would fade in each layer until only biases and rounding errors were left. A weight's
        # `original0` is the norm of each of its filters.
        for name, parameter in model.named_parameters():
            if "bias" in name or name.endswith("original0"):
                parameter.fill_(0 if "bias" in name else 1)
        # A new model's codebooks are all zeros. Here each holds noisy copies of what it is going to be given.
        residual = model.encoder(torch.from_numpy(traced))[0].T
        for layer in model.quantizer.layers:
            codes = residual[torch.randint(len(residual), (len(layer.codebook.embed),))]
            layer.codebook.embed.copy_(codes + residual.std(0) * torch.randn_like(codes))
            residual = residual - layer.codebook.decode(layer.codebook.encode(residual))
    axes = {"input_values": {0: "batch", 2: "samples"}}
    export(model, {"input_values": traced}, ["audio_codes", "audio_values"], path, dynamic_axes=axes)
    # Another length than the traced one, and not a whole number of frames.
    return {"input_values": samples.voice(37123, 24000)[None, None]}


def digit_classifier(path: Path, *steps: Any) -> Feeds:
    images, labels = datasets.load_digits(return_X_y=True)
    images = images.astype(np.float32)
    onnx.save(skl2onnx.to_onnx(pipeline.make_pipeline(*steps).fit(images[:1500], labels[:1500]), images[:1]), path)
    return {"X": images[1500:]}


def random_forest(path: Path) -> Feeds:
    forest = ensemble.RandomForestClassifier(random_state=0)
    return digit_classifier(path, impute.SimpleImputer(), preprocessing.StandardScaler(), forest)


def support_vector_classifier(path: Path) -> Feeds:
    return digit_classifier(path, preprocessing.StandardScaler(), svm.SVC(probability=True, random_state=0))


def tfidf_classifier(path: Path) -> Feeds:
    """Tells which of the descriptions of scikit-learn's bundled data sets a line comes from."""
    loaders = [datasets.load_iris, datasets.load_digits, datasets.load_wine, datasets.load_breast_cancer]
    pairs = [(line, label) for label, load in enumerate(loaders) for line in load().DESCR.splitlines() if line.strip()]
    lines, labels = map(np.array, zip(*pairs, strict=True))
    vectorizer = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2), stop_words="english")
    steps = pipeline.make_pipeline(vectorizer, linear_model.LogisticRegression()).fit(lines[::2], labels[::2])
    # ONNX Runtime cannot load the model without its locale, and few containers have the default, en_US.UTF-8.
    options = {id(vectorizer): {"locale": "C.UTF-8"}}
    onnx.save(skl2onnx.to_onnx(steps, initial_types=[("text", StringTensorType([None, 1]))], options=options), path)
    return {"text": lines[1::2, None]}


EXPORTERS: list[Exporter] = [
    gpt2,
    t5_small,
    whisper_encoder,
    whisper_decoder,
    detr,
    dinov2_small,
    piper,
    minilm_quantized_dynamic,
    minilm_quantized_static,
    minilm_optimized,
    encodec,
    random_forest,
    support_vector_classifier,
    tfidf_classifier,
]


def in_folder(exporter: Exporter) -> Maker:
    return lambda folder: exporter(folder / "model.onnx")


if __name__ == "__main__":
    write_folders({exporter.__name__: in_folder(exporter) for exporter in EXPORTERS}, __doc__)
