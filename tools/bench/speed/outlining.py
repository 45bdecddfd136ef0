"""Set each model beside itself compiled with --no-outline: python outlining.py SUITE [NAME ...]"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import race

# Linux counts the size of whatever started a process in that one's peak, so a small process starts the compiler.
PEAK_OF_COMMAND = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Result(NamedTuple):
    peak_compile_bytes: int
    flat_compile_seconds: float
    run_time_ratio: float
    """Outlined over flat."""


def compare(folder: Path, scratch: Path, args: argparse.Namespace) -> Result:
    model, outlined, flat = folder / "model.onnx", scratch / "outlined.so", scratch / "flat.so"
    command = race.compile_command(model, outlined, args)
    peak = int(subprocess.check_output([sys.executable, "-S", "-c", PEAK_OF_COMMAND, *command]))
    flat_seconds = race.time_command(race.compile_command(model, flat, args, "--no-outline"))
    ratio = race.time_ratio(folder, outlined, flat, args)
    print(
        f"{folder.name:22} peak {peak / 2**20:5.0f} MiB  flat compile {flat_seconds:4.1f} s  "
        f"outlined runs in {ratio:.3f}x the time",
        flush=True,
    )
    return Result(peak, flat_seconds, ratio)


def main() -> int:
    parser = race.suite_parser(__doc__)
    parser.add_argument("--at-most", type=float, default=float("inf"), help="fail if any run-time ratio is above this")
    args = parser.parse_args()
    return int(any(result.run_time_ratio > args.at_most for result in race.on_each_model(args, compare).values()))


if __name__ == "__main__":
    sys.exit(main())
