import json
import math
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import AFFINE, affine_feeds, cli, files_here, save
from onnx_compile import compare

TOKENS = """
tokens (int64[batch, n] ids, int64[batch, n] kinds, int64[batch, n] mask) => (float[batch, n] y)
    <float zero = {0}, float one = {1}, float forty = {40}, float[2] two = {1, 2}> {
    words = Range(zero, forty, one)
    word = Gather(words, ids)
    kind = Gather(two, kinds)
    kept = Cast<to = 1>(mask)
    y = Sum(word, kind, kept)
}
"""
STEP = """
step (float[n, 3] x, float[3] shift) => (float[n, 3] y, float[3] shift_out) {
    y = Add(x, shift)
    shift_out = Neg(shift)
}
"""
QUANTIZING = """
quantizing (bool fine, float[8] x) => (float[8] y) <float step = {0.125}, int8 zero = {0}> {
    y = If(fine) <
        then_branch = rounds () => (float[8] a) { q = QuantizeLinear(x, step, zero) a = Cast<to = 1>(q) },
        else_branch = keeps () => (float[8] b) { b = Neg(x) }
    >
}
"""
HALVING = """
halving (float[batch, 3, h, w] image) => (float[batch, 3, k] y) <int64[3] shape = {0, 3, 65536}> {
    y = Reshape(image, shape)
}
"""


@pytest.fixture
def compared(capsys):
    def run(*arguments, status=0):
        """The JSON, or the errors if there is none."""
        assert compare.main(["model.onnx", "--seconds=0", "--json", *arguments]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if printed.out else printed.err

    return run


def shapes(result):
    return [(value["shape"], value["seeded"]) for value in result["inputs"]]


def product():
    weights = onnx.numpy_helper.from_array(np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32), "w")
    model = onnx.load(save("product (float[4, 256] x) => (float[4, 256] y) { y = MatMul(x, w) }"))
    model.graph.initializer.append(weights)
    return model


def test_the_command_prints_a_table_and_leaves_nothing():
    save(AFFINE)
    Path("numpy.py").write_text("raise SystemExit('a file of the user')")
    printed = cli("compare", "model.onnx", "--seconds", 0, "--dim", "batch=5", "--no-outline", "--threads", 1).stdout
    for part in ("[5, 3]  seeded", "agrees, with an error of 0.0e+00", "ONNX Runtime 1.", "latency", "on 1 thread"):
        assert part in printed
    assert files_here() == ["model.onnx", "numpy.py"]


def test_the_command_explains_what_it_lacks():
    assert "ONNX_COMPILE_PYTHON" in cli("compare", "m.onnx", status=1, env={"ONNX_COMPILE_PYTHON": "/nowhere"}).stderr
    assert "less than 0" in cli("compare", "m.onnx", "--max-error=-1", status=2).stderr


def test_the_report(compared):
    onnx.save(product(), "model.onnx", save_as_external_data=True, location="weights")
    result = compared("--disable-pass=pack-contractions")
    ours, theirs = result["onnx_compile"], result["onnxruntime"]
    assert (result["format"], result["version"]) == ("onnx-compile comparison", 1)
    assert result["speed_up"] == theirs["run_seconds"] / ours["run_seconds"]
    assert ours["model_bytes"] > theirs["model_bytes"] == os.path.getsize("model.onnx") + os.path.getsize("weights")
    assert [(output["shape"], output["agrees"]) for output in result["outputs"]] == [([4, 256], True)]
    assert "generic path" in result["warnings"][0]


def test_thresholds(compared):
    save(product())
    (output,) = compared("--quantize-weights=int4", status=3)["outputs"]
    assert 0.01 < output["error"] < 0.2 and not output["agrees"]
    assert compared("--quantize-weights=int4", "--max-error=0.2", "--min-speed-up=1e9", status=4)["outputs"][0][
        "agrees"
    ]


def test_the_default_limit_follows_what_the_model_rounds(compared):
    save(QUANTIZING)
    result = compared()
    assert (result["outputs"][0]["max_error"], "quantizes its activations" in result["warnings"][0]) == (0.25, True)
    save("half (float[2] x) => (float16[2] y, float[2] z) { y = Cast<to = 10>(x) z = Neg(x) }")
    assert [output["max_error"] for output in compared()["outputs"]] == [1e-2, 1e-3]


def test_integers_get_no_wide_limit(compared):
    save("q (float[8] x) => (uint8[8] y) <float step = {0.125}> { y = QuantizeLinear(x, step) }")
    assert compared()["outputs"][0]["max_error"] == 5e-2


def test_an_output_without_a_finite_element_gives_a_warning(compared):
    save("nans (float[8] x) => (float[8] y, float[8] z) { e = Exp(x) z = Neg(e) y = Sqrt(z) }")
    (warning,) = compared()["warnings"]
    assert "'y' has no finite element" in warning


def test_seeded_indices_stay_within_their_tables(compared, monkeypatch):
    seeded = []
    judge = compare._judge
    monkeypatch.setattr(
        compare, "_judge", lambda session, feeds, *rest: seeded.append(feeds) or judge(session, feeds, *rest)
    )
    save(TOKENS)
    assert shapes(compared()) == [([1, 128], True)] * 3
    assert [(array.min(), array.max()) for array in seeded[0].values()] == [(0, 29), (0, 1), (1, 1)]


def test_other_sizes_are_tried_if_the_model_refuses_the_first(compared):
    save(HALVING)
    assert shapes(compared()) == [([1, 3, 256, 256], True)]
    assert "--inputs" in compared("--dynamic", "--shapes=image:1x3x7x7", status=1)


def test_inputs_from_files(compared):
    save(AFFINE)
    feeds = affine_feeds(7)
    np.savez("in.npz", x=feeds["x"])
    np.save("shift.npy", feeds["shift"])
    os.mkdir("data")
    onnx.save_tensor(onnx.numpy_helper.from_array(feeds["shift"]), "data/input_1.pb")
    assert shapes(compared("--inputs=in.npz", "--input=shift=shift.npy")) == [([7, 3], False), ([3], False)]
    assert shapes(compared("--inputs=data", "--outputs=sum", "--dynamic", "--dim=batch=4")) == [
        ([4, 3], True),
        ([3], False),
    ]


@pytest.mark.parametrize(
    ("argument", "status", "message"),
    [
        ("--inputs=absent.npz", 1, "absent.npz"),
        ("--inputs=model.onnx", 1, "not a NumPy file"),
        ("--inputs=other.npz", 1, "no input 'z'"),
        ("--inputs=wide.npz", 1, "ONNX Runtime refuses the inputs"),
        ("--input=x", 2, "NAME=FILE"),
        ("--dim=batch", 2, "NAME=SIZE"),
        ("--colour", 2, "--colour"),
        ("--state=shift=shift_out", 2, "change the model's inputs"),
    ],
)
def test_mistakes(compared, argument, status, message):
    save(STEP)
    np.savez("other.npz", z=1)
    np.savez("wide.npz", x=np.zeros((2, 3)), shift=np.zeros(3))
    assert message in compared(argument, status=status)


@pytest.mark.parametrize(
    ("got", "expected", "error"),
    [
        (np.float32([3, 4.5]), np.float32([3, 4]), 0.1),
        (np.float64([1e300, np.nan, -np.inf]), np.float64([2e300, np.nan, -np.inf]), 0.5),
        (np.float32([1, np.nan]), np.float32([1, 2]), math.inf),
        (np.float32([1, 2]), np.float32([1, np.inf]), math.inf),
        (np.zeros((1, 2)), np.zeros(2), math.inf),
        (np.zeros(0), np.zeros(0), 0),
        (np.float32([-1e9, 3, 4.5]), np.float32([-1e9, 3, 4]), 0.1),
        (np.float32([-1e38, -1e4, -1e4, 3, 4.5]), np.float32([-1e38, -1e4, -1e4, 3, 4]), 0.1),
        (np.float32([-2e9, 3, 4]), np.float32([-1e9, 3, 4]), 1),
        (np.float32([6500, 8000]), np.float32([6000, 8000]), 0.05),
        (np.float32([3150, 5600]), np.float32([4200, 5600]), 0.15),
        (np.int64([10**9, 1]), np.int64([10**9, 2]), 0.5),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), 0.5),
        ([{"a": 3.0, "b": 4.5}], [{"b": 4.0, "a": 3.0}], 0.1),
        ([np.zeros(1)], [], math.inf),
    ],
)
def test_errors(got, expected, error):
    assert compare.error_of(got, expected) == pytest.approx(error)
