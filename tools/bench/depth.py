"""Time the compile of a 192-layer transformer with tiny weights against a 6-layer one: python depth.py"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import onnx

import race
import synthetic

SHALLOW, DEEP = 6, 192
ROUNDS = 5


class Result(NamedTuple):
    nodes: int
    kernels: int
    compile_seconds: float
    flat_compile_seconds: float
    onnxruntime_load_seconds: float


def measure_one(layers: int, scratch: Path, args: argparse.Namespace) -> Result:
    model, artifact, report_path = scratch / "model.onnx", scratch / "model.so", scratch / "report.json"
    onnx.save(synthetic.transformer(layers), model)

    def compile_seconds(*flags: str) -> float:
        command = race.compile_command(model, artifact, args, *flags)
        return statistics.median(race.time_command(command) for _ in range(ROUNDS))

    flat, outlined = compile_seconds("--no-outline"), compile_seconds("--report", str(report_path))
    load = statistics.median(race.seconds(lambda: race.load_onnxruntime(model, {}, 0)) for _ in range(ROUNDS))
    report = json.loads(report_path.read_text())
    print(f"{layers:3} layers  compile {outlined:.3f} s  --no-outline {flat:.3f} s  ONNX Runtime load {load:.3f} s")
    return Result(report["model"]["nodes"], len(report["kernels"]), outlined, flat, load)


def measure(args: argparse.Namespace) -> dict[int, Result]:
    with tempfile.TemporaryDirectory() as scratch:
        return {layers: measure_one(layers, Path(scratch), args) for layers in (SHALLOW, DEEP)}


def main() -> int:
    parser = race.compiler_parser(__doc__)
    parser.add_argument("--at-most", type=float, default=float("inf"), help="fail above this ratio of compile times")
    args = parser.parse_args()
    results = measure(args)
    ratio = results[DEEP].compile_seconds / results[SHALLOW].compile_seconds
    print(f"{DEEP} layers take {ratio:.2f}x the time of {SHALLOW}")
    return int(ratio > args.at_most)


if __name__ == "__main__":
    sys.exit(main())
