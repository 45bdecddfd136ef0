"""--typical-dim, and the sizes that open dimensions are tuned for without it."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import onnx_compile
from helpers import AFFINE, build, cli, save


def ir_of(model, *flags):
    return cli(save(model), "--emit", "ir", "-o", "-", *flags).stdout


def typical_sizes(text):
    return {name: int(size) for name, size in re.findall(r'^symbol "?(.+?)"? typical (\d+)$', text, re.MULTILINE)}


def convolution():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        m (float[n, 64, h, w] x) => (float[n, 64, h, w] y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }""")
    weights = np.random.default_rng(0).normal(size=(64, 64, 3, 3)).astype(np.float32) / 24
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "k"))
    return model


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("n, 3, h, w", {"n": 1, "h": 224, "w": 224}),
        ("n, h, w, 1", {"n": 1, "h": 224, "w": 224}),
        ("h, w, 3", {"h": 224, "w": 224}),
        ("n, tokens", {"n": 1}),
        ("n, 1, samples", {"n": 1}),
        ("n, boxes, 4", {"n": 1}),
        ("n, 3, past, 64", {"n": 1}),
        ("2, batch_size, 8", {"batch_size": 1}),
        ("n, n", {}),
    ],
)
def test_defaults_follow_the_role(shape, expected):
    assert typical_sizes(ir_of(f"m (float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")) == expected


@pytest.mark.parametrize(("side", "is_direct"), [(4, True), (56, False), (2**48, False)])
def test_a_hint_changes_the_method_and_not_the_result(side, is_direct):
    flags = ["--typical-dim", f"h={side},w={side}"]
    text = ir_of(convolution(), "--mcpu", "x86-64-v3", "--mtriple", "x86_64-linux-gnu", *flags)
    # Plain weights have a row for each tap and input channel.
    assert (f"f32[1, 4, {9 * 64}, 16]" in text) == is_direct
    session = onnx_compile.InferenceSession(build(convolution(), "model.so", *flags))
    reference = onnxruntime.InferenceSession(convolution().SerializeToString())
    for shape in [(1, 64, 4, 4), (2, 64, 1, 7), (1, 64, 56, 56)]:
        feeds = {"x": np.random.default_rng(1).normal(size=shape).astype(np.float32)}
        np.testing.assert_allclose(session.run(None, feeds)[0], reference.run(None, feeds)[0], rtol=1e-4, atol=1e-4)


def test_a_batch_of_one_does_not_make_a_large_one_quadratic():
    centered = """m (float[n, 8] x) => (float[8, n] y) <int64[1] axes = {0}> {
        mean = ReduceMean(x, axes)
        rest = Sub(x, mean)
        y = Transpose(rest)
    }"""
    small, large = (re.sub(r" typical \d+", "", ir_of(centered, "--typical-dim", f"n={n}")) for n in (1, 4096))
    assert small == large


def test_sizes_of_one_name_that_differ_keep_the_hint():
    model = convolution()
    model.graph.input.add().CopyFrom(model.graph.input[0])
    model.graph.output.add().CopyFrom(model.graph.output[0])
    model.graph.input[1].name, model.graph.output[1].name = "other", "z"
    model.graph.node.append(onnx.helper.make_node("Relu", ["other"], ["z"]))
    session = onnx_compile.InferenceSession(
        build(model, "model.so", "--typical-dim", "h=2,w=2", "--weights", "external")
    )
    _, z = session.run(None, {"x": np.ones((1, 64, 2, 2), np.float32), "other": np.ones((1, 64, 3, 3), np.float32)})
    assert z.shape == (1, 64, 3, 3)
    # Winograd's method in either program would add weights of four times the size.
    assert Path("model.weights").stat().st_size < 2 * len(model.graph.initializer[0].raw_data)


def test_retained_state_keeps_the_hint():
    cache = """m (float[1, n, 8] x, float[1, n, 8] past) => (float[1, ?, 8] y, float[1, ?, 8] present) {
        present = Concat<axis = 1>(past, x)
        y = Relu(present)
    }"""
    assert typical_sizes(ir_of(cache, "--state", "past=present", "--typical-dim", "n=7")) == {"n": 7, "n_so_far": 7}


def test_a_pin_wins():
    assert ir_of(AFFINE, "--dim", "batch=2", "--typical-dim", "batch=9") == ir_of(AFFINE, "--dim", "batch=2")


def test_files_python_and_verify_take_the_option():
    Path("options.yaml").write_text("typical_dim: {batch: 9}")
    assert typical_sizes(ir_of(AFFINE, "--config", "options.yaml")) == {"batch": 9}
    text = onnx_compile.compile("model.onnx", "model.ir", emit="ir", typical_dim={"batch": 5}).read_text()
    assert typical_sizes(text) == {"batch": 5}
    cli("verify", "model.onnx", "--dynamic", "--dim", "batch=2", "--typical-dim", "batch=9")


def test_the_cache_tells_hints_apart():
    for size in (3, 4, 3):
        cli(save(AFFINE), "--emit", "ir", "-o", "model.ir", "--cache-dir", "cache", "--typical-dim", f"batch={size}")
        assert typical_sizes(Path("model.ir").read_text()) == {"batch": size}


@pytest.mark.parametrize(
    ("value", "status", "message"),
    [
        ("length=3", 1, "is not a dimension of any input"),
        ("batch=0", 1, "is out of range"),
        (f"batch={2**48 + 1}", 1, "is out of range"),
        ("batch", 2, "--typical-dim: cannot read"),
    ],
)
def test_wrong_hints_are_refused(value, status, message):
    assert message in cli(save(AFFINE), "--typical-dim", value, status=status).stderr
