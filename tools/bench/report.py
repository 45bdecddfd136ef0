"""Run every benchmark and write the tables of docs/performance.md: python report.py SUITE [NAME ...]

With names, the tables are only printed, so that the page always covers the whole suite.
"""

import argparse
import importlib.metadata
import re
import statistics
import subprocess
from collections.abc import Iterable
from pathlib import Path

import depth
import detection
import outlining
import race

PAGE = Path(__file__).parents[2] / "docs/performance.md"
BEGIN, END = "<!-- `tools/dev bench` writes from here -->", "<!-- to here -->"
TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.1f} ms"


def setting(args: argparse.Namespace) -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu)
    vectors = [title for flag, title in {"avx2": "AVX2", "avx512f": "AVX-512", "asimd": "NEON"}.items() if flag in cpu]
    versions = [subprocess.check_output([args.compiler, "--version"], text=True).strip()]
    versions += [f"{TITLES[peer]} {importlib.metadata.version(peer)}" for peer in args.peers]
    return (
        f"Hardware: {name[1] if name else 'unnamed CPU'} ({', '.join(vectors)}), {args.threads} threads.\n"
        f"Software: {', '.join(versions)}.{f' Compiled with `{args.flags}`.' if args.flags else ''}"
    )


def latency_table(races: dict[str, race.Result], peers: list[str]) -> str:
    rows = [
        [name, *(milliseconds(result.run_seconds[engine]) for engine in ["ours", *peers]), f"{result.speed_up:.2f}x"]
        for name, result in races.items()
    ]
    geomean = statistics.geometric_mean(result.speed_up for result in races.values())
    rows.append(["Geometric mean", *[""] * (1 + len(peers)), f"**{geomean:.2f}x**"])
    return table(["Model", "onnx-compile", *(TITLES[peer] for peer in peers), "Speed-up"], rows)


def cost_table(races: dict[str, race.Result], flats: dict[str, outlining.Result]) -> str:
    header = ["Model", "Compile", "With `--no-outline`", "Peak compile memory", "Load", "First run"]
    rows = [
        [
            name,
            f"{result.compile_seconds:.2f} s",
            f"{flats[name].flat_compile_seconds:.2f} s",
            f"{flats[name].peak_compile_bytes / 2**20:,.0f} MiB",
            *map(milliseconds, [result.load_seconds, result.first_run_seconds, result.onnxruntime_load_seconds]),
            f"{flats[name].run_time_ratio:.3f}",
        ]
        for name, result in races.items()
    ]
    return table([*header, "ONNX Runtime load", "Run time, outlined / flat"], rows)


def depth_table(results: dict[int, depth.Result]) -> str:
    rows = [
        [
            *(f"{count:,}" for count in (layers, result.nodes, result.kernels)),
            *map(milliseconds, [result.compile_seconds, result.flat_compile_seconds, result.onnxruntime_load_seconds]),
        ]
        for layers, result in results.items()
    ]
    return table(["Layers", "Nodes", "Kernels", "Compile", "With `--no-outline`", "ONNX Runtime load"], rows)


def detection_table(results: dict[str, tuple[detection.Result, detection.Result]]) -> str:
    rows = [
        [name, *map(milliseconds, [small.seconds, large.seconds]), f"{large.seconds / small.seconds:.1f}"]
        for name, (small, large) in results.items()
    ]
    return table(["Graph", f"{detection.SMALL:,} nodes", f"{detection.LARGE:,} nodes", "Ratio"], rows)


def main() -> None:
    parser = race.suite_parser(__doc__)
    parser.add_argument("--page", type=Path, default=PAGE)
    args = parser.parse_args()
    page = args.page.read_text()
    before, after = page[: page.index(BEGIN)], page[page.index(END) :]

    races = race.on_each_model(args, race.race)
    sections = [
        setting(args),
        "### Latency",
        latency_table(races, args.peers),
        "### Compiling and loading",
        cost_table(races, race.on_each_model(args, outlining.compare)),
        "### Depth",
        depth_table(depth.measure(args)),
        "### Finding repeats",
        detection_table(detection.measure(args)),
    ]
    print("", *sections, sep="\n\n")
    if not args.names:
        args.page.write_text("\n\n".join([before + BEGIN, *sections, after]))


if __name__ == "__main__":
    main()
