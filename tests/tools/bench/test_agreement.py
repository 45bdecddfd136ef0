"""agreement.py must pass a right compiler on quantized models, and fail one that is a little wrong."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import quantize
import synthetic
from helpers import COMPILER, ROOT, save

# Takes one weight scale for a hundredth more than it is, which the end of the model would not show among the roundings.
WRONG_COMPILER = f"""#!{sys.executable}
import subprocess, sys, onnx
model = onnx.load(sys.argv[2])
weights = {{tensor.name: tensor for tensor in model.graph.initializer}}
name = next(name for name in weights if name.endswith("_quantized") and list(weights[name].dims) == [64, 128])
scale = weights[name.replace("_quantized", "_scale")]
scale.CopyFrom(onnx.numpy_helper.from_array(1.01 * onnx.numpy_helper.to_array(scale), scale.name))
onnx.save(model, "wrong.onnx")
sys.exit(subprocess.call([{COMPILER!r}, "compile", "wrong.onnx", *sys.argv[3:]]))
"""


def agreement(compiler):
    command = [sys.executable, ROOT / "tools/bench/accuracy/agreement.py", "models", "--compiler", compiler]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}/tools/python:{ROOT}/tools/bench/speed"}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_quantized_models_are_judged_between_roundings(kind):
    source, feeds = save(synthetic.transformer(2, width=64)), synthetic.transformer_feeds(3, 40)
    folder = Path("models", kind)
    folder.mkdir(parents=True)
    np.savez(folder / "inputs.npz", **feeds)
    if kind == "dynamic":
        quantize.quantize_dynamic(source, folder / "model.onnx")
    else:
        quantize.quantize_static(source, folder / "model.onnx", feeds, ["MatMul"])
    right = agreement(COMPILER)
    assert (right.returncode, "right roundings" in right.stdout) == (0, True), right.stdout

    Path("wrong").write_text(WRONG_COMPILER)
    Path("wrong").chmod(0o755)
    wrong = agreement(Path("wrong").absolute())
    assert (wrong.returncode, "are wrong" in wrong.stdout) == (1, True), wrong.stdout
