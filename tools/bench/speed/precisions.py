"""Time models in float32 and with --precision int16: python precisions.py SUITE --batches BATCHES

The folders are written by models/export_suite.py and export_batches.py. The peers compute in float32 both times. This
rewrites its section of docs/performance.md.
"""

import argparse
import statistics
from pathlib import Path

import page
import race

# With random weights, a CNN turns float16 weights alone into an error of 2e-2.
INT16_ERROR = 5e-2


def race_both(folder: Path, scratch: Path, args: argparse.Namespace) -> tuple[race.Result, race.Result]:
    rounded = argparse.Namespace(**vars(args) | {"flags": f"{args.flags} --precision int16", "max_error": INT16_ERROR})
    # A library is loaded once for each path.
    (scratch / "int16").mkdir()
    return race.race(folder, scratch, args), race.race(folder, scratch / "int16", rounded)


def cells(result: race.Result) -> list[str]:
    return [page.milliseconds(result.run_seconds["ours"]), f"{result.speed_up:.2f}x", f"{result.error:.0e}"]


def main() -> None:
    parser = race.suite_parser(__doc__)
    parser.add_argument("--batches", type=Path, required=True)
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[3] / "docs/performance.md")
    parser.set_defaults(rounds=5)
    args = parser.parse_args()

    suite = race.on_each_model(args, race_both)
    batches = race.on_each_model(argparse.Namespace(**vars(args) | {"suite": args.batches, "names": []}), race_both)
    means = [
        statistics.geometric_mean(result.speed_up for result in column) for column in zip(*suite.values(), strict=True)
    ]
    rows = [[name, *cells(plain), *cells(rounded)] for name, (plain, rounded) in suite.items()]
    rows.append(["**Geometric mean**", *(cell for mean in means for cell in ("", f"**{mean:.2f}x**", ""))])
    rows += [[f"{name}, padded", *cells(plain), *cells(rounded)] for name, (plain, rounded) in batches.items()]
    table = page.table(["Model", "Float32", "Speed-up", "Error", "Int16", "Speed-up", "Error"], rows)
    print(table)
    if not args.names:
        page.fill_in(args.page, {"precisions": f"{page.setting(args, args.peers)}\n\n{table}"})


if __name__ == "__main__":
    main()
