"""Turns the results that report.py keeps into the sections of docs/performance.md."""

import argparse
import importlib.metadata
import re
import statistics
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import chart
import detection

Results = dict[str, Any]
# For each engine, the figures that it has.
Figures = dict[str, dict[str, float]]

ENGINES = {"ours": "onnx-compile", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "iree": "IREE"}
PACKAGES = {"iree": "iree-base-compiler"}
GROUPS = {"suite": "The suite", "held_out": "Held-out models", "tuned": "Other tuned models", "int8": "Int8"}
PANELS = [
    chart.Panel("run_seconds", "Latency, ms", 1e3),
    chart.Panel("share", "Share of the ceiling, %", 100, logarithmic=False),
    chart.Panel("compile_cpu_seconds", "Compile, s of CPU time", 1),
    chart.Panel("load_seconds", "Load, ms", 1e3),
    chart.Panel("peak_bytes", "Peak memory, MB", 1e-6),
    chart.Panel("deployed_bytes", "Deployed size, MB", 1e-6),
]


def setting(args: argparse.Namespace, peers: list[str]) -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu)
    vectors = [title for flag, title in {"avx2": "AVX2", "avx512f": "AVX-512", "asimd": "NEON"}.items() if flag in cpu]
    versions = [subprocess.check_output([args.compiler, "--version"], text=True).strip()]
    versions += [f"{ENGINES.get(peer, peer)} {importlib.metadata.version(PACKAGES.get(peer, peer))}" for peer in peers]
    return (
        f"Hardware: {name[1] if name else 'unnamed CPU'} ({', '.join(vectors)}), {args.threads} threads.\n"
        f"Software: {', '.join(versions)}.{f' Compiled with `{args.flags}`.' if args.flags else ''}"
    )


def table(header: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.1f} ms"


def figures(results: Results, group: str, model: str) -> Figures:
    latency, footprint, ceilings = results["latency"][model], results["footprint"][model], results["ceilings"]
    engines = {name: footprint["engines"][name] | {"run_seconds": run} for name, run in latency["run_seconds"].items()}
    for peer, speed_up in latency["speed_ups"].items():
        engines[peer]["speed_up"] = speed_up
    if not (iree := results["iree"][model])["refusal"]:
        engines["iree"] = iree | {"speed_up": iree["run_seconds"] / engines["ours"]["run_seconds"]}
    # The ceiling is that of float32 arithmetic, which does not bound integers.
    if group != "int8":
        least = max(
            footprint["flops"] / ceilings["flops_per_second"], footprint["bytes"] / ceilings["bytes_per_second"]
        )
        for values in engines.values():
            values["share"] = least / values["run_seconds"]
    return engines


def cells(values: dict[str, float]) -> list[str]:
    def optional(key: str, form: str) -> str:
        return form.format(values[key]) if key in values else ""

    return [
        milliseconds(values["run_seconds"]),
        optional("speed_up", "{:.2f}x"),
        optional("share", "{:.0%}"),
        (optional("compile_seconds", "{:.1f} s ") + optional("compile_cpu_seconds", "({:.1f} s)")),
        *(f"{1e3 * values[key]:,.0f} ms" for key in ("load_seconds", "first_run_seconds")),
        *(f"{values[key] / 1e6:,.0f} MB" for key in ("peak_bytes", "deployed_bytes")),
    ]


def all_figures(results: Results) -> dict[str, Figures]:
    return {model: figures(results, group, model) for group, models in results["groups"].items() for model in models}


def summary(results: Results, group: str) -> str:
    races = [results["latency"][model] for model in results["groups"][group]]
    speed_ups = [race["speed_up"] for race in races]
    compiling = sum(race["compile_seconds"] for race in races) / sum(race["onnxruntime_load_seconds"] for race in races)
    return (
        f"- **{GROUPS[group]}: {statistics.geometric_mean(speed_ups):.2f}x** the speed of the faster runtime as a "
        f"geometric mean, from {min(speed_ups):.2f}x to {max(speed_ups):.2f}x.\n"
        f"  Compiling takes {compiling:.1f} times as long as ONNX Runtime takes to load."
    )


def comparison(results: Results) -> str:
    header = ["Model", "Engine", "Latency", "Our speed-up", "Share of ceiling", "Compile (CPU time)", "Load"]
    models, ceilings = all_figures(results), results["ceilings"]
    rows = [
        [f"**{model}**" if engine == "ours" else "", ENGINES[engine], *cells(values)]
        for model, engines in models.items()
        for engine, values in engines.items()
    ]
    refusals = [f"- {model}: {why}." for model in models if (why := results["iree"][model]["refusal"])]
    parts = [
        f"{results['setting']}\nCeilings, as the best of three measurements: "
        f"{ceilings['flops_per_second'] / 1e9:.0f} GFLOP/s in float32, and "
        f"{ceilings['bytes_per_second'] / 1e9:.1f} GB/s from memory.",
        "\n".join(summary(results, group) for group, names in results["groups"].items() if names),
        "![The figures of the table below, with a mark for each engine](performance.svg)",
        table([*header, "First run", "Peak memory", "Deployed size"], rows, text_columns=2),
    ]
    return "\n\n".join(parts + (["IREE has no row for these:", "\n".join(refusals)] if refusals else []))


def outlining_summary(results: Results) -> str:
    flats = [results["outlining"][model] for model in results["groups"]["suite"]]
    ratios = [flat["run_time_ratio"] for flat in flats]
    return (
        f"A model of the suite runs in {min(ratios):.2f} to {max(ratios):.2f} times the time that it takes with "
        f"`--no-outline`.\nCompiling one holds at most {max(flat['peak_compile_bytes'] for flat in flats) / 1e6:,.0f} "
        "MB, mapped files included."
    )


def depth_table(results: Results) -> str:
    times = ["compile_seconds", "flat_compile_seconds", "onnxruntime_load_seconds"]
    rows = [
        [layers, f"{result['nodes']:,}", str(result["kernels"]), *(milliseconds(result[key]) for key in times)]
        for layers, result in results["depth"].items()
    ]
    return table(["Layers", "Nodes", "Kernels", "Compile", "With `--no-outline`", "ONNX Runtime load"], rows)


def detection_table(results: Results) -> str:
    rows = [
        [name, milliseconds(small), milliseconds(large), f"{large / small:.1f}"]
        for name, (small, large) in results["detection"].items()
    ]
    return table(["Graph", f"{detection.SMALL:,} nodes", f"{detection.LARGE:,} nodes", "Ratio"], rows)


def sections(results: Results) -> dict[str, str]:
    """Those that the results cover."""

    def covers(part: str, models: list[str]) -> bool:
        return bool(models) and set(models) <= set(results.get(part, ()))

    models = [model for group in results["groups"].values() for model in group]
    written = {}
    if "ceilings" in results and all(covers(part, models) for part in ("latency", "footprint", "iree")):
        written["comparison"] = comparison(results)
    if covers("outlining", results["groups"]["suite"]):
        written["outlining"] = outlining_summary(results)
    if "depth" in results:
        written["depth"] = depth_table(results)
    if "detection" in results:
        written["detection"] = detection_table(results)
    return written


def fill_in(page: Path, written: dict[str, str]) -> None:
    """Replaces the text between the marks of each named section."""

    def fill(match: re.Match[str]) -> str:
        return f"{match[1]}\n\n{written[match[2]]}\n\n{match[3]}" if match[2] in written else match[0]

    marked = re.compile(r"(<!-- written by a benchmark: (\w+) -->).*?(<!-- to here -->)", re.DOTALL)
    page.write_text(marked.sub(fill, page.read_text()))


def write(page: Path, results: Results) -> None:
    fill_in(page, written := sections(results))
    if "comparison" in written:
        chart.draw(page.with_suffix(".svg"), PANELS, all_figures(results), ENGINES)
