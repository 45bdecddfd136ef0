"""Estimate the best speed-up on many cores, without having them: python many_cores.py SUITE [NAME ...]

Each kernel is timed on one thread. The model then runs once with each number of threads, however few cores there are,
for the profile to count the kernel's tasks and the share of them that falls to the busiest thread. That share of the
time is taken, plus a fixed cost for every round of tasks that other threads take part in. Without names, this rewrites
its section of docs/performance.md.
"""

import argparse
import collections
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import page
import race

THREAD_COUNTS = (8, 32, 96)
# An assumption: a few cache misses between distant cores. Between two neighbours it is well under 1 us.
ROUND_SECONDS = 2e-6
# Kernels that are listed for each model, as the places to look first.
LISTED_KERNELS = 4

Row = dict[str, Any]
Profile = dict[tuple[str, int, int], Row]


class Estimate(NamedTuple):
    alone_seconds: float
    speed_ups: dict[int, float]
    limit: str
    """The kind of kernel that loses most time on the most threads."""


def profile(artifact: Path, inputs: Path, threads: int, runs: int, args: argparse.Namespace) -> Profile:
    """A row is one kernel on operands of one size."""
    command = [args.compiler, "bench", str(artifact), "--inputs", str(inputs), "--profile", "--json"]
    printed = subprocess.check_output([*command, "--threads", str(threads), "--runs", str(runs)])
    return {(row["kernel"], round(row["flops"]), round(row["bytes"])): row for row in json.loads(printed)["profile"]}


def shared_seconds(alone_seconds: float, row: Row) -> float:
    busiest_share = row["busiest_cycles"] / row["cycles"] if row["cycles"] else 1
    return float(alone_seconds * busiest_share + row["shared_rounds"] * ROUND_SECONDS)


def estimate(folder: Path, scratch: Path, args: argparse.Namespace) -> Estimate:
    artifact, inputs = scratch / "model.so", folder / "inputs.npz"
    race.time_command(race.compile_command(folder / "model.onnx", artifact, args))
    alone = {key: row["seconds"] for key, row in profile(artifact, inputs, 1, args.runs, args).items()}
    total = sum(alone.values())
    speed_ups = {}
    for threads in THREAD_COUNTS:
        rows = profile(artifact, inputs, threads, 1, args)
        shared = {key: shared_seconds(alone[key], row) for key, row in rows.items()}
        speed_ups[threads] = total / sum(shared.values())
    print(f"{folder.name:22}", *(f"{speed_up:5.1f}x on {threads}" for threads, speed_up in speed_ups.items()), sep="  ")

    lost = {key: seconds - alone[key] / THREAD_COUNTS[-1] for key, seconds in shared.items()}
    lost_by_kind: dict[str, float] = collections.defaultdict(float)
    for key, seconds in lost.items():
        lost_by_kind[rows[key]["kind"]] += seconds
    for key in sorted(lost, key=lost.__getitem__, reverse=True)[:LISTED_KERNELS]:
        row = rows[key]
        print(
            f"    {row['kernel']:14} loses {lost[key] / sum(shared.values()):4.0%} of the run: "
            f"{row['calls']:.0f} calls of {1e6 * alone[key] / row['calls']:.0f} us on one thread, "
            f"in {row['tasks'] / row['calls']:.0f} tasks",
            flush=True,
        )
    return Estimate(total, speed_ups, max(lost_by_kind, key=lost_by_kind.__getitem__))


def section(estimates: dict[str, Estimate], args: argparse.Namespace) -> str:
    header = ["Model", "Most time lost in", "One thread, measured", *(f"{count} threads" for count in THREAD_COUNTS)]
    rows = [
        [name, f"`{limit}`", page.milliseconds(seconds), *(f"{speed_up:.1f}x" for speed_up in speed_ups.values())]
        for name, (seconds, speed_ups, limit) in estimates.items()
    ]
    means = [statistics.geometric_mean(e.speed_ups[count] for e in estimates.values()) for count in THREAD_COUNTS]
    rows.append(["**Geometric mean**", "", "", *(f"**{mean:.1f}x**" for mean in means)])
    setting = page.setting(argparse.Namespace(**vars(args), threads=1), []).replace("1 threads", "one thread")
    cost = f"Handing out a round of tasks and waiting for it is assumed to take {1e6 * ROUND_SECONDS:.0f} µs."
    return "\n\n".join([f"{setting}\n{cost}", page.table(header, rows, text_columns=2)])


def main() -> None:
    parser = race.compiler_parser(__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, default=5, help="how many runs on one thread to average")
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[3] / "docs/performance.md")
    args = parser.parse_args()
    estimates = race.on_each_model(args, estimate)
    if not args.names:
        page.fill_in(args.page, {"many_cores": section(estimates, args)})


if __name__ == "__main__":
    main()
