"""The chart of docs/performance.md: a panel for each figure, a row for each model and a mark for each engine."""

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


def draw(
    path: Path, panels: list[Panel], models: dict[str, dict[str, dict[str, float]]], titles: dict[str, str]
) -> None:
    """`models` maps a model and an engine to its figures; `titles` names the engines, ours first."""
    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    rows = len(panels) // COLUMNS
    figure = Figure(figsize=(10, rows * (0.8 + 0.2 * len(models))), layout="constrained")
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
    figure.savefig(path, metadata={"Date": None, "Creator": None})
