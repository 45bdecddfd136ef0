"""Shapes as exporters write them, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import onnx_compile
from helpers import build, cli, save


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')


def numbers(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def assert_agrees(graph, *all_feeds, flags=()):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    reference = onnxruntime.InferenceSession(parse(graph).SerializeToString(), options)
    session = onnx_compile.InferenceSession(build(parse(graph), "model.so", *flags))
    for feeds in all_feeds:
        for ours, theirs in zip(session.run(None, feeds), reference.run(None, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    return session


CROSS = """m (float[b, n, 4] x, float[b, n, 4] memory) => (float[?, ?, ?] y) {
    keys = Transpose<perm = [0, 2, 1]>(memory)
    y = MatMul(x, keys)
}"""


def cross(x, memory):
    return {"x": numbers(*x, 4), "memory": numbers(*memory, 4)}


@pytest.mark.parametrize("flags", [(), ("--dim", "b=2"), ("--specializations", "sizes.json")])
def test_sizes_of_one_name_may_differ(flags):
    Path("sizes.json").write_text('{"specializations": [{"b": "2"}]}')
    feeds = [cross((2, 3), (2, 3)), cross((2, 3), (2, 5)), cross((2, 4), (2, 4)), cross((2, 3), (2, 0))]
    assert_agrees(CROSS, *feeds, flags=flags)


def test_sizes_of_one_name_broadcast_and_are_refused_where_they_cannot():
    session = assert_agrees(CROSS, cross((3, 2), (1, 2)))
    with pytest.raises(onnx_compile.Error, match='"b" is 3 on axis 0 of input "x"'):
        session.run(None, cross((3, 2), (2, 2)))


def test_axes_of_one_input_may_differ():
    assert_agrees("m (float[s, s] x) => (float[?, ?] y) { y = Transpose(x) }", {"x": numbers(2, 5)})


def test_shapes_may_give_one_name_two_sizes():
    assert_agrees(CROSS, cross((2, 3), (2, 5)), flags=("--shapes", "x:2x3x4,memory:2x5x4"))


def test_verify_takes_sizes_of_one_name_that_differ():
    np.savez("in.npz", **cross((2, 3), (2, 5)))
    cli("verify", save(parse(CROSS)), "--inputs", "in.npz")


def test_squeeze_without_axes_follows_every_open_size():
    graph = """m (float[a, 1, b, 3] x) => (float[?, 3] y, int64 rank) <int64[2] rows = {-1, 3}> {
        s = Squeeze(x)
        shape = Shape(s)
        rank = Size(shape)
        p = Softmax<axis = 0>(s)
        y = Reshape(p, rows)
    }"""
    assert_agrees(graph, *({"x": numbers(a, 1, b, 3)} for a in (0, 1, 2) for b in (1, 4)))


def test_squeeze_in_every_layer():
    layers = "".join(
        f"""m{k} = GlobalAveragePool(x{k})
        s{k} = Squeeze(m{k})
        g{k} = Sigmoid(s{k})
        r{k} = Reshape(g{k}, shape)
        x{k + 1} = Mul(x{k}, r{k})\n"""
        for k in range(12)
    )
    graph = f"m (float[n, 3, 2, 2] x0) => (float[n, 3, 2, 2] x12) <int64[4] shape = {{-1, 3, 1, 1}}> {{ {layers} }}"
    session = assert_agrees(graph, {"x0": numbers(1, 3, 2, 2)}, {"x0": numbers(5, 3, 2, 2)})
    assert session.get_outputs()[0].shape == ["n", 3, 2, 2]


def test_squeeze_that_would_change_the_rank_of_an_output_fails_the_run():
    session = assert_agrees("m (float[n, 1, 3] x) => (float[n, 3] y) { y = Squeeze(x) }", {"x": numbers(2, 1, 3)})
    with pytest.raises(onnx_compile.Error, match="Squeeze without axes"):
        session.run(None, {"x": numbers(1, 1, 3)})


def test_ranks_of_carried_values_change_in_the_first_trips():
    graph = """m (float[3] x, int64 trips, bool start) => (float[?] y, float[?] z, int64[?] seen)
        <float zero = {0}, int64[1] flat = {-1}> {
        a, b, seen = Loop(trips, start, zero, zero) <body = g (int64 i, bool go, float[] p, float[] q)
                => (bool more, float[] p2, float[] q2, int64 at) {
            more = Identity(go)
            p2 = Add(p, x)
            q2 = Add(q, p)
            at = Identity(i)
        }>
        y = Reshape(a, flat)
        z = Reshape(b, flat)
    }"""
    feeds = [{"x": numbers(3), "trips": np.array(trips), "start": np.array(True)} for trips in range(5)]
    assert_agrees(graph, *feeds, {**feeds[3], "start": np.array(False)})


def test_sequence_is_split_by_a_list_of_open_length():
    graph = """m (float[2, n] x, int64[k] sizes, int64 at) => (float[2, ?] part, int64 count) {
        parts = SplitToSequence<axis = -1>(x, sizes)
        part = SequenceAt(parts, at)
        count = SequenceLength(parts)
    }"""
    feeds = [{"x": numbers(2, 6), "sizes": np.int64([1, 0, 3, 2]), "at": np.array(at)} for at in (0, 1, 2, -1)]
    session = assert_agrees(graph, *feeds)
    for sizes in ([1, 2], [8, -2]):
        with pytest.raises(onnx_compile.Error):
            session.run(None, {**feeds[0], "sizes": np.int64(sizes)})


def test_items_that_a_loop_collects_serve_as_shapes():
    graph = """m (int64 trips, int64 at) => (float[?, ?] y) <bool yes = {1}, int64[2] base = {1, 2}> {
        none = SequenceEmpty<dtype = 7>()
        shapes = Loop(trips, yes, none) <body = g (int64 i, bool go, seq(int64[]) done)
                => (bool more, seq(int64[]) all) {
            more = Identity(go)
            shape = Add(base, i)
            all = SequenceInsert(done, shape)
        }>
        chosen = SequenceAt(shapes, at)
        y = ConstantOfShape(chosen)
    }"""
    assert_agrees(graph, {"trips": np.array(3), "at": np.array(1)})


def test_items_of_a_carried_sequence_may_outgrow_the_first():
    graph = """m (float[2] x, int64 trips) => (float[?] y) <bool yes = {1}, int64 last = {-1}> {
        first = SequenceConstruct(x)
        items = Loop(trips, yes, first) <body = g (int64 i, bool go, seq(float[]) done)
                => (bool more, seq(float[]) all) {
            more = Identity(go)
            latest = SequenceAt(done, last)
            longer = Concat<axis = 0>(latest, x)
            all = SequenceInsert(done, longer)
        }>
        y = ConcatFromSequence<axis = 0>(items)
    }"""
    assert_agrees(graph, *({"x": numbers(2), "trips": np.array(trips)} for trips in (0, 3)))


def test_concat_skips_empty_parts_of_any_width():
    graph = "m (float[a, b] x, float[c, d] z) => (float[?, ?] y) { y = Concat<axis = 0>(x, z) }"
    pairs = [((0, 0), (2, 3)), ((2, 3), (0, 7)), ((1, 3), (2, 3))]
    session = assert_agrees(graph, *({"x": numbers(*x), "z": numbers(*z)} for x, z in pairs))
    with pytest.raises(onnx_compile.Error, match="differ in shape"):
        session.run(None, {"x": numbers(3, 2), "z": numbers(2, 3)})


@pytest.mark.parametrize(
    "invalid", ["Reshape(x, five)", "Gather(table, far)", "Gather(x, far)", "Add(x, table)", "MatMul(table, x)"]
)
def test_invalid_node_fails_only_in_the_branch_that_runs(invalid):
    graph = f"""m (float[6] x, bool c) => (float[?] y)
        <int64[1] five = {{5}}, int64[1] far = {{9}}, float[2] table = {{1, 2}}> {{
        y = If(c) <then_branch = t () => (float[?] a) {{ a = {invalid} }},
                   else_branch = e () => (float[?] b) {{ b = Neg(x) }}>
    }}"""
    session = onnx_compile.InferenceSession(build(parse(graph)))
    np.testing.assert_array_equal(session.run(None, {"x": numbers(6), "c": np.array(False)})[0], -numbers(6))
    with pytest.raises(onnx_compile.Error, match='"a"'):
        session.run(None, {"x": numbers(6), "c": np.array(True)})


def test_invalid_branch_is_warned_of_and_two_are_an_error():
    graph = """m (float[6] x, bool c) => (float[?] y) <int64[1] five = {5}> {
        y = If(c) <then_branch = t () => (float[?] a) { a = Reshape(x, five) },
                   else_branch = e () => (float[?] b) { b = OTHER }>
    }"""
    assert "a run will fail with the then_branch" in cli(save(parse(graph.replace("OTHER", "Neg(x)")))).stderr
    assert "cannot reshape" in cli(save(parse(graph.replace("OTHER", "Reshape(x, five)"))), status=1).stderr


def test_one_unknown_pad_leaves_the_other_sizes_known():
    graph = """m (float[n, 3, 5] x, int64[1] amount) => (float[?, ?, ?] y)
        <int64[1] one = {1}, int64[4] zeros = {0, 0, 0, 0}, int64[2] pairs = {-1, 2},
         int64[1] last = {-1}, int64[1] before = {-99}, int64[1] first = {0}> {
        list = Concat<axis = 0>(one, amount, zeros)
        rows = Reshape(list, pairs)
        flipped = Slice(rows, last, before, first, last)
        columns = Transpose(flipped)
        flat = Reshape(columns, last)
        pads = Cast<to = 7>(flat)
        y = Pad(x, pads)
    }"""
    session = assert_agrees(graph, {"x": numbers(2, 3, 5), "amount": np.int64([4])})
    assert session.get_outputs()[0].shape[:2] == ["n", 3]


def test_long_chain_of_crops_has_a_short_text():
    layers = "".join(
        f"""n{k} = Shape(x{k})
        e{k} = Sub(n{k}, two)
        c{k} = Slice(x{k}, one, e{k})
        p{k} = Pad(c{k}, pads)
        x{k + 1} = Add(p{k}, x{k})\n"""
        for k in range(60)
    )
    constants = "int64[1] one = {1}, int64[1] two = {2}, int64[2] pads = {2, 1}"
    graph = f"m (float[n] x0) => (float[?] x60) <{constants}> {{ {layers} }}"
    assert_agrees(graph, {"x0": numbers(9)}, {"x0": numbers(40)})
    assert len(cli("model.onnx", "--emit", "ir", "-o", "-").stdout) < 2_000_000


def test_a_skip_connection_must_fit_the_enlarged_image():
    graph = """m (float[1, 2, h, w] x, float[2, 3, 2, 2] k) => (float[?, ?, ?, ?] y) {
        small = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        large = ConvTranspose<strides = [2, 2]>(small, k)
        y = Concat<axis = 1>(x, large)
    }"""
    feeds = [{"x": numbers(1, 2, *sides), "k": numbers(2, 3, 2, 2)} for sides in [(2, 2), (6, 40), (5, 4)]]
    session = assert_agrees(graph, *feeds[:2])
    with pytest.raises(onnx_compile.Error, match="the parts to join differ in shape"):
        session.run(None, feeds[2])
