"""Compile wide, long and nested graphs at one and ten times their usual size: python compile_time.py [NAME ...]

Fails if a usual size takes 5 s or 1 GiB, if ten times that size takes more than 20 times as long, or if a result
differs from ONNX Runtime's. A size beyond a stated limit must be refused within those 5 s.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import onnx

import large_graphs
import race

MAX_SECONDS, MAX_BYTES = 5.0, 2**30
SCALE, MAX_GROWTH = 10, 20.0


class Compile(NamedTuple):
    seconds: float
    peak_bytes: int
    refusal: str


def run_compiler(command: list[str]) -> Compile:
    """The peak is sampled, since the kernel's own count starts from the size of this process."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as messages:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=messages) as process:
            while process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status))))
                time.sleep(0.005)
        messages.seek(0)
        return Compile(time.perf_counter() - start, peak, messages.read() if process.returncode else "")


def measure(name: str, size: int, args: argparse.Namespace) -> tuple[Compile, bool]:
    """Also whether the artifact, if there is one, is right."""
    model, feeds = large_graphs.FAMILIES[name].make(size)
    with tempfile.TemporaryDirectory() as scratch:
        source, artifact = Path(scratch) / "model.onnx", Path(scratch) / "model.so"
        onnx.save(model, source)
        done = run_compiler(race.compile_command(source, artifact, args, "-q"))
        outcome = f"refused: {done.refusal.strip()[-100:]}" if done.refusal else ""
        is_right = True
        if not done.refusal and size == large_graphs.FAMILIES[name].usual_size:
            expected = race.onnxruntime_session(source, 1, optimize=False).run(None, feeds)
            error = race.relative_error(race.load_artifact(artifact, feeds, 1)(), expected)
            is_right, outcome = error <= race.MAX_RELATIVE_ERROR, f"relative error {error:.1e}"
    print(f"{name:16} {size:7} {done.seconds:6.2f} s {done.peak_bytes >> 20:6} MiB  {outcome}", flush=True)
    return done, is_right


def scales_well(name: str, args: argparse.Namespace) -> bool:
    family = large_graphs.FAMILIES[name]
    usual, is_right = measure(name, family.usual_size, args)
    large, _ = measure(name, family.large_size or SCALE * family.usual_size, args)
    if not is_right or usual.refusal or usual.seconds >= MAX_SECONDS or usual.peak_bytes >= MAX_BYTES:
        return False
    if large.refusal:
        return family.is_limited and "limit" in large.refusal and large.seconds < MAX_SECONDS
    return large.seconds <= MAX_GROWTH * usual.seconds


def main() -> int:
    parser = race.compiler_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(large_graphs.FAMILIES)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in large_graphs.FAMILIES]:
        parser.error(f"no graph is named {unknown[0]}")
    failed = [name for name in args.names or large_graphs.FAMILIES if not scales_well(name, args)]
    if failed:
        print("failed:", ", ".join(failed))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
