"""Export models that generate text with `optimum-cli export onnx`: python export_optimum.py OUT [NAME ...]

Downloads about 1.1 GB from Hugging Face. OUT/<name> gets Optimum's files, and prompt.npz with the first inputs of the
encoder and the decoder. tools/bench/accuracy/generation.py compares what they generate with ONNX Runtime.
"""

import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import transformers as hf

import quantize
import samples
from model_folders import Feeds, write_folders

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Why is the sky blue?"
TO_TRANSLATE = [
    "translate English to German: The old lighthouse keeper climbed the stairs every evening to light the lamp.",
    "translate English to French: Does the small library give the same answers?",
]


def optimum_cli(repository: str, folder: Path, *options: str) -> None:
    program = Path(sys.executable).with_name("optimum-cli")
    subprocess.run([program, "export", "onnx", "--model", repository, *options, folder], check=True)


def whisper_tiny(folder: Path) -> Feeds:
    optimum_cli("openai/whisper-tiny", folder, "--task", "automatic-speech-recognition-with-past")
    processor = hf.WhisperProcessor.from_pretrained(folder)
    features = processor(samples.voice(5 * 16000), sampling_rate=16000, return_tensors="np").input_features
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    return {
        "input_features": features,
        "decoder_input_ids": np.array([processor.tokenizer.convert_tokens_to_ids(start)]),
    }


def flan_t5_small(folder: Path) -> Feeds:
    optimum_cli("google/flan-t5-small", folder, "--task", "text2text-generation-with-past")
    encoded = hf.AutoTokenizer.from_pretrained(folder)(TO_TRANSLATE, padding=True, return_tensors="np")
    start = hf.AutoConfig.from_pretrained(folder).decoder_start_token_id
    return {**encoded, "decoder_input_ids": np.full((len(TO_TRANSLATE), 1), start)}


def question(folder: Path) -> Feeds:
    chat = [{"role": "user", "content": QUESTION}]
    prompt = hf.AutoTokenizer.from_pretrained(folder).apply_chat_template(chat, add_generation_prompt=True)
    return {"decoder_input_ids": np.array([prompt])}


def smollm2_optimum(folder: Path) -> Feeds:
    optimum_cli(SMOLLM2, folder, "--task", "text-generation-with-past")
    return question(folder)


def distilgpt2(folder: Path) -> Feeds:
    optimum_cli("distilbert/distilgpt2", folder, "--task", "text-generation-with-past")
    return {"decoder_input_ids": np.array([hf.AutoTokenizer.from_pretrained(folder).encode(QUESTION)])}


def smollm2_q4f16(folder: Path) -> Feeds:
    """The recipe of the `model_q4f16.onnx` files for Transformers.js: 4-bit weights first, and then float16."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    optimum_cli(SMOLLM2, folder, "--task", "text-generation-with-past")
    path = folder / "model.onnx"
    quantize.quantize_nbits(path, path)
    logging.disable(logging.WARNING)
    model = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=["logits"], disable_shape_infer=True))
    model.save_model_to_file(str(path))
    return question(folder)


if __name__ == "__main__":
    makers = [whisper_tiny, flan_t5_small, smollm2_optimum, smollm2_q4f16, distilgpt2]
    write_folders({maker.__name__: maker for maker in makers}, __doc__, "prompt.npz")
