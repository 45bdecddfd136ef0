"""Retained state: the session's calls, and the graphs in which it is or is not updated in place."""

import json

import numpy as np
import pytest

import onnx_compile
from helpers import AFFINE, build, cli, save

TARGETS = [["--target", "cpu"], ["--target", "opencl"]]
each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda flags: flags[1])

APPEND = """
append (float[batch, n, 2] x, float[batch, past, 2] past_key) => (float[batch, 2] total, float[batch, ?, 2] present_key)
<int64[1] axes = {1}> {
    present_key = Concat<axis = 1>(past_key, x)
    total = ReduceSum<keepdims = 0>(present_key, axes)
}
"""
# The old positions change, so the state cannot stay where it is.
DOUBLING = APPEND.replace(
    "present_key = Concat<axis = 1>(past_key, x)",
    "old = Add(past_key, past_key)\n present_key = Concat<axis = 1>(old, x)",
)
COUNTER = """
counter (float[batch, 2] x, float[batch, 2] h) => (float[batch, 2] y, float[batch, 2] hn) {
    hn = Add(h, x)
    y = Mul(hn, h)
}
"""
# `before` reads the old contents, and stands after the scatter.
SCATTER = """
scatter (int64[1, 1] at, float[1, 2] row, float[slots, 2] cache)
    => (float[slots, 2] before, float[slots, 2] after, float[slots, 2] cache_RetainedState) {
    cache_RetainedState = ScatterND(cache, at, row)
    after = Neg(cache_RetainedState)
    before = Neg(cache)
}
"""


def rows(start, count, batch=2):
    return np.arange(start, start + batch * count * 2, dtype=np.float32).reshape(batch, count, 2)


def session_of(model, *flags):
    return onnx_compile.InferenceSession(build(model, "model.so", *flags))


def ir_of(model, *flags):
    return cli(save(model), "--emit", "ir", "-o", "-", *flags).stdout


@each_target
def test_state_grows_and_can_be_read_rewound_set_and_reset(target):
    session = session_of(APPEND, "--retain-state", "--state-capacity", 8, *target)
    assert [
        [port.name for port in ports] for ports in (session.get_inputs(), session.get_outputs(), session.get_states())
    ] == [["x"], ["total"], ["past_key"]]

    def check_step(past, x):
        expected = np.concatenate([past, x], 1)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected.sum(1))
        np.testing.assert_array_equal(session.get_state()["past_key"], expected)
        assert session.get_state_length() == expected.shape[1]
        return expected

    held = check_step(check_step(rows(0, 0), rows(0, 3)), rows(20, 2))
    session.rewind_state(4)
    check_step(held[:, :4], rows(50, 1))
    session.set_state({"past_key": rows(7, 6, batch=3)})
    check_step(rows(7, 6, batch=3), rows(90, 2, batch=3))
    session.reset_state()
    check_step(rows(0, 0, batch=1), rows(3, 1, batch=1))


def test_a_large_append_gives_the_same_bits_on_any_number_of_threads():
    """A scatter in place is the only one that threads share."""
    library = build(APPEND, "model.so", "--retain-state")
    steps = np.random.default_rng(0).standard_normal((2, 17, 1001, 2), np.float32)
    totals = set()
    for threads in (1, 2, 3, 7):
        session = onnx_compile.InferenceSession(library, threads=threads)
        totals.add(tuple(session.run(None, {"x": x})[0].tobytes() for x in steps))
        np.testing.assert_array_equal(session.get_state()["past_key"], np.concatenate(steps, 1))
    assert len(totals) == 1


@each_target
def test_state_that_is_rewritten_each_run(target):
    session = session_of(DOUBLING, "--retain-state", *target)
    expected = rows(0, 0)
    for step in range(4):
        expected = np.concatenate([2 * expected, rows(step, 2)], 1)
        np.testing.assert_array_equal(session.run(None, {"x": rows(step, 2)})[0], expected.sum(1))
    np.testing.assert_array_equal(session.get_state()["past_key"], expected)


@pytest.mark.parametrize("model", [APPEND, DOUBLING], ids=["in place", "rewritten"])
def test_a_refused_call_leaves_the_state(model):
    session = session_of(model, "--retain-state", "--state-capacity", 4)
    session.run(None, {"x": rows(0, 3)})
    refusals = [
        (lambda: session.run(None, {"x": rows(9, 2)}), "capacity.*5 is more than 4"),
        (lambda: session.run(None, {"x": rows(9, 1, batch=1)}), 'state "past_key".*"batch" is 1.*reset'),
        (lambda: session.run(None, {"x": rows(9, 1), "past_key": rows(0, 1)}), "state that the session keeps"),
        (lambda: session.rewind_state(4), "the state holds 3"),
        (lambda: session.set_state({"past_key": rows(0, 5)}), "capacity of 4"),
        (lambda: session.set_state({"past_key": np.zeros((2, 1, 3), np.float32)}), "expected float32"),
        (lambda: session.set_state({"x": rows(0, 1)}), "no state 'x'"),
    ]
    for call, message in refusals:
        with pytest.raises(onnx_compile.InvalidArgument, match=message):
            call()
        np.testing.assert_array_equal(session.get_state()["past_key"], rows(0, 3))


@each_target
def test_recurrent_state_starts_as_zeros_and_cannot_be_rewound(target):
    session = session_of(COUNTER, "--state", "h=hn", *target)
    x = rows(1, 3, batch=1)[0]
    for steps in (0, 1, 2):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], (steps + 1) * x * steps * x)
    with pytest.raises(onnx_compile.InvalidArgument, match="cannot rewind"):
        session.rewind_state(1)
    session.reset_state()
    assert not session.run(None, {"x": x[:1]})[0].any()


@each_target
def test_readers_of_the_old_contents_run_before_a_scatter_in_place(target):
    flags = ["--retain-state", "--dim", "slots=3", *target]
    assert "in_place=true" in ir_of(SCATTER, *flags)
    session = session_of(SCATTER, *flags)
    cache = np.zeros((3, 2), np.float32)
    for at, row in ((1, [1, 2]), (2, [3, 4]), (1, [5, 6])):
        before, after = session.run(None, {"at": [[at]], "row": [row]})
        np.testing.assert_array_equal(before, -cache)
        cache[at] = row
        np.testing.assert_array_equal(after, -cache)
    with pytest.raises(onnx_compile.Error, match="out of range"):
        session.run(None, {"at": [[3]], "row": [[7, 8]]})
    if "cpu" in target:
        np.testing.assert_array_equal(session.get_state()["cache"], cache)


def test_a_scatter_copies_if_one_node_reads_both_old_and_new():
    model = SCATTER.replace("Neg(cache)", "Sub(cache_RetainedState, cache)")
    assert "in_place=true" not in ir_of(model, "--retain-state", "--state-capacity", 2)
    session = session_of(model, "--retain-state", "--state-capacity", 2)
    session.run(None, {"at": [[0]], "row": [[1, 2]]})
    np.testing.assert_array_equal(session.run(["before"], {"at": [[0]], "row": [[5, 5]]})[0], [[4, 3], [0, 0]])


def test_two_states_that_trade_places():
    model = """swap (float[1] x, float[1] a, float[1] b) => (float[1] y, float[1] next_a, float[1] next_b) {
        next_a = Add(b, x)
        next_b = Identity(a)
        y = Sub(a, b)
    }"""
    session = session_of(model, "--state", "a=next_a", "--state", "b=next_b")
    assert [session.run(None, {"x": [x]})[0][0] for x in (1, 10, 100, 0)] == [0, 1, 9, 91]


def test_sessions_have_states_of_their_own():
    path = build(APPEND, "model.so", "--retain-state")
    first, second = (onnx_compile.InferenceSession(path) for _ in range(2))
    first.run(None, {"x": rows(0, 3)})
    assert (first.get_state_length(), second.get_state_length()) == (3, 0)


def test_state_is_stored_in_the_precision_of_its_input(tmp_path):
    (tmp_path / "io.yaml").write_text("- IOName: past_key\n  Precision: float16\n")
    flags = ["--retain-state", "--io-precision", "io.yaml"]
    assert "in_place=true" in ir_of(APPEND, *flags)
    session = session_of(APPEND, *flags)
    x = rows(0, 2) / 3
    session.run(None, {"x": x})
    stored = session.get_state()["past_key"]
    assert stored.dtype == np.float16
    np.testing.assert_array_equal(stored, x.astype(np.float16))


def test_a_model_without_state_accepts_the_calls(affine):
    session = onnx_compile.InferenceSession(affine)
    session.reset_state()
    assert (session.get_state(), session.get_states(), session.get_state_length()) == ({}, [], 0)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (AFFINE, ["--retain-state"], "no input and output are named as state"),
        (AFFINE, ["--state", "z=sum"], 'the state "z" is not an input'),
        (AFFINE, ["--state", "x=z"], '"z" is not an output'),
        (AFFINE, ["--state", "x=sum", "--state", "x=product"], '"x" is in two pairs'),
        (AFFINE, ["--state", "shift=sum"], 'state "shift": it is f32[3], and its next value "sum" is f32[batch, 3]'),
        (
            APPEND,
            ["--retain-state", "--dim", "past=4", "--dim", "n=1"],
            "only along an axis that the model leaves dynamic",
        ),
        (SCATTER, ["--retain-state"], 'nothing gives the size of its axis 0, "slots"'),
    ],
)
def test_pairs_that_do_not_fit_are_refused(model, flags, message):
    assert message in cli(save(model), *flags, status=1).stderr


@each_target
def test_specializations_share_one_state(target, tmp_path):
    sizes = [
        {"name": "Prefill", "symbols": {"n": 3, "batch": 2, "past": 0}},
        {"name": "Decode", "symbols": {"n": "1", "batch": "2"}},
    ]
    (tmp_path / "sizes.json").write_text(json.dumps({"specializations": sizes}))
    session = session_of(APPEND, "--retain-state", "--specializations", "sizes.json", *target)
    expected = rows(0, 0)
    for count in (3, 1, 2, 3, 1):
        expected = np.concatenate([expected, rows(count, count)], 1)
        np.testing.assert_array_equal(session.run(None, {"x": rows(count, count)})[0], expected.sum(1))
