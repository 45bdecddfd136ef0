"""Write single operators at the sizes that real models use: python export_operators.py OUT [NAME ...]

Each becomes OUT/<name>/model.onnx and inputs.npz, for race.py in tools/bench. Whole models hide a slow operator until
somebody's model depends on it; these show it. Sizes marked dynamic are left open in the file.
"""

import importlib
import json
import pkgutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import operators
from model_folders import Feeds, write_folders
from operators import tuned
from operators.examples import Example

# A peer that computes float64 in float32 sits out.
FLOAT64_ERROR = 1e-12
# ONNX Runtime rounds the input of these products to 8 bits.
ROUNDED_INPUT_ERRORS = {"quantized_weights_then_scale": 2e-2}


def all_examples() -> Iterator[tuple[str, Example]]:
    yield from tuned.operators()
    yield from tuned.patterns()
    for family in pkgutil.iter_modules(operators.__path__):
        module = importlib.import_module(f"operators.{family.name}")
        if hasattr(module, "more_examples"):
            yield from module.more_examples()


def write(example: Example, folder: Path) -> Feeds:
    model, feeds = example
    onnx.save(model, folder / "model.onnx")
    is_float64 = any(array.dtype == np.float64 for array in feeds.values())
    if max_error := FLOAT64_ERROR if is_float64 else ROUNDED_INPUT_ERRORS.get(folder.name):
        (folder / "race.json").write_text(json.dumps({"max_error": max_error}))
    return feeds


if __name__ == "__main__":
    write_folders({name: partial(write, example) for name, example in all_examples()}, __doc__)
