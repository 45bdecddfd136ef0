import contextlib
import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import onnx_compile

ROOT = Path(__file__).parents[2]
COMPILER = str(Path(os.environ.get("ONNX_COMPILE", ROOT / "build/bin/onnx-compile")).absolute())

AFFINE = """
affine (float[batch, 3] x, float[3] shift) => (float[batch, 3] sum, float[batch, 3] product) {
    sum = Add(x, shift)
    product = Mul(x, shift)
}
"""
LOOKUP = """
lookup (int64[n] index) => (float[n] found) <float[3] table = {10, 20, 30}> {
    found = Gather(table, index)
}
"""


def affine_feeds(batch=2):
    return {"x": np.arange(3 * batch, dtype=np.float32).reshape(batch, 3), "shift": np.float32([1, -2, 0.5])}


def affine_outputs(feeds):
    return {"sum": feeds["x"] + feeds["shift"], "product": feeds["x"] * feeds["shift"]}


def cli(*arguments, status=0, **options):
    """Runs onnx-compile and checks its exit status."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run([COMPILER, *map(str, arguments)], encoding="utf-8", errors="replace", check=False, **options)
    assert done.returncode == status, done.stderr
    return done


def on_terminal(*arguments, terminal="xterm", status=0):
    """What onnx-compile writes to a terminal on its standard error."""
    ours, theirs = pty.openpty()
    command = [COMPILER, *arguments]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env={"TERM": terminal}) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to say that the other end is closed.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == status
    return shown.decode()


def save(model, path="model.onnx"):
    """`model` is a ModelProto, or a graph in ONNX's textual syntax."""
    if isinstance(model, str):
        model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23, "custom" : 1]> {model}')
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return Path(path)


def build(model, path="model.so", *flags):
    cli(save(model, Path(path).with_suffix(".onnx")), "-o", path, *flags)
    return Path(path)


def identity(element_type, shape, input_name="x", output_name="y"):
    values = [[onnx.helper.make_tensor_value_info(name, element_type, shape)] for name in (input_name, output_name)]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", [input_name], [output_name])], "same", *values)
    return onnx.helper.make_model(graph)


def scaling(factor):
    """A model with real weights, which gives `factor` times its input."""
    weights = onnx.numpy_helper.from_array(factor * np.eye(48, dtype=np.float32), "w")
    values = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 48])] for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "scaling", *values, [weights])
    return onnx.helper.make_model(graph)


def factor_of(artifact):
    """What a compiled `scaling` model multiplies by."""
    (y,) = onnx_compile.InferenceSession(artifact, threads=1).run(None, {"x": np.ones((2, 48), np.float32)})
    (factor,) = set(y.flat)
    return factor


def describe(artifact):
    return json.loads(cli("inspect", artifact, "--json").stdout)


def files_here():
    return sorted(os.listdir())
