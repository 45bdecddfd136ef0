"""What the language-model benchmarks share: one way to step through a text, on either engine."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import onnx_compile
import quantize
import race

# Ordinary English that every Debian and Ubuntu system has, word for word.
TEXT = Path("/usr/share/common-licenses/GPL-3")
PRECISIONS = {
    "float32": [],
    "float16": ["--precision", "fp16"],
    "bfloat16": ["--precision", "bf16"],
    "int8": ["--quantize-weights", "int8"],
    "int6": ["--quantize-weights", "int6"],
    "int5": ["--quantize-weights", "int5"],
    "int4": ["--quantize-weights", "int4"],
}
PAST = "past_key_values"


class Decoder:
    """Steps through one sequence. A cache that the session does not retain is fed back to it."""

    def __init__(self, session: Any) -> None:
        self.session = session
        self.outputs = [output.name for output in session.get_outputs()]
        self.reset()

    def reset(self) -> None:
        self.length = 0
        cache = [value for value in self.session.get_inputs() if value.name.startswith(PAST)]
        self.past = {value.name: np.zeros((1, value.shape[1], 0, value.shape[3]), np.float32) for value in cache}
        if not cache:
            self.session.reset_state()

    def step(self, tokens: list[int]) -> np.ndarray:
        """The logits that follow each token."""
        positions = np.arange(self.length, self.length + len(tokens))
        self.length += len(tokens)
        mask = np.ones((1, self.length), np.int64)
        feeds = {"input_ids": np.array([tokens]), "attention_mask": mask, "position_ids": positions[None]}
        results = dict(zip(self.outputs, self.session.run(None, feeds | self.past), strict=True))
        self.past = {name: results[name.replace(PAST, "present")] for name in self.past}
        return np.asarray(results["logits"][0])


def compiled(model: Path, artifact: Path, capacity: int, args: argparse.Namespace, *flags: str) -> Decoder:
    state = ["--retain-state", "--state-capacity", str(capacity), "--dim", "batch_size=1"]
    race.time_command(race.compile_command(model, artifact, args, *state, *flags))
    return Decoder(onnx_compile.InferenceSession(artifact, threads=args.threads))


def on_onnxruntime(model: Path, args: argparse.Namespace) -> Decoder:
    return Decoder(race.onnxruntime_session(model, args.threads))


def nbits_model(folder: Path, accuracy_level: int | None = None) -> Path:
    """The folder's model as ONNX Runtime's quantizer writes it, made once."""
    path = folder / (f"nbits_level{accuracy_level}.onnx" if accuracy_level else "nbits.onnx")
    if not path.exists():
        quantize.quantize_nbits(folder / "model.onnx", path.with_suffix(".partial"), accuracy_level)
        path.with_suffix(".partial").rename(path)
    return path


def tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def text_tokens(args: argparse.Namespace, count: int) -> list[int]:
    """Line breaks and indents become single spaces."""
    tokens = list(tokenizer(args.folder).encode(" ".join(args.text.read_text().split())).ids)
    if len(tokens) < count:
        raise SystemExit(f"{args.text}: has {len(tokens)} tokens, and {count} are needed")
    return tokens[:count]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = race.threads_parser(description)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="written by examples/generate/export.py")
    parser.add_argument("--text", type=Path, default=TEXT, help="default: %(default)s")
    return parser
