"""What one engine takes to start on one model. Each measurement runs in a process of its own, through this file."""

import argparse
import importlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import iree_peer
import race


class Runtime(NamedTuple):
    package: str
    # Within the package: what a C or C++ program would have to ship to run an ONNX model on a CPU.
    libraries: list[str]


LIMIT_SECONDS = 120
LOADERS = {"ours": race.load_artifact, **race.PEERS, "iree": iree_peer.load}
RUNTIMES = {
    "ours": Runtime("onnx_compile", []),
    "onnxruntime": Runtime("onnxruntime", ["capi/libonnxruntime.so.*"]),
    "openvino": Runtime(
        "openvino",
        ["libs/libopenvino.so.*", "libs/*_intel_cpu_plugin.so", "libs/*_onnx_frontend.so.*", "libs/libtbb.so.*"],
    ),
    "iree": Runtime("iree.runtime", ["../_runtime_libs/_runtime.*.so"]),
}


class Result(NamedTuple):
    load_seconds: float
    first_run_seconds: float
    peak_bytes: int
    runtime_bytes: int
    run_seconds: float
    """The best of the runs after the first, if there were any."""


def memory(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_here(engine: str, file: Path, inputs: Path, outputs: Path, threads: int, runs: int) -> Result:
    feeds = dict(np.load(inputs))
    package = Path(str(importlib.import_module(RUNTIMES[engine].package).__file__)).parent
    libraries = [path for pattern in RUNTIMES[engine].libraries for path in package.glob(pattern)]
    before, start = memory("VmRSS"), time.perf_counter()
    run = LOADERS[engine](file, feeds, threads)
    loaded = time.perf_counter()
    results = run()
    times = loaded - start, time.perf_counter() - loaded
    peak = memory("VmHWM") - before
    np.savez(outputs, *results)
    best = min((race.seconds(run) for _ in range(runs)), default=times[1])
    return Result(*times, peak, sum(path.stat().st_size for path in libraries), best)


def measure(engine: str, file: Path, inputs: Path, outputs: Path, args: argparse.Namespace, runs: int = 0) -> Result:
    """Leaves the first run's results in `outputs`."""
    file.read_bytes()  # For a warm page cache.
    command = [sys.executable, __file__, engine, *map(str, (file, inputs, outputs, args.threads, runs))]
    return Result(*json.loads(subprocess.check_output(command, timeout=LIMIT_SECONDS).splitlines()[-1]))


if __name__ == "__main__":
    name, *paths, thread_count, run_count = sys.argv[1:]
    model, feeds_file, results_file = map(Path, paths)
    print(json.dumps(measure_here(name, model, feeds_file, results_file, int(thread_count), int(run_count))))
