"""Cross-compiled libraries, under emulation."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.runner import Runner

import emulated
import synthetic
from helpers import ROOT, cli, save

REPORTED = sorted((ROOT / "tests/cases/reported").iterdir())


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return emulated.build_runner(tmp_path_factory.mktemp("runner"))


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case.name)
def test_reported_case(runner, case):
    facts = json.loads((case / "case.json").read_text())
    data_sets = sorted(case.glob("test_data_set_*"))
    expected = [onnx.numpy_helper.to_array(t) for data_set in data_sets for t in emulated.tensors(data_set, "output")]
    found = emulated.run(runner, emulated.cross_compile(case / "model.onnx"), emulated.case_feeds(case))
    Runner.assert_similar_outputs(expected, found, rtol=facts.get("rtol", 1e-3), atol=facts.get("atol", 1e-5))


def assert_agrees(runner, model, all_feeds):
    reference = onnxruntime.InferenceSession(save(model))
    expected = [output for feeds in all_feeds for output in reference.run(None, feeds)]
    found = emulated.run(runner, emulated.cross_compile("model.onnx"), all_feeds)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= 1e-5 * np.linalg.norm(theirs)


def test_transformer(runner):
    feeds = [synthetic.transformer_feeds(*shape) for shape in [(1, 1), (3, 33), (1, 130)]]
    assert_agrees(runner, synthetic.transformer(2, width=60, heads=3), feeds)


def test_resnet(runner):
    assert_agrees(runner, synthetic.resnet(), [{"image": np.random.default_rng(0).random((2, 3, 37, 50), np.float32)}])


def test_decoding_depthwise_windows_and_functions(runner):
    model = """m (float[1, 4, 1, 20] q, float[1, 2, t, 20] k, float[1, 10, 5, w] x, float[10, 1, 3, 3] taps)
        => (float[1, 4, 1, 20] attended, float[1, 10, 5, w] y) {
        attended = Attention(q, k, k)
        sums = Conv<group = 10, pads = [1, 1, 1, 1]>(x, taps)
        gate = Sigmoid(sums)
        logarithm = Log(gate)
        sine = Sin(logarithm)
        y = Pow(gate, sine)
    }"""
    shapes = {"q": (1, 4, 1, 20), "k": (1, 2, 150, 20), "x": (1, 10, 5, 19), "taps": (10, 1, 3, 3)}
    random = np.random.default_rng(0)
    assert_agrees(runner, model, [{name: random.random(shape, np.float32) - 0.5 for name, shape in shapes.items()}])


def test_a_cpu_without_an_extension_is_refused(runner):
    model = save("m (int8[8, 512] a, int8[512, 12] b) => (int32[8, 12] c) { c = MatMulInteger(a, b) }")
    artifact = emulated.cross_compile(model, "--mcpu", "neoverse-n1")
    feeds = {"a": np.ones((8, 512), np.int8), "b": np.ones((512, 12), np.int8)}
    np.testing.assert_array_equal(emulated.run(runner, artifact, [feeds], cpu="neoverse-n1"), np.full((1, 8, 12), 512))
    with pytest.raises(RuntimeError, match="dotprod"):
        emulated.run(runner, artifact, [feeds])


def test_the_microkernel_keeps_its_tile_in_registers():
    model = save("m (float[48, 256] a, float[256, 96] b) => (float[48, 96] c) { c = MatMul(a, b) }")
    cli(model, "--mtriple", "aarch64-linux-gnu", "--emit", "asm", "-o", "model.s")
    loop = max(re.split(r"^\S+:", Path("model.s").read_text(), flags=re.MULTILINE), key=lambda b: b.count("fmla"))
    assert loop.count("fmla") == 4 * 24
    assert not re.search(r"\bq\d+, \[sp", loop)
