"""`rewind_state` either brings back the state of an earlier run, or is refused."""

import numpy as np
import onnx.parser
import pytest

import onnx_compile
from helpers import build

HEADER = """<ir_version: 11, opset_import: ["" : 24, "local" : 1]>
step (float[2, n, 4] x, bool go_on, int64[n, 1] at, {element}[2, length, 4] past {more_in})
    => ({element}[2, ?, 4] present {more_out})
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] back = {{-1}}, int64[1] window = {{-6}},
 int64[1] end = {{1000}}, int64 first = {{0}}, int64 second = {{1}}, float half = {{0.5}}, float three = {{3}},
 int8 middle = {{5}}, int64[4] heads = {{0, 0, 2, 2}}, int64[3] joined = {{0, 0, 4}}, int64[1, 2] corner = {{0, 0}}>
{{ {body} }}
<domain: "local", opset_import: ["" : 24]> Append (old, new) => (all) {{ all = Concat<axis = 1>(old, new) }}
"""
APPEND = "present = Concat<axis = 1>(past, x)"


def branches(then, otherwise):
    return f"""present = If(go_on) <then_branch = yes () => (float[2, ?, 4] a) {{ {then} }},
                                    else_branch = no () => (float[2, ?, 4] b) {{ {otherwise} }}>"""


def stacked(order):
    halves = "k = Gather(past, first) v = Gather(past, second) xk = Gather(x, first) xv = Gather(x, second)"
    grown = (
        "k2 = Concat<axis = 0>(k, xk) v2 = Concat<axis = 0>(v, xv) k3 = Unsqueeze(k2, zero) v3 = Unsqueeze(v2, zero)"
    )
    return f"{halves} {grown} present = Concat<axis = 0>({order})"


def requantized(scale):
    return f"""old = DequantizeLinear(past, half, middle) all = Concat<axis = 1>(old, x)
               present = QuantizeLinear(all, {scale}, middle)"""


STAYING = {
    "append": APPEND,
    "call": "present = local.Append(past, x)",
    "transposed": """p = Transpose<perm = [0, 2, 1]>(past) q = Transpose<perm = [0, 2, 1]>(x)
                     r = Concat<axis = 2>(p, q) present = Transpose<perm = [0, 2, 1]>(r)""",
    "by heads": """p = Reshape(past, heads) q = Reshape(x, heads)
                   r = Concat<axis = 1>(p, q) present = Reshape(r, joined)""",
    "float16": "p = Cast<to = 10>(past) q = Cast<to = 10>(x) r = Concat<axis = 1>(p, q) present = Cast<to = 1>(r)",
    "stacked": stacked("k3, v3"),
    "split": """k, v = Split<axis = 2, num_outputs = 2>(past) xk, xv = Split<axis = 2, num_outputs = 2>(x)
                k2 = Concat<axis = 1>(k, xk) v2 = Concat<axis = 1>(v, xv) present = Concat<axis = 2>(k2, v2)""",
    "first step apart": branches("a = Concat<axis = 1>(past, x)", "b = Neg(x)"),
    "requantized": requantized("half"),
}
MOVING = {
    "prepended": "present = Concat<axis = 1>(x, past)",
    "window": "all = Concat<axis = 1>(past, x) present = Slice(all, window, end, one)",
    "rescaled": "old = Mul(past, half) present = Concat<axis = 1>(old, x)",
    "rescaled after": "all = Concat<axis = 1>(past, x) present = Mul(all, three)",
    "reversed": "old = Slice(past, back, window, two, back) present = Concat<axis = 1>(old, x)",
    "swapped": stacked("v3, k3"),
    "prepended in a call": "present = local.Append(x, past)",
    "prepended in a branch": branches("a = Concat<axis = 1>(past, x)", "b = Concat<axis = 1>(x, past)"),
    "overwritten": """all = Concat<axis = 1>(past, x) row = ReduceMax<keepdims = 0>(x, one) top = Slice(row, zero, one)
                      present = ScatterND(all, corner, top)""",
    "requantized otherwise": requantized("three"),
}
# A second state, of fixed size, beside one that grows.
ROWS = "rows = Gather(x, first)"
FIXED = {
    "untouched": ("next = Identity(fixed)", True),
    "addressed": (f"{ROWS} next = ScatterND(fixed, at, rows)", True),
    "recurrent": ("top = ReduceMax<keepdims = 0>(x) next = Add(fixed, top)", False),
    "ring": (f"{ROWS} slots = Mod(at, two) next = ScatterND(fixed, slots, rows)", False),
    "one slot": (
        f"{ROWS} top = Slice(rows, zero, one) slot = Unsqueeze(one, one) next = ScatterND(fixed, slot, top)",
        False,
    ),
    "added to": (f"{ROWS} old = GatherND(fixed, at) sum = Add(old, rows) next = ScatterND(fixed, at, sum)", False),
}


def session_of(body, with_fixed=False):
    more_in, more_out = (", float[16, 4] fixed", ", float[16, 4] next") if with_fixed else ("", "")
    element = "int8" if "Quantize" in body else "float"
    model = onnx.parser.parse_model(HEADER.format(body=body, element=element, more_in=more_in, more_out=more_out))
    flags = ["--state", "fixed=next"] if with_fixed else []
    return onnx_compile.InferenceSession(build(model, "model.so", "--retain-state", *flags))


def run(session, start, count):
    x = np.random.default_rng(start).integers(-20, 20, (2, count, 4)).astype(np.float32)
    session.run(None, {"x": x, "go_on": np.array(start > 0), "at": np.arange(start, start + count)[:, None]})
    return session.get_state()


def assert_refused(session, name):
    before = session.get_state()
    with pytest.raises(onnx_compile.InvalidArgument, match=f'"{name}".*cannot be rewound'):
        session.rewind_state(3)
    np.testing.assert_equal(session.get_state(), before)
    session.rewind_state(0)
    assert session.get_state_length() == 0


@pytest.mark.parametrize("kind", STAYING)
def test_old_positions_that_stay_are_brought_back(kind):
    session = session_of(STAYING[kind])
    earlier, later = run(session, 0, 3), run(session, 3, 2)
    session.rewind_state(3)
    np.testing.assert_equal(session.get_state(), earlier)
    np.testing.assert_equal(run(session, 3, 2), later)


@pytest.mark.parametrize("kind", MOVING)
def test_old_positions_that_move_or_change_are_refused(kind):
    session = session_of(MOVING[kind])
    earlier, later = run(session, 0, 3), run(session, 3, 4 if kind == "window" else 2)
    if kind != "prepended in a branch":
        assert not np.array_equal(later["past"][:, :3], earlier["past"])
    assert_refused(session, "past")


@pytest.mark.parametrize("kind", FIXED)
def test_a_fixed_state_must_outlast_the_rewinding(kind):
    body, outlasts = FIXED[kind]
    session = session_of(f"{APPEND} {body}", with_fixed=True)
    run(session, 0, 3)
    later = run(session, 3, 2)
    if not outlasts:
        assert_refused(session, "fixed")
        return
    session.rewind_state(3)
    np.testing.assert_equal(run(session, 3, 2), later)
