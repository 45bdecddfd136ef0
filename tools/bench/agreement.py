"""Check whole models against ONNX Runtime: python agreement.py FOLDER [NAME ...]

FOLDER is written by models/export_pretrained.py. Fails if a model does not compile, or if the relative error of an
output is above 1e-3, or 1e-2 for a model that quantizes. The times are a rough guide; race.py measures with care.

For a model that quantizes, the reference is ONNX Runtime without its graph optimizations, which change where values
are rounded. One value that rounds the other way can also grow through the later layers, so a second line gives the
worst error of any step from one rounding to the next, with both engines starting each step from the same integers.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import onnx_compile
import race

MAX_QUANTIZED_ERROR = 1e-2
QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")


def as_array(output: Any) -> np.ndarray:
    """A classifier's probabilities come as a dictionary for each sample."""
    if isinstance(output, list):
        output = [[sample[label] for label in sorted(sample)] for sample in output]
    return np.asarray(output, np.float64)


def run_as_written(model: onnx.ModelProto, feeds: race.Feeds) -> list[np.ndarray]:
    return list(race.onnxruntime_session(model.SerializeToString(), 0, optimize=False).run(None, feeds))


def stepwise_error(model: onnx.ModelProto, feeds: race.Feeds, scratch: Path, args: argparse.Namespace) -> float:
    """Makes each quantizer's operand an output, and its results inputs that hold ONNX Runtime's values."""
    graph, kept = model.graph, len(model.graph.output)
    quantizers = [node for node in graph.node if node.op_type in QUANTIZERS]
    names = [name for node in quantizers for name in node.output]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    rounded = dict(zip(names, run_as_written(model, feeds)[kept:], strict=True))
    del graph.output[kept:], graph.value_info[:]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted({node.input[0] for node in quantizers})))
    for name, value in rounded.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, element, value.shape))
    for node in quantizers:
        graph.node.remove(node)
    onnx.save(model, scratch / "steps.onnx")
    race.time_command(race.compile_command(scratch / "steps.onnx", scratch / "steps.so", args))
    ours = race.load_artifact(scratch / "steps.so", feeds | rounded, args.threads)()
    pairs = zip(ours, run_as_written(model, feeds | rounded), strict=True)
    return float(np.max([0.0, *(error_of([got], [want]) for got, want in pairs if not np.array_equal(got, want))]))


def error_of(results: list[Any], expected: list[Any]) -> float:
    return race.relative_error(list(map(as_array, results)), list(map(as_array, expected)))


def agrees(folder: Path, scratch: Path, args: argparse.Namespace) -> bool:
    path, artifact, feeds = folder / "model.onnx", scratch / "model.so", dict(np.load(folder / "inputs.npz"))
    try:
        compile_seconds = race.time_command(race.compile_command(path, artifact, args))
        ours = race.load_artifact(artifact, feeds, args.threads)
        results = ours()
    except (subprocess.CalledProcessError, onnx_compile.Error) as failure:
        print(f"{folder.name:26} FAILS: {failure}", flush=True)
        return False
    model, theirs = onnx.load(path), race.load_onnxruntime(path, feeds, args.threads)
    quantizes = any(node.op_type in QUANTIZERS for node in model.graph.node)
    error = error_of(results, run_as_written(model, feeds) if quantizes else theirs())
    within = error <= (MAX_QUANTIZED_ERROR if quantizes else race.MAX_RELATIVE_ERROR)
    print(
        f"{folder.name:26} {'agrees ' if within else 'DIFFERS'} {error:.1e}  compile {compile_seconds:4.1f} s  "
        f"ours {1e3 * race.one_round(ours):7.1f} ms  onnxruntime {1e3 * race.one_round(theirs):7.1f} ms",
        flush=True,
    )
    if quantizes:
        print(f"{'  between roundings':34} {stepwise_error(model, feeds, scratch, args):.1e}", flush=True)
    return within


def main() -> int:
    parser = race.compiler_parser(__doc__)
    parser.add_argument("suite", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--threads", type=int, default=0, help="default: all")
    return int(not all(race.on_each_model(parser.parse_args(), agrees).values()))


if __name__ == "__main__":
    sys.exit(main())
