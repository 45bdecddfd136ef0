"""Time models in node and under wine beside Linux, on one thread: python platforms.py FOLDER ...

Each folder holds model.onnx and inputs.npz. Linux and Windows get code for AVX2. Each runs through its own small
program, in turns, and the least time counts. The results are compared with ONNX Runtime's.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import emulated
from helpers import ROOT, cli

AVX2 = ("--mcpu", "x86-64-v3")
TARGETS = {
    "linux": ("model.so", AVX2),
    "wine": ("model.dll", ("--mtriple", "x86_64-windows", *AVX2)),
    "node": ("model.wasm", ("--mtriple", "wasm32")),
}
ROUNDS = 3
SECONDS_OF_ROUND = 0.3


def commands_in(work: Path) -> dict[str, list[str | Path]]:
    subprocess.run(["clang-19", "-O2", "-I", ROOT, emulated.RUNNER, "-o", work / "run"], check=True)
    program = emulated.build_for_windows(work / "run.exe", emulated.RUNNER)
    return {"linux": [work / "run"], "wine": ["wine", program], "node": emulated.NODE}


def relative_error(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(found, expected, strict=True))


def measure(folder: Path, work: Path, commands: dict[str, list[str | Path]]) -> str:
    feeds = dict(np.load(folder / "inputs.npz"))
    expected = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feeds)
    for name, flags in TARGETS.values():
        cli(folder / "model.onnx", "-o", work / name, "--report", work / f"{name}.json", *flags)
    nanoseconds = dict.fromkeys(TARGETS, np.inf)
    errors = {}
    runs = 3
    for _ in range(ROUNDS):
        for target, (name, _) in TARGETS.items():
            *found, time = emulated.run_with(commands[target], work / name, [feeds], threads=1, timed_runs=runs)
            nanoseconds[target] = min(nanoseconds[target], int(time))
            errors[target] = relative_error(found, expected)
            runs = max(5, int(1e9 * SECONDS_OF_ROUND / nanoseconds["linux"]))
    shares = [f"{nanoseconds['linux'] / nanoseconds[target]:.0%}" for target in ("wine", "node")]
    code = (
        json.loads((work / "model.wasm.json").read_text())["memory"]["code_bytes"] + (work / "model.mjs").stat().st_size
    )
    times = [f"{time / 1e6:.3g} ms" for time in nanoseconds.values()]
    return f"| {' | '.join([folder.name, *times, *shares, f'{code / 1000:.0f} kB', f'{max(errors.values()):.0e}'])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    folders = parser.parse_args().folders
    print("| Model | Linux | wine | node | Speed under wine | Speed in node | Module and loader | Greatest error |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as work, emulated.wine_server():
        commands = commands_in(Path(work))
        for folder in folders:
            print(measure(folder, Path(work), commands), flush=True)


if __name__ == "__main__":
    main()
