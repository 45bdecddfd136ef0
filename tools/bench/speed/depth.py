"""Time the compile of a 192-layer transformer with tiny weights against a 6-layer one: python depth.py"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx

import race
import synthetic

SHALLOW, DEEP = 6, 192
# The 192 layers then hold 0.5 MB of weights, which take no time to write.
WIDTH = 8
ROUNDS, COMPARISON_ROUNDS = 21, 3


class Result(NamedTuple):
    nodes: int
    kernels: int
    compile_seconds: float
    flat_compile_seconds: float
    onnxruntime_load_seconds: float


def measure(args: argparse.Namespace) -> dict[int, Result]:
    """The depths take turns, so that a noisy machine slows both alike."""
    with tempfile.TemporaryDirectory() as scratch:
        models = {layers: Path(scratch) / f"{layers}.onnx" for layers in (SHALLOW, DEEP)}
        for layers, model in models.items():
            onnx.save(synthetic.transformer(layers, WIDTH), model)

        def compile_seconds(model: Path, *flags: str) -> float:
            return race.time_command(race.compile_command(model, model.with_suffix(".so"), args, *flags))

        def medians(seconds: Callable[[Path], float], rounds: int) -> dict[int, float]:
            times = [{layers: seconds(model) for layers, model in models.items()} for _ in range(rounds)]
            return {layers: statistics.median(row[layers] for row in times) for layers in models}

        flat = medians(lambda model: compile_seconds(model, "--no-outline"), COMPARISON_ROUNDS)
        outlined = medians(lambda model: compile_seconds(model, "--report", f"{model}.json"), ROUNDS)
        load = medians(lambda model: race.seconds(lambda: race.load_onnxruntime(model, {}, 0)), COMPARISON_ROUNDS)
        results = {}
        for layers, model in models.items():
            report = json.loads(Path(f"{model}.json").read_text())
            times = outlined[layers], flat[layers], load[layers]
            print(
                "{:3} layers  compile {:.3f} s  --no-outline {:.3f} s  ONNX Runtime load {:.3f} s".format(
                    layers, *times
                )
            )
            results[layers] = Result(report["model"]["nodes"], len(report["kernels"]), *times)
        return results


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
