"""Hold --precision int16 against float16 on pretrained models: python int16.py FOLDER [NAME ...]

The reference is PyTorch in float32. The yardstick is the same with both operands of every matrix product and
convolution rounded to float16, and float32 sums. Fails if our error is above the yardstick's, or if a language model's
perplexity changes by 0.1% or more. Needs the packages of tools/requirements/export.txt. The models are downloaded, and
FOLDER keeps their exports and PyTorch's outputs.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers as hf

import onnx_compile
from export_suite import FirstOutput, Tensors

MAX_PERPLEXITY_CHANGE = 1e-3
PRODUCTS = {"linear", "matmul", "__matmul__", "conv1d", "conv2d"}
Model = tuple[torch.nn.Module, Tensors]


class Float16Operands(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The product that makes rotary angles has one term, and no engine would round it.
        if getattr(func, "__name__", "") in PRODUCTS and args[0].shape[-1] > 1:
            args = (*(operand.half().float() for operand in args[:2]), *args[2:])
        return func(*args, **kwargs or {})


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    return kind.from_pretrained(name, dtype=torch.float32, attn_implementation="eager", **options).eval()


def prose(name: str, length: int) -> Tensors:
    """From Python's language reference, which comes with the interpreter."""
    text = " ".join(topics["objects"].split() + topics["execmodel"].split())
    ids = hf.AutoTokenizer.from_pretrained(name)(text, truncation=True, max_length=length, return_tensors="pt")
    return {key: ids[key] for key in ("input_ids", "attention_mask")}


def picture(size: int = 224) -> Tensors:
    """Noise whose spectrum falls as that of a photograph does."""
    frequencies = torch.fft.fftfreq(size)
    falloff = 1 / torch.hypot(frequencies[:, None], frequencies).clamp(min=1 / size)
    pixels = torch.fft.ifft2(torch.fft.fft2(torch.randn(1, 3, size, size) + torch.randn(size, size)) * falloff).real
    return {"pixel_values": pixels / pixels.std()}


def voice(name: str, rate: int = 16000, seconds: int = 30) -> Tensors:
    """Syllables of a gliding pitch with harmonics, over noise."""
    time = torch.arange(rate * seconds, dtype=torch.float64) / rate
    phase = 2 * torch.pi * torch.cumsum(140 + 40 * torch.sin(5 * time), 0) / rate
    harmonics = sum(torch.sin(k * phase) * (1 + torch.sin(k * time)) / k for k in range(1, 20))
    sound = 0.1 * harmonics * torch.sin(11 * time).clamp(min=0) + 0.002 * torch.randn_like(time)
    extractor = hf.WhisperFeatureExtractor.from_pretrained(name)
    return {"input_features": extractor(sound.numpy(), sampling_rate=rate, return_tensors="pt")["input_features"]}


MODELS: dict[str, tuple[str, Callable[[str], Model]]] = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", lambda at: (pretrained(hf.AutoModel, at), prose(at, 128))),
    "smollm2": (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        lambda at: (pretrained(hf.AutoModelForCausalLM, at, use_cache=False), prose(at, 256)),
    ),
    "resnet50": ("microsoft/resnet-50", lambda at: (pretrained(hf.AutoModelForImageClassification, at), picture())),
    "vit": ("google/vit-base-patch16-224", lambda at: (pretrained(hf.AutoModelForImageClassification, at), picture())),
    "whisper": ("openai/whisper-tiny", lambda at: (pretrained(hf.WhisperModel, at).encoder, voice(at))),
}


@torch.no_grad()
def prepare(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    repository, load = MODELS[name]
    model, inputs = load(repository)
    module = FirstOutput(model, list(inputs)).eval()
    exact = module(*inputs.values())
    with Float16Operands():
        rounded = module(*inputs.values())
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        module, tuple(inputs.values()), folder / "model.onnx", input_names=list(inputs), opset_version=18, dynamo=False
    )
    np.savez(folder / "inputs.npz", **{key: tensor.numpy() for key, tensor in inputs.items()})
    np.savez(folder / "outputs.npz", float32=exact.numpy(), float16=rounded.numpy())


def perplexity(logits: np.ndarray, ids: np.ndarray) -> float:
    loss = torch.nn.functional.cross_entropy(torch.from_numpy(logits[0, :-1]).double(), torch.from_numpy(ids[0, 1:]))
    return float(loss.exp())


def check(name: str, folder: Path, args: argparse.Namespace) -> bool:
    feeds, outputs = dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "outputs.npz"))
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch) / "model.so"
        command = [args.compiler, "compile", folder / "model.onnx", "-o", artifact, "-q", "--precision", "int16"]
        subprocess.run([*command, *shlex.split(args.flags)], check=True)
        ours = np.asarray(onnx_compile.InferenceSession(artifact).run(None, feeds)[0])
    exact = outputs["float32"]
    error, yardstick = (np.linalg.norm(got - exact) / np.linalg.norm(exact) for got in (ours, outputs["float16"]))
    passed, line = bool(error <= yardstick), f"{name:10} int16 {error:.1e}  float16 {yardstick:.1e}"
    if name == "smollm2":
        before, after = (perplexity(logits, feeds["input_ids"]) for logits in (exact, ours))
        passed &= abs(after / before - 1) < MAX_PERPLEXITY_CHANGE
        line += f"  perplexity {before:.3f} to {after:.3f}, {after / before - 1:+.3%}"
    print(line, "" if passed else " FAILS", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(MODELS)}")
    parser.add_argument("--compiler", default=os.environ.get("ONNX_COMPILE", "build/bin/onnx-compile"))
    parser.add_argument("--flags", default="", help="more compile options")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")
    passed = []
    for name in args.names or MODELS:
        if not (args.folder / name / "outputs.npz").exists():
            prepare(name, args.folder / name)
        passed.append(check(name, args.folder / name, args))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
