"""Time repeat detection on graphs of 10,000 and 100,000 nodes, with and without repeats: python detection.py"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx

import race
import synthetic

SMALL, LARGE = 10_000, 100_000
ROUNDS = 7
UNARY = ["Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh"]
BINARY = ["Add", "Div", "Max", "Min", "Mul", "Sub"]


class Result(NamedTuple):
    nodes: int
    blocks: int
    seconds: float


def transformer(nodes: int) -> onnx.ModelProto:
    one, two = (len(synthetic.transformer(layers).graph.node) for layers in (1, 2))
    return synthetic.transformer(round(nodes / (two - one)), width=4)


def tangle(nodes: int, distinct: bool) -> onnx.ModelProto:
    """A chain of random operators whose second operands come from the last 20 values."""
    graph, values = synthetic.Builder(), ["x"]
    for index in range(nodes):
        operator = (UNARY + BINARY)[graph.random.integers(len(UNARY + BINARY))]
        if distinct and index % 3 == 0:
            values.append(graph.node("LeakyRelu", values[-1], alpha=float(index)))
        elif operator in UNARY:
            values.append(graph.node(operator, values[-1]))
        else:
            values.append(graph.node(operator, values[-1], values[-1 - graph.random.integers(min(20, len(values)))]))
    return graph.model([onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4])], values[-1], [4])


GRAPHS: dict[str, Callable[[int], onnx.ModelProto]] = {
    "Transformer layers": transformer,
    "No repeats": lambda nodes: tangle(nodes, distinct=True),
    "Random, with repeats by chance": lambda nodes: tangle(nodes, distinct=False),
}


def measure_pair(make: Callable[[int], onnx.ModelProto], args: argparse.Namespace) -> tuple[Result, Result]:
    """The sizes take turns, and medians count: only the short run can have a best time in which nothing disturbs it."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch) / f"{nodes}.onnx" for nodes in (SMALL, LARGE)]
        for path in paths:
            onnx.save(make(int(path.stem)), path)
        commands = [[args.compiler, "inspect", path, "--json"] for path in paths]
        rounds = [[json.loads(subprocess.check_output(command)) for command in commands] for _ in range(ROUNDS)]
    small, large = (
        Result(runs[0]["nodes"], len(runs[0]["blocks"]), statistics.median(run["detection_seconds"] for run in runs))
        for runs in zip(*rounds, strict=True)
    )
    return small, large


def measure(args: argparse.Namespace) -> dict[str, tuple[Result, Result]]:
    results = {}
    for name, make in GRAPHS.items():
        small, large = results[name] = measure_pair(make, args)
        print(
            f"{name:31} {small.nodes:6} nodes {small.seconds:.3f} s  {large.nodes:6} nodes {large.seconds:.3f} s  "
            f"{large.seconds / small.seconds:4.1f}x  {large.blocks} blocks",
            flush=True,
        )
    return results


def main() -> int:
    parser = race.compiler_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="fail if a large graph takes longer")
    parser.add_argument("--at-most", type=float, default=float("inf"), help="fail above this ratio of large to small")
    args = parser.parse_args()
    pairs = measure(args).values()
    return int(any(large.seconds > min(args.seconds, args.at_most * small.seconds) for small, large in pairs))


if __name__ == "__main__":
    sys.exit(main())
