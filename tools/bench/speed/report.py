"""Run the benchmarks and write the results into docs/performance.md: python report.py SUITE [NAME ...]

Each part adds to the results in --work, from which the page is written, so parts and models can be measured one at a
time. A section of the page is rewritten only if the results cover it; with names, the sections are only printed.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import depth
import detection
import footprint
import iree_peer
import outlining
import page
import race
import roofline

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onnx-compile-dev"
IREE_RUNS = 2
# The models of export_more.py that the compiler is tuned on. The others are held out.
TUNED = ["convnext_tiny", "deberta_v3_xsmall", "efficientnet_b0_batch8"]


def start_up(engine: str, files: list[Path], folder: Path, outputs: Path, args: argparse.Namespace) -> dict[str, Any]:
    """The first of `files` is the one to load."""
    runs = IREE_RUNS if engine == "iree" else 0
    result = footprint.measure(engine, files[0], folder / "inputs.npz", outputs, args, runs)
    return result._asdict() | {"deployed_bytes": result.runtime_bytes + sum(file.stat().st_size for file in files)}


def measure_footprint(folder: Path, scratch: Path, args: argparse.Namespace) -> dict[str, Any]:
    model, artifact = folder / "model.onnx", scratch / "model.so"
    sources = sorted(folder.glob("model.onnx*"))
    for file in sources:
        file.read_bytes()
    start = iree_peer.cpu_seconds_of_children()
    wall = race.time_command(race.compile_command(model, artifact, args))
    compiling = {"compile_seconds": wall, "compile_cpu_seconds": iree_peer.cpu_seconds_of_children() - start}
    files = {"ours": [artifact, *scratch.glob("*.weights")]} | dict.fromkeys(args.peers, sources)
    engines = {name: start_up(name, paths, folder, scratch / "outputs.npz", args) for name, paths in files.items()}
    engines["ours"] |= compiling
    loads = "  ".join(f"{name} {result['load_seconds']:.3f} s" for name, result in engines.items())
    print(f"{folder.name:22} load: {loads}", flush=True)
    # Bands compute some rows twice, which a ceiling must not count.
    race.time_command(race.compile_command(model, artifact, args, "--disable-pass", "fuse-bands"))
    flops = roofline.flops(artifact, folder / "inputs.npz", args)
    input_bytes = sum(value.nbytes for value in np.load(folder / "inputs.npz").values())
    return {"engines": engines, "flops": flops, "bytes": roofline.weight_bytes(model) + input_bytes}


def build_iree(folder: Path, _scratch: Path, args: argparse.Namespace) -> dict[str, Any]:
    build = iree_peer.build(folder / "model.onnx", args.work / f"iree/{folder.name}.vmfb", args.iree_limit)
    print(f"{folder.name:22} IREE: {build.refusal or f'compiled in {build.cpu_seconds:.0f} s of CPU time'}", flush=True)
    return {"compile_cpu_seconds": build.cpu_seconds, "refusal": build.refusal}


def measure_iree(folder: Path, scratch: Path, args: argparse.Namespace) -> dict[str, Any]:
    build = build_iree(folder, scratch, args)
    if build["refusal"]:
        return build
    try:
        result = start_up("iree", [args.work / f"iree/{folder.name}.vmfb"], folder, scratch / "outputs.npz", args)
    except subprocess.SubprocessError:
        return build | {"refusal": f"it compiles, but fails or takes over {footprint.LIMIT_SECONDS} s to load and run"}
    model, feeds = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    expected = race.load_onnxruntime(model, feeds, args.threads)()
    error = race.relative_error(list(np.load(scratch / "outputs.npz").values()), expected)
    if not error <= race.allowed_error(model, feeds, expected):
        return build | {"refusal": f"its result has a relative error of {error:.1e}"}
    return build | result


def measure_ceilings(args: argparse.Namespace) -> dict[str, Any]:
    """A ceiling is the best that the machine does."""
    tries = [roofline.ceilings(args) for _ in range(3)]
    return roofline.Ceilings(*map(max, zip(*tries, strict=True)))._asdict()


MODEL_PARTS: dict[str, Callable[[Path, Path, argparse.Namespace], dict[str, Any]]] = {
    "latency": lambda *arguments: race.race(*arguments)._asdict(),
    "footprint": measure_footprint,
    "iree-build": build_iree,
    "iree": measure_iree,
    "outlining": lambda *arguments: outlining.compare(*arguments)._asdict(),
}
MACHINE_PARTS: dict[str, Callable[[argparse.Namespace], dict[str, Any]]] = {
    "ceilings": measure_ceilings,
    "depth": lambda args: {str(layers): result._asdict() for layers, result in depth.measure(args).items()},
    "detection": lambda args: {name: [one.seconds for one in pair] for name, pair in detection.measure(args).items()},
}
PARTS = ["iree-build", "ceilings", "latency", "footprint", "iree", "outlining", "depth", "detection"]


def parse_arguments() -> argparse.Namespace:
    parser = race.suite_parser(__doc__)
    parser.add_argument("--more", type=Path, help="written by export_more.py; default: `more` beside SUITE")
    parser.add_argument("--int8", type=Path, help="written by quantize.py; default: `more_int8` beside SUITE")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="with none, only writes the page")
    parser.add_argument("--work", type=Path, default=CACHE / "bench", help="holds the results and IREE's modules")
    parser.add_argument("--iree-limit", type=int, default=60, help="seconds of CPU time for each of IREE's tools")
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[3] / "docs/performance.md")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    beside = args.suite.absolute().parent
    groups = [args.suite, args.more or beside / "more", args.int8 or beside / "more_int8"]
    folders = {name: folder / name for folder in groups for name in race.models_in(folder)}
    if missing := [name for name in args.names if name not in folders] or not race.models_in(args.suite):
        raise SystemExit(f"{args.suite}: models not found{f': {missing}' if args.names else ''}")

    file, description = args.work / "results.json", page.setting(args, [*args.peers, "iree"])
    results = json.loads(file.read_text()) if file.exists() else {}
    if results.get("setting") != description:
        results = {"setting": description}
    suite, more, int8 = map(race.models_in, groups)
    held_out, tuned = ([name for name in more if (name in TUNED) == wanted] for wanted in (False, True))
    results["groups"] = {"suite": suite, "held_out": held_out, "tuned": tuned, "int8": int8}
    args.work.mkdir(parents=True, exist_ok=True)

    def keep(part: str, values: dict[str, Any]) -> None:
        results.setdefault(part, {}).update(values)
        file.with_suffix(".partial").write_text(json.dumps(results, indent=1))
        file.with_suffix(".partial").replace(file)

    for part in args.parts:
        if part in MACHINE_PARTS:
            keep(part, MACHINE_PARTS[part](args))
            continue
        for name in args.names or (results["groups"]["suite"] if part == "outlining" else folders):
            with tempfile.TemporaryDirectory() as scratch:
                keep(part, {name: MODEL_PARTS[part](folders[name], Path(scratch), args)})

    if args.names:
        results["groups"] = {key: [n for n in names if n in args.names] for key, names in results["groups"].items()}
    print("", *page.sections(results).values(), sep="\n\n")
    if not args.names:
        page.write(args.page, results)


if __name__ == "__main__":
    main()
