"""Time onnx-compile beside ONNX Runtime and OpenVINO: python race.py SUITE [NAME ...]

SUITE is a folder written by one of the scripts in models/. The engines take turns in one process, so a noisy machine
slows all alike; a speed-up is the median of the per-round ratios against the faster peer. All compute in the types of
the model with the same thread count, and a wrong result fails the run. A peer that refuses a model, or disagrees with
ONNX Runtime, sits out.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

import onnx_compile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("ONNX_COMPILE_CACHE_DIR", None)

# After the setting above, and here so that the import does not count as loading a model.
import onnxruntime

T = TypeVar("T")
Feeds = dict[str, np.ndarray]
Engine = Callable[[], list[np.ndarray]]
Rounds = list[dict[str, float]]

MAX_RELATIVE_ERROR = 1e-3
# Thread pools spin after a run; the pause keeps one engine's spinning out of the next one's time.
PAUSE_SECONDS = 0.15
# Shorter runs are repeated, since one alone would time the clock and the waking of threads.
SHORTEST_TIMING_SECONDS = 0.005


class Result(NamedTuple):
    speed_up: float
    compile_seconds: float
    onnxruntime_load_seconds: float
    run_seconds: dict[str, float]
    speed_ups: dict[str, float]
    error: float


def onnxruntime_session(model: Path | bytes, threads: int, optimize: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_onnxruntime(model: Path, feeds: Feeds, threads: int) -> Engine:
    session = onnxruntime_session(model, threads)
    return lambda: session.run(None, feeds)


def load_openvino(model: Path, feeds: Feeds, threads: int) -> Engine:
    import openvino

    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(str(model), "CPU", config).create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def load_artifact(artifact: Path, feeds: Feeds, threads: int) -> Engine:
    session = onnx_compile.InferenceSession(artifact, threads=threads)
    return lambda: session.run(None, feeds)


PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def one_round(engine: Engine) -> float:
    time.sleep(PAUSE_SECONDS)
    engine()
    first = seconds(engine)
    count = 1 + int(SHORTEST_TIMING_SECONDS / first)

    def repeat() -> None:
        for _ in range(count):
            engine()

    return min(first, *(seconds(repeat) / count for _ in range(2)))


def take_turns(engines: dict[str, Engine], rounds: int) -> Rounds:
    return [{name: one_round(engine) for name, engine in engines.items()} for _ in range(rounds)]


def median_ratio(rounds: Rounds, numerator: str, denominator: str) -> float:
    return statistics.median(times[numerator] / times[denominator] for times in rounds)


def compile_command(model: Path, artifact: Path, args: argparse.Namespace, *flags: str) -> list[str]:
    return [args.compiler, "compile", str(model), "-o", str(artifact), *shlex.split(args.flags), *flags]


def time_command(command: list[str]) -> float:
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def relative_error(results: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = list(zip(results, expected, strict=True))
    if any(got.shape != want.shape for got, want in pairs):
        return float("inf")
    norms = [(np.linalg.norm(got.astype(float) - want), np.linalg.norm(want.astype(float))) for got, want in pairs]
    return float(np.max([difference / (size or 1) for difference, size in norms]))


def time_ratio(folder: Path, first: Path, second: Path, args: argparse.Namespace) -> float:
    """The run time of one artifact of the model in `folder` over that of another, with which it must agree."""
    feeds = dict(np.load(folder / "inputs.npz"))
    engines = {artifact.stem: load_artifact(artifact, feeds, args.threads) for artifact in (first, second)}
    error = relative_error(engines[first.stem](), engines[second.stem]())
    if not error <= MAX_RELATIVE_ERROR:
        sys.exit(f"{folder.name}: the two artifacts differ by {error:.1e}")
    return median_ratio(take_turns(engines, args.rounds), first.stem, second.stem)


def allowed_error(model: Path, feeds: Feeds, expected: list[np.ndarray]) -> float:
    """A value that rounds the other way grows through a quantized model, so ONNX Runtime differs even from itself."""
    if (facts := model.with_name("race.json")).exists():
        return float(json.loads(facts.read_text())["max_error"])
    if b"QuantizeLinear" not in model.read_bytes():
        return MAX_RELATIVE_ERROR
    as_written = onnxruntime_session(model, 0, optimize=False).run(None, feeds)
    return max(MAX_RELATIVE_ERROR, 2 * relative_error(as_written, expected))


def race(folder: Path, scratch: Path, args: argparse.Namespace) -> Result:
    model, artifact = folder / "model.onnx", scratch / f"{folder.name}.so"
    feeds = dict(np.load(folder / "inputs.npz"))
    for file in folder.iterdir():
        file.read_bytes()  # Both the compiler and its rival then start from a warm page cache.
    compile_seconds = time_command(compile_command(model, artifact, args))
    start = time.perf_counter()
    reference = load_onnxruntime(model, feeds, args.threads)
    onnxruntime_load_seconds = time.perf_counter() - start

    ours, expected = load_artifact(artifact, feeds, args.threads), reference()
    limit = args.max_error or allowed_error(model, feeds, expected)
    if not (error := relative_error(ours(), expected)) <= limit:
        sys.exit(f"{folder.name}: relative error {error:.1e}")

    engines = {"ours": ours}
    for peer in args.peers:
        with contextlib.suppress(RuntimeError):
            engine = reference if peer == "onnxruntime" else PEERS[peer](model, feeds, args.threads)
            if engine is reference or relative_error(engine(), expected) <= limit:
                engines[peer] = engine
    if len(engines) == 1:
        engines["onnxruntime"] = reference
    rounds = take_turns(engines, args.rounds)
    medians = {name: statistics.median(times[name] for times in rounds) for name in engines}
    speed_ups = {peer: median_ratio(rounds, peer, "ours") for peer in engines if peer != "ours"}
    speed_up = speed_ups[min(speed_ups, key=medians.__getitem__)]
    timings = "  ".join(f"{name} {1e3 * value:8.3f} ms" for name, value in medians.items())
    print(f"{folder.name:34} compile {compile_seconds:4.1f} s  {timings}  {speed_up:.2f}x", flush=True)
    return Result(speed_up, compile_seconds, onnxruntime_load_seconds, medians, speed_ups, error)


def compiler_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compiler", default=os.environ.get("ONNX_COMPILE", "build/bin/onnx-compile"))
    parser.add_argument("--flags", default="", help="more compile options")
    return parser


def threads_parser(description: str | None) -> argparse.ArgumentParser:
    parser = compiler_parser(description)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    return parser


def suite_parser(description: str | None) -> argparse.ArgumentParser:
    parser = threads_parser(description)
    parser.add_argument("suite", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--max-error", type=float, help="relative, against ONNX Runtime")
    return parser


def models_in(suite: Path, inputs_file: str = "inputs.npz") -> list[str]:
    return sorted(path.parent.name for path in suite.glob(f"*/{inputs_file}"))


def on_each_model(
    args: argparse.Namespace, measure: Callable[[Path, Path, argparse.Namespace], T], inputs_file: str = "inputs.npz"
) -> dict[str, T]:
    """Calls `measure` with each chosen model's folder and a scratch folder."""
    names = args.names or models_in(args.suite, inputs_file)
    if not names:
        sys.exit(f"{args.suite}: no models found")
    results = {}
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = measure(args.suite / name, Path(scratch), args)
    return results


def main() -> int:
    parser = suite_parser(__doc__)
    parser.add_argument("--geomean", type=float, default=0.0, help="fail below this geometric mean")
    parser.add_argument("--each", type=float, default=0.0, help="fail if any model is below this")
    parser.add_argument(
        "--compile-ratio",
        type=float,
        default=float("inf"),
        help="fail if compiling takes more than this many times what ONNX Runtime takes to load the same models",
    )
    args = parser.parse_args()

    results = on_each_model(args, race).values()
    geomean = statistics.geometric_mean(result.speed_up for result in results)
    worst = min(result.speed_up for result in results)
    compile_ratio = sum(r.compile_seconds for r in results) / sum(r.onnxruntime_load_seconds for r in results)
    print(f"geomean {geomean:.2f}x, worst {worst:.2f}x, compile {compile_ratio:.1f}x the ONNX Runtime load")
    return int(geomean < args.geomean or worst < args.each or compile_ratio > args.compile_ratio)


if __name__ == "__main__":
    sys.exit(main())
