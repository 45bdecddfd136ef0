"""The least time in which this machine could run a model."""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import onnx

import race

SMALL_MODEL = Path(__file__).parents[3] / "models/digits/model.onnx"


class Ceilings(NamedTuple):
    flops_per_second: float
    bytes_per_second: float


def benchmark(artifact: Path, args: argparse.Namespace, *flags: str | Path) -> Any:
    command = [args.compiler, "bench", artifact, "--json", "--runs", "1", "--threads", str(args.threads), *flags]
    return json.loads(subprocess.check_output(command))


def ceilings(args: argparse.Namespace) -> Ceilings:
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch) / "small.so"
        race.time_command([args.compiler, "compile", str(SMALL_MODEL), "-o", str(artifact)])
        measured = benchmark(artifact, args, "--ceilings")["ceilings"]
    return Ceilings(*(measured[field] for field in Ceilings._fields))


def weight_bytes(model: Path) -> int:
    """The weights that every run reads whole, which leaves out tables that are only looked up in."""
    graph = onnx.load(model, load_external_data=False).graph
    read = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in read]
    return sum(math.prod(w.dims) * onnx.helper.tensor_dtype_to_np_dtype(w.data_type).itemsize for w in weights)


def flops(artifact: Path, inputs: Path, args: argparse.Namespace) -> float:
    """Of one run's contractions and attention."""
    return float(sum(row["flops"] for row in benchmark(artifact, args, "--profile", "--inputs", inputs)["profile"]))
