"""Compile the demo model, run it on digits that it was not trained on, and check it against PyTorch's results."""

import os
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

import onnx_compile

FOLDER = Path(os.path.relpath(Path(__file__).parent))
COMPILER = os.environ.get("ONNX_COMPILE", "build/bin/onnx-compile")
ARTIFACT = Path("build/demo/digits.so")
SHADES = " .:-=+*#%@"
SHOWN = 5
MAX_ERROR = 1e-4


def draw(images: np.ndarray, captions: list[str]) -> str:
    levels = (images / images.max() * (len(SHADES) - 1)).round().astype(int)
    rows = [["".join(2 * SHADES[level] for level in row) for row in across] for across in levels.swapaxes(0, 1)]
    return "\n".join("".join(f"{cell:^16}" for cell in row).rstrip() for row in [*rows, captions])


def seconds_per_run(session: onnx_compile.InferenceSession, images: np.ndarray) -> float:
    timer = timeit.Timer(lambda: session.run(None, {"images": images}))
    runs, seconds = timer.autorange()
    return seconds / runs


def main() -> int:
    ARTIFACT.parent.mkdir(parents=True, exist_ok=True)
    command = [COMPILER, str(FOLDER / "model.onnx"), "-o", str(ARTIFACT)]
    print("$", *command, flush=True)
    if status := subprocess.call(command):
        return status

    held_out = np.load(FOLDER / "held_out.npz")
    images, labels = held_out["images"], held_out["labels"]
    session = onnx_compile.InferenceSession(ARTIFACT)
    (logits,) = session.run(None, {"images": images})
    predictions = logits.argmax(axis=1)
    error = np.abs(logits - held_out["logits"]).max()

    print(f"\n{draw(images[:SHOWN], [f'reads {digit}' for digit in predictions[:SHOWN]])}\n")
    print(f"accuracy   {np.sum(predictions == labels)} of {len(labels)} held-out digits")
    print(f"error      at most {error:.1e} from PyTorch's logits")
    print(f"one digit  {1e6 * seconds_per_run(session, images[:1]):.0f} microseconds")
    print(f"all        {len(images) / seconds_per_run(session, images):,.0f} digits a second")
    if not error <= MAX_ERROR:
        sys.exit(f"error: the results differ from PyTorch's by more than {MAX_ERROR}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
