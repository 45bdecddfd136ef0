"""The charts of docs/performance.md."""

import math
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib import ticker
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for the colour-blind, and a shape for each as well.
MARKS = [("#D55E00", "o"), ("#0072B2", "s"), ("#009E73", "^"), ("#777777", "x")]
COLUMNS = 3


class Panel(NamedTuple):
    key: str
    title: str
    scale: float
    logarithmic: bool = True


def new_figure(height: float) -> Figure:
    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    return Figure(figsize=(10, height), layout="constrained")


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw(
    path: Path, panels: list[Panel], models: dict[str, dict[str, dict[str, float]]], titles: dict[str, str]
) -> None:
    """A panel for each figure, a row for each model and a mark for each engine.

    `models` maps a model and an engine to its figures; `titles` names the engines, ours first.
    """
    rows = len(panels) // COLUMNS
    figure = new_figure(rows * (0.8 + 0.2 * len(models)))
    grid = figure.subplots(rows, COLUMNS, sharey=True, gridspec_kw={"wspace": 0.06})
    for axes, panel in zip(grid.flat, panels, strict=True):
        for order, (engine, (colour, marker)) in enumerate(zip(titles, MARKS, strict=True)):
            values = [engines.get(engine, {}).get(panel.key, float("nan")) * panel.scale for engines in models.values()]
            axes.plot(values, list(models), marker, color=colour, markersize=5, label=titles[engine], zorder=9 - order)
        if panel.logarithmic:
            axes.set_xscale("log")
            low, high = map(math.log10, axes.get_xlim())
            axes.set_xlim(10 ** math.floor(low), 10 ** math.ceil(high))
            axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        else:
            axes.set_xlim(0, max(100, axes.get_xlim()[1]))
        axes.set_title(panel.title, loc="left", fontweight="bold", fontsize=10)
        axes.set_ylim(len(models) - 0.5, -0.5)
        axes.grid(color="#E4E4E4")
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    legend = grid.flat[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=len(titles), frameon=False, fontsize=10)
    save(figure, path)


def draw_speed_ups(path: Path, groups: dict[str, dict[str, float]]) -> None:
    """A bar from 1 to each speed-up, under the title of its group, in two columns."""
    rows: list[tuple[str, float | None]] = []
    for title, speed_ups in groups.items():
        rows += [(title, None), *sorted(speed_ups.items(), key=lambda item: item[1])]
    values = [value for _, value in rows if value is not None]
    height = math.ceil(len(rows) / 2)
    figure = new_figure(0.6 + 0.16 * height)
    (loss, _), (gain, _) = MARKS[:2]
    for axes, part in zip(figure.subplots(1, 2), (rows[:height], rows[height:]), strict=True):
        axes.set_yticks(range(len(part)), [name for name, _ in part], fontsize=8)
        for place, ((_, value), label) in enumerate(zip(part, axes.get_yticklabels(), strict=True)):
            if value is None:
                label.set_fontweight("bold")
                continue
            axes.barh(place, value - 1, left=1, height=0.7, color=gain if value >= 1 else loss)
            axes.text(1.04 * max(value, 1), place, f"{value:.2f}", va="center", fontsize=7)
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(0.5, 0.9 * min(values)), 1.6 * max(values))
        axes.set_ylim(height - 0.5, -0.5)
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.set_xlabel("Speed-up over the faster runtime")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    save(figure, path)
