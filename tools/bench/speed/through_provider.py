"""Time ONNX Runtime with the plug-in, beside itself alone and beside our own sessions: python through_provider.py SUITE

SUITE is as for race.py. The run fails if a result is wrong, if a model is not one cluster, or if the plug-in is slower
than our own session by more than both 5% and 20 us. The starts are those of ONNX Runtime alone, and of the plug-in with
an empty cache and with a full one.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import onnx_compile
import onnxruntime_ep_onnx_compile as ep
from race import (
    allowed_error,
    median_ratio,
    on_each_model,
    onnxruntime_session,
    relative_error,
    suite_parser,
    take_turns,
)

# After race, which turns off its telemetry.
import onnxruntime  # isort: skip

ALLOWED_SHARE = 0.05
ALLOWED_SECONDS = 20e-6


def session_with_plugin(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == ep.get_ep_name()], {})
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def measure(folder: Path, scratch: Path, args: argparse.Namespace) -> bool:
    model, feeds = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    os.environ["ONNX_COMPILE_CACHE_DIR"] = str(args.cache or scratch)
    starts, sessions = [], []
    for open_session in onnxruntime_session, session_with_plugin, session_with_plugin:
        start = time.perf_counter()
        sessions.append(open_session(model, args.threads))
        starts.append(time.perf_counter() - start)
    alone, _, plugged = sessions
    own = onnx_compile.InferenceSession(model, threads=args.threads)
    expected = alone.run(None, feeds)
    error = relative_error(plugged.run(None, feeds), expected)
    parts = [part.ep_name for part in plugged.get_provider_graph_assignment_info()]
    passed = error <= (args.max_error or allowed_error(model, feeds, expected)) and parts == [ep.get_ep_name()]
    line = f"{folder.name:22} clusters {parts.count(ep.get_ep_name())}  error {error:.0e}  "
    line += "starts " + " ".join(f"{value:5.2f}" for value in starts) + " s"
    if args.rounds:
        engines = {
            "alone": lambda: alone.run(None, feeds),
            "plug-in": lambda: plugged.run(None, feeds),
            "own": lambda: own.run(None, feeds),
        }
        rounds = take_turns(engines, args.rounds)
        line += "".join(f"  {name} {1e3 * statistics.median(r[name] for r in rounds):8.3f} ms" for name in engines)
        ratio = median_ratio(rounds, "plug-in", "own")
        line += f"  {median_ratio(rounds, 'alone', 'plug-in'):.2f}x as fast as alone, {ratio:.3f} of own time"
        passed &= (
            ratio <= 1 + ALLOWED_SHARE or statistics.median(r["plug-in"] - r["own"] for r in rounds) <= ALLOWED_SECONDS
        )
    print(line if passed else f"{line}  FAILED", flush=True)
    return passed


def main() -> int:
    parser = suite_parser(__doc__)
    parser.add_argument("--cache", type=Path, help="keep what is compiled here, in place of an empty folder")
    args = parser.parse_args()
    if args.flags:
        parser.error("--flags is not for the plug-in")
    os.environ["ONNX_COMPILE"] = str(Path(args.compiler).absolute())
    onnxruntime.register_execution_provider_library(ep.get_ep_name(), ep.get_library_path())
    return int(not all(on_each_model(args, measure).values()))


if __name__ == "__main__":
    sys.exit(main())
