"""Whole models, against ONNX Runtime and PyTorch."""

import os
import subprocess
import sys

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import onnx_compile
import synthetic
from helpers import COMPILER, ROOT, build

MAX_RELATIVE_ERROR = 1e-5


def assert_agrees(model, flags, all_feeds):
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    artifact = build(model, "model.so", *flags)
    for threads in (1, 3):
        session = onnx_compile.InferenceSession(artifact, threads=threads)
        for feeds in all_feeds:
            ([found], [expected]) = session.run(None, feeds), reference.run(None, feeds)
            assert found.shape == expected.shape
            assert np.linalg.norm(found - expected) <= MAX_RELATIVE_ERROR * np.linalg.norm(expected)


def image(*shape):
    return {"image": np.random.default_rng(0).standard_normal(shape, np.float32)}


@pytest.mark.parametrize("flags", [[], ["--no-outline"]])
def test_transformer(flags):
    feeds = [synthetic.transformer_feeds(*shape) for shape in [(1, 1), (1, 7), (3, 33), (2, 130)]]
    assert_agrees(synthetic.transformer(4, width=60, heads=3), flags, feeds)


def test_transformer_with_pinned_shapes():
    assert_agrees(synthetic.transformer(3), ["--dim", "batch=2,sequence=19"], [synthetic.transformer_feeds(2, 19)])


@pytest.mark.parametrize("flags", [[], ["--no-outline"]])
def test_resnet(flags):
    assert_agrees(synthetic.resnet(), flags, [image(1, 3, 64, 64), image(3, 3, 37, 50)])


def test_resnet_with_pinned_shapes():
    assert_agrees(synthetic.resnet(), ["--shapes", "image:2x3x112x96"], [image(2, 3, 112, 96)])


def test_demo():
    environment = {**os.environ, "ONNX_COMPILE": COMPILER, "PYTHONPATH": str(ROOT / "tools/python")}
    shown = subprocess.check_output([sys.executable, ROOT / "models/digits/demo.py"], env=environment, encoding="utf-8")
    assert "blocks   6 \N{MULTIPLICATION SIGN} " in shown
    assert "354 of 360 held-out digits" in shown


@pytest.mark.parametrize(
    ("element", "nodes", "factor"),
    [
        ("float", "wide = DequantizeLinear(w, scale) y = MatMul(x, wide)", 1e-4),
        ("int32", "bytes = QuantizeLinear(x, scale) y = MatMulInteger(bytes, w)", 1),
    ],
)
def test_quantized_weights_stay_quantized(element, nodes, factor):
    weights = np.random.default_rng(0).integers(-128, 128, (1024, 1024), np.int8)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        m (float[n, 1024] x) => ({element}[n, 1024] y) <float scale = {{0.01}}> {{ {nodes} }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    path = build(model)
    assert path.stat().st_size < 1.3 * weights.nbytes
    steps = np.random.default_rng(1).integers(0, 256, (3, 1024))
    (y,) = onnx_compile.InferenceSession(path).run(None, {"x": (steps * 0.01).astype(np.float32)})
    np.testing.assert_allclose(y, steps @ weights * factor, rtol=0 if factor == 1 else 1e-7, atol=1e-3)
