"""Time single operators and published models, and chart them: python cliffs.py OPERATORS PUBLISHED

The folders are written by models/export_operators.py and fetch_published.py. A user's model is as slow as its slowest
node, so the chart shows every one, the slowest first. This rewrites its section of docs/performance.md.
"""

import argparse
import statistics
from pathlib import Path

import chart
import page
import race


def race_folder(folder: Path, args: argparse.Namespace) -> dict[str, float]:
    """Leaves out the models on which two right engines disagree."""
    names = [name for name in race.models_in(folder) if not (folder / name / "unstable.txt").exists()]
    results = race.on_each_model(argparse.Namespace(**vars(args), suite=folder, names=names, max_error=None), race.race)
    return {name: result.speed_up for name, result in results.items()}


def summary(title: str, speed_ups: dict[str, float]) -> str:
    losses = [f"{name} ({speed_ups[name]:.2f}x)" for name in sorted(speed_ups, key=speed_ups.__getitem__)]
    losses = losses[: sum(speed_up < 1 for speed_up in speed_ups.values())]
    return (
        f"- **{title}: {statistics.geometric_mean(speed_ups.values()):.2f}x** the speed of the faster runtime as a "
        f"geometric mean of {len(speed_ups)}, from {min(speed_ups.values()):.2f}x to {max(speed_ups.values()):.2f}x.\n"
        f"  {'Slower than a peer: ' + ', '.join(losses) if losses else 'None is slower than a peer'}."
    )


def main() -> None:
    parser = race.threads_parser(__doc__)
    parser.add_argument("operators", type=Path)
    parser.add_argument("published", type=Path)
    parser.add_argument("--peers", type=lambda text: text.split(","), default=list(race.PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[3] / "docs/performance.md")
    args = parser.parse_args()

    groups = {
        "Published models": race_folder(args.published, args),
        "Single operators": race_folder(args.operators, args),
    }
    picture = args.page.with_name("cliffs.svg")
    chart.draw_speed_ups(picture, groups)
    summaries = "\n".join(summary(title, speed_ups) for title, speed_ups in groups.items())
    print(summaries)
    link = f"![The speed-up of each published model and operator over the faster runtime]({picture.name})"
    page.fill_in(args.page, {"cliffs": "\n\n".join([page.setting(args, args.peers), summaries, link])})


if __name__ == "__main__":
    main()
