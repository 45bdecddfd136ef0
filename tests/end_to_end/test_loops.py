"""Work that leaves loops, and loops that run at once, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import onnx_compile
from helpers import build, cli
from large_graphs import floats, model
from random_loops import random_loops


def assert_agrees(made, *all_feeds):
    """Also that the number of threads changes no bit. Returns the final IR."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    reference = onnxruntime.InferenceSession(made.SerializeToString(), options)
    sessions = [
        onnx_compile.InferenceSession(build(made), threads=1),
        onnx_compile.InferenceSession("model.so", threads=3),
    ]
    for feeds in all_feeds:
        alone, together = (session.run(None, feeds) for session in sessions)
        for ours, again, theirs in zip(alone, together, reference.run(None, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
            np.testing.assert_array_equal(ours, again)
    return cli("model.onnx", "--emit", "ir", "-o", "-").stdout


def body_of(text):
    return text[text.index("func @loop") :].split("\n}")[0]


def loop(inputs, output, line, **constants):
    return model(inputs, output, [line], yes=np.array(True), **constants)


@pytest.mark.parametrize("seed", range(12))
def test_random_loops(seed):
    made, all_feeds = random_loops(seed)
    assert_agrees(made, *all_feeds)


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_directions_run_at_once(operator, gates):
    lines = [
        "kept = Compress<axis = 0>(x, keep)",
        f'all, last = {operator}<hidden_size = 48, direction = "bidirectional">(kept, w, r)',
        f'y, end = {operator}<hidden_size = 48, direction = "bidirectional">(x, w, r)',
    ]
    weights = {"w": floats(2, gates * 48, 8) / 4, "r": floats(2, gates * 48, 48) / 8}
    outputs = "float[?, 2, ?, 48] all, float[2, ?, 48] last, float[?, 2, ?, 48] y, float[2, ?, 48] end"
    made = model("float[t, n, 8] x, bool[t] keep", outputs, lines, **weights)
    sizes = [(40, 1), (1, 1), (900, 2), (70, 40)]
    assert_agrees(made, *({"x": floats(t, n, 8), "keep": np.arange(t) % 3 != 1} for t, n in sizes))


def test_a_failure_in_one_of_two_loops_fails_the_run():
    def summing(name, rows):
        return f"""{name} = Loop(trips, yes, start) <body = {name}_body
            (int64 {name}_i, bool {name}_go, float[512] {name}_s)
            => (bool {name}_more, float[512] {name}_next) {{ {name}_more = Identity({name}_go)
            {name}_row = Gather({rows}, {name}_i)  {name}_next = Add({name}_s, {name}_row) }}>"""

    lines = ["shape = Shape(x)", "trips = Gather(shape, zero)", summing("a", "x"), summing("b", "z")]
    constants = {"yes": np.array(True), "zero": np.array(0), "start": floats(512)}
    made = model("float[n, 512] x, float[m, 512] z", "float[512] a, float[512] b", lines, **constants)
    assert_agrees(made, {"x": floats(800, 512), "z": floats(900, 512)})
    with pytest.raises(onnx_compile.Error, match=r"b_row.*out of range"):
        onnx_compile.InferenceSession("model.so", threads=2).run(None, {"x": floats(800, 512), "z": floats(700, 512)})


def test_a_counted_loop_keeps_only_its_recurrence():
    """As TensorFlow writes it: no limit, a counter of its own, and weights among the carried values."""
    line = """shape = Shape(x)  size = Gather(shape, zero)  enter = Less(zero, size)
        count, last, n, w1, r1, y = Loop("", enter, zero, h0, size, w, r) <body = g (int64 i, bool go, int64 t,
            float[2, 32] h, int64 end, float[16, 32] u, float[32, 32] v) => (bool more, int64 t2, float[2, 32] h2,
            int64 end, float[16, 32] u, float[32, 32] v, float[2, 16] out) {
        item = Gather(x, t)  p = MatMul(item, u)  q = MatMul(h, v)  s = Add(p, q)  h2 = Tanh(s)
        out = MatMul(h2, head)  t2 = Add(t, one)  more = Less(t2, end) }>"""
    constants = {"zero": np.array(0), "one": np.array(1), "h0": floats(2, 32)}
    weights = {"w": floats(16, 32) / 4, "r": floats(32, 32) / 8, "head": floats(32, 16)}
    made = loop("float[n, 2, 16] x", "float[?, 2, 16] y", line, **constants, **weights)
    body = body_of(assert_agrees(made, {"x": floats(9, 2, 16)}, {"x": floats(1, 2, 16)}))
    assert body.count("matmul(") == 1


def test_weights_that_pass_through_an_if_are_packed_at_compile_time():
    line = """y, same = Loop(trips, yes, x, w) <body = g (int64 i, bool go, float[1, 64] h, float[64, 64] m)
            => (bool more, float[1, 64] next, float[64, 64] m2) {
        more = Identity(go)  p = MatMul(h, m)  early = Less(i, two)
        next, m2 = If(early) <then_branch = t () => (float[] a, float[] b) { a = Tanh(p)  b = Identity(m) },
                              else_branch = e () => (float[] c, float[] d) { c = Relu(p)  d = Identity(m) }> }>"""
    made = loop("float[1, 64] x, int64 trips", "float[1, 64] y", line, w=floats(64, 64) / 8, two=np.array(2))
    body = body_of(assert_agrees(made, {"x": floats(1, 64), "trips": np.array(4)}))
    assert "packed_matmul(" in body
    assert "weight %" in body


def test_a_carried_value_may_hide_the_condition_around_its_loop():
    line = """y = If(flag) <else_branch = e () => (float[] same) { same = Identity(x) },
        then_branch = t () => (float[] done) {
            last, done = Loop(trips, yes, flag, x) <body = g (int64 i, bool go, bool flag, float[4] v)
                    => (bool more, bool other, float[4] next) {
                more = Identity(go)  other = Not(flag)
                next = If(flag) <then_branch = a () => (float[] up) { up = Add(v, v) },
                                 else_branch = b () => (float[] down) { down = Neg(v) }> }> }>"""
    session = onnx_compile.InferenceSession(build(loop("float[4] x, bool flag, int64 trips", "float[4] y", line)))
    (y,) = session.run(None, {"x": floats(4), "flag": np.array(True), "trips": np.array(3)})
    np.testing.assert_array_equal(y, -4 * floats(4))


def test_work_before_a_loop_of_no_trips_fails_nothing():
    line = """y = Loop(trips, yes, x) <body = g (int64 i, bool go, float[4] v) => (bool more, float[4] next) {
        more = Identity(go)  row = Gather(table, at)  grown = Exp(row)  next = Add(v, grown) }>"""
    made = loop("float[4] x, float[3, 4] table, int64 at, int64 trips", "float[4] y", line)
    feeds = {"x": floats(4), "table": floats(3, 4), "at": np.array(7), "trips": np.array(0)}
    assert "exp(" not in body_of(assert_agrees(made, feeds, {**feeds, "at": np.array(2), "trips": np.array(3)}))
    with pytest.raises(onnx_compile.Error, match="out of range"):
        onnx_compile.InferenceSession("model.so").run(None, {**feeds, "trips": np.array(1)})


@pytest.mark.parametrize("axis", [0, 1])
def test_a_value_that_trips_append_to_is_not_carried(axis):
    line = f"""y, sizes = Loop(trips, yes, x) <body = g (int64 i, bool go, float[?, ?] v)
            => (bool more, float[?, ?] next, int64[2] size) {{
        more = Less(i, last)  factor = Cast<to = 1>(i)  item = Mul(x, factor)
        next = Concat<axis = {axis}>(v, item, x)  size = Shape(v) }}>"""
    made = loop("float[n, 3] x, int64 trips", "float[?, ?] y, int64[?, 2] sizes", line, last=np.array(5))
    feeds = [{"x": floats(2, 3), "trips": np.array(trips)} for trips in (1, 4, 9)]
    assert "carried=" not in assert_agrees(made, *feeds)


@pytest.mark.parametrize("join", ["axis = 0, new_axis = 1", "axis = -1, new_axis = 1", "axis = 1", "axis = 0"])
def test_a_list_that_a_loop_collects(join):
    line = f"""none = SequenceEmpty<dtype = 1>()
        all = Loop(trips, yes, none) <body = g (int64 i, bool go, seq(float[?, 3]) done)
            => (bool more, seq(float[?, 3]) longer) {{
        more = Identity(go)  factor = Cast<to = 1>(i)  item = Mul(x, factor)  longer = SequenceInsert(done, item) }}>
        fewer = SequenceErase(all, one)
        y = ConcatFromSequence<{join}>(fewer)"""
    made = loop("float[n, 3] x, int64 trips", "float[] y", line, one=np.array(1))
    assert_agrees(made, *({"x": floats(2, 3), "trips": np.array(trips)} for trips in (2, 7)))


def test_a_list_of_unequal_tensors_cannot_be_stacked():
    lines = ["parts = SplitToSequence(x, sizes)", "y = ConcatFromSequence<axis = 0, new_axis = 1>(parts)"]
    assert_agrees(
        model("float[6] x, int64[k] sizes", "float[?, ?] y", lines), {"x": floats(6), "sizes": np.int64([3, 3])}
    )
    with pytest.raises(onnx_compile.Error, match="differ in shape"):
        onnx_compile.InferenceSession("model.so").run(None, {"x": floats(6), "sizes": np.int64([4, 2])})
