"""Check whole models against ONNX Runtime: python agreement.py FOLDER [NAME ...]

FOLDER is written by the scripts in models/. Fails if a model does not compile, or if the relative error of an output is
above 1e-3.

A model that quantizes its activations is judged from one rounding to the next, as roundings.py describes. As a whole,
it may be twice as far from ONNX Runtime as ONNX Runtime is from itself when a few values round the other way.
A model whose folder has an unstable.txt, with the reason, must only give outputs of about the right length and norm.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

import onnx_compile
import race
import roundings

MARGIN_OVER_DISTURBED = 2
# For the count and the norm of an unstable output's elements.
MAX_UNSTABLE_RATIO = 1.5


class Verdict(NamedTuple):
    right: bool
    details: str


def as_array(output: Any) -> np.ndarray:
    """A classifier's probabilities come as a dictionary for each sample."""
    if isinstance(output, list):
        output = [[sample[label] for label in sorted(sample)] for sample in output]
    return np.asarray(output, np.float64)


def error_of(results: race.Feeds, expected: race.Feeds) -> float:
    """The worst relative error among the expected outputs."""
    pairs = [(as_array(results[name]), as_array(want)) for name, want in expected.items()]
    errors = [race.relative_error([got], [want]) for got, want in pairs if not np.array_equal(got, want)]
    return float(np.max([0.0, *errors]))


def by_name(session: Any, feeds: race.Feeds) -> race.Feeds:
    return {value.name: result for value, result in zip(session.get_outputs(), session.run(None, feeds), strict=True)}


def run_compiled(model: Path, feeds: race.Feeds, scratch: Path, args: argparse.Namespace) -> race.Feeds:
    race.time_command(race.compile_command(model, scratch / "model.so", args))
    return by_name(onnx_compile.InferenceSession(scratch / "model.so", threads=args.threads), feeds)


def judge_unstable(results: race.Feeds, expected: race.Feeds, reason: str) -> Verdict:
    pairs = [(as_array(results[name]), as_array(want)) for name, want in expected.items()]
    ratios = np.array([(got.size / want.size, np.linalg.norm(got) / np.linalg.norm(want)) for got, want in pairs])
    worst = float(np.maximum(ratios, 1 / ratios).max())
    return Verdict(worst <= MAX_UNSTABLE_RATIO, f"only in length and norm, within {worst:.2f} times: {reason}")


def judge_quantized(
    model: onnx.ModelProto, feeds: race.Feeds, results: race.Feeds, scratch: Path, args: argparse.Namespace
) -> Verdict:
    reference = roundings.values_at_roundings(model, feeds)
    cut, given = roundings.cut_at_roundings(model, reference)
    onnx.save(cut, scratch / "cut.onnx")
    steps = run_compiled(scratch / "cut.onnx", feeds | given, scratch, args)
    if fault := next(roundings.faults(model, steps, reference), None):
        return Verdict(False, fault)
    expected = {output.name: reference[output.name] for output in model.graph.output}
    rounded = {name for node in roundings.rounding_nodes(model) for name in node.output}
    last_step = error_of(steps, {name: value for name, value in expected.items() if name not in rounded})
    # The cut model is fused in other ways than the whole, which must be looked at too.
    whole = error_of(results, expected)
    disturbed = error_of(roundings.run_as_written(roundings.with_disturbed_quantizers(model), feeds), expected)
    limit = max(race.MAX_RELATIVE_ERROR, MARGIN_OVER_DISTURBED * disturbed)
    return Verdict(
        last_step <= race.MAX_RELATIVE_ERROR and whole <= limit,
        f"{last_step:.1e} after {len(roundings.rounding_nodes(model))} right roundings; "
        f"as a whole {whole:.1e}, and ONNX Runtime {disturbed:.1e} from itself",
    )


def judge(folder: Path, scratch: Path, args: argparse.Namespace) -> Verdict:
    path, feeds = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    results = run_compiled(path, feeds, scratch, args)
    expected = by_name(race.onnxruntime_session(path, args.threads), feeds)
    if (folder / "unstable.txt").exists():
        return judge_unstable(results, expected, (folder / "unstable.txt").read_text())
    if roundings.rounding_nodes(onnx.load(path, load_external_data=False)):
        return judge_quantized(onnx.load(path), feeds, results, scratch, args)
    error = error_of(results, expected)
    return Verdict(error <= race.MAX_RELATIVE_ERROR, f"{error:.1e}")


def agrees(folder: Path, scratch: Path, args: argparse.Namespace) -> bool:
    try:
        right, details = judge(folder, scratch, args)
    except (subprocess.CalledProcessError, onnx_compile.Error) as failure:
        print(f"{folder.name:26} FAILS: {failure}", flush=True)
        return False
    print(f"{folder.name:26} {'agrees ' if right else 'DIFFERS'} {details}", flush=True)
    return right


def main() -> int:
    parser = race.compiler_parser(__doc__)
    parser.add_argument("suite", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--threads", type=int, default=0, help="default: all")
    return int(not all(race.on_each_model(parser.parse_args(), agrees).values()))


if __name__ == "__main__":
    sys.exit(main())
