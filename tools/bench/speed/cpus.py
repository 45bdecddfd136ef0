"""Set code for one kind of CPU beside code for another: python cpus.py SUITE [NAME ...]

This machine must run both. By default they are AVX2 and AVX-512.
"""

import argparse
import statistics
import sys
from pathlib import Path

import race


def compare(folder: Path, scratch: Path, args: argparse.Namespace) -> float:
    """The speed of the older over that of the newer."""
    older, newer = scratch / "older.so", scratch / "newer.so"
    for artifact, cpu in (older, args.older), (newer, args.newer):
        race.time_command(race.compile_command(folder / "model.onnx", artifact, args, "--mcpu", cpu))
    share = race.time_ratio(folder, newer, older, args)
    print(f"{folder.name:22} {args.older} has {share:.0%} of the speed of {args.newer}", flush=True)
    return share


def main() -> int:
    parser = race.suite_parser(__doc__)
    parser.add_argument("--older", default="x86-64-v3")
    parser.add_argument("--newer", default="x86-64-v4")
    parser.add_argument("--at-least", type=float, default=0.0, help="fail if the geometric mean is below this share")
    args = parser.parse_args()
    share = statistics.geometric_mean(race.on_each_model(args, compare).values())
    print(f"geomean {share:.0%}")
    return int(share < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
