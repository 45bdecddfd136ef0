"""Which nodes the plug-in claims, and that the results are ONNX Runtime's."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from provider_helpers import INFO, INTERRUPTED, assert_agrees, dense, floats, model_of, operators

import onnxruntime_ep_onnx_compile as ep
import plugin
from helpers import COMPILER, cli, describe
from plugin import open_session, session_options

PASSES_CAPTURES = plugin.VERSION >= (1, 27)


@pytest.mark.skipif(plugin.VERSION < (1, 32), reason="older releases take a plug-in only by its device")
def test_the_name_alone_selects_it():
    plugin.register()
    options = session_options({"session.disable_cpu_ep_fallback": "1"})
    session = onnxruntime.InferenceSession(dense(), options, providers=[(ep.get_ep_name(), {"device_id": 0})])
    assert session.get_providers()[0] == ep.get_ep_names()[0] == "OnnxCompileExecutionProvider"
    for rows in 3, 0, 50:
        assert_agrees(session, dense(), x=floats(rows, 16))


def test_an_unsupported_operator_in_the_middle_gives_two_clusters(capfd):
    session = open_session(INTERRUPTED)
    assert operators(session) == ([["MatMul", "Relu"], ["MatMul", "Sub"]], ["SampleOp"])
    assert 'keeps node "b" (SampleOp): the operator is not supported' in capfd.readouterr().err
    assert_agrees(session, INTERRUPTED, x=floats(5, 16))


def test_branches_beside_the_unsupported_operators_add_no_clusters():
    model = model_of("""parallel (float[4] x) => (float[4] y) {
        a = Exp(x)  b = Sin(x)  side = Cos(x)
        c = com.microsoft.SampleOp(a)  d = com.microsoft.SampleOp(b)
        e = Mul(c, d)  y = Add(e, side)
    }""")
    session = open_session(model)
    assert operators(session) == ([["Cos", "Exp", "Sin"], ["Add", "Mul"]], ["SampleOp", "SampleOp"])
    assert_agrees(session, model, x=floats(4))


def test_work_on_weights_and_shapes_joins_the_cluster_that_reads_it():
    model = model_of(
        """late (float[n, 4, 4] x) => (float[n, 4, 4] y) <float scale = {0.1}, int64[2] flat = {-1, 16}> {
            w = DequantizeLinear(stored, scale)
            shape = Shape(x)
            e = Exp(x)  a = Sin(e)
            b = com.microsoft.SampleOp(a)
            rows = Reshape(b, flat)
            p = MatMul(rows, w)
            y = Reshape(p, shape)
        }""",
        stored=np.int8(40 * floats(16, 16)),
    )
    plain = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(model, session_options(graph_optimization_level=plain))
    assert operators(session)[0] == [["Exp", "Sin"], ["DequantizeLinear", "MatMul", "Reshape", "Reshape", "Shape"]]
    x = floats(3, 4, 4)
    expected = np.sin(np.exp(x)).reshape(3, 16) @ (np.int8(40 * floats(16, 16)) * np.float32(0.1))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected.reshape(x.shape), atol=1e-4)


def test_a_small_cluster_goes_back_unless_it_is_the_whole_model(capfd):
    model = model_of("small (float[4] x) => (float[4] y) { a = com.microsoft.SampleOp(x) y = Relu(a) }")
    assert operators(open_session(model, session_options(log_severity_level=INFO))) == ([], ["Relu", "SampleOp"])
    assert "(Relu): its cluster is too small to pay" in capfd.readouterr().err
    assert operators(open_session(model, min_cluster_size=1)) == ([["Relu"]], ["SampleOp"])
    assert operators(open_session(model_of("lone (float[4] x) => (float[4] y) { y = Relu(x) }"))) == ([["Relu"]], [])


def test_only_the_nodes_that_the_importer_refuses_go_back(capfd):
    model = model_of("""refused (string[n] x) => (int64[n] y) <string[1] unknown = {"?"}> {
        a = StringConcat(x, unknown)
        list = SequenceConstruct(a, x)
        first = Constant<value_int = 0>()
        b = SequenceAt(list, first)
        c = StringConcat(b, x)
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["a?a", "é?é"], values_int64s = [1, 2]>(c)
    }""")
    session = open_session(model, min_cluster_size=1)
    assert operators(session) == (
        [["StringConcat"], ["LabelEncoder", "StringConcat"]],
        ["SequenceAt", "SequenceConstruct"],
    )
    assert 'keeps node "list" (SequenceConstruct)' in capfd.readouterr().err
    assert session.run(None, {"x": np.array(["é", "", "a"], object)})[0].tolist() == [2, -1, 1]


def test_a_cluster_that_fails_to_compile_goes_back_and_is_tried_again(capfd, monkeypatch):
    """The files of the larger cluster pass a limit, as on a full disk."""
    model = model_of(
        """uneven (float[n, 512] x) => (float[n, 512] y) {
            e = Exp(x)  a = Sin(e)
            b = com.microsoft.SampleOp(a)
            y = MatMul(b, w)
        }""",
        w=floats(512, 512),
    )
    Path("limited").write_text(f'#!/bin/sh\nulimit -f 1500\nexec "{COMPILER}" "$@"\n')
    os.chmod("limited", 0o755)
    with monkeypatch.context() as patch:
        patch.setenv("ONNX_COMPILE", "./limited")
        session = open_session(model)
    assert operators(session) == ([["Exp", "Sin"]], ["MatMul", "SampleOp"])
    assert "(MatMul) on, which fails to compile: " in capfd.readouterr().err
    assert_agrees(session, model, x=floats(2, 512))
    assert operators(open_session(model))[1] == ["SampleOp"]


def test_sequences_stay_inside_a_cluster_or_with_the_host():
    model = model_of("""lists (float[4] x) => (float[8] y, seq(float[4]) z) {
        a = Exp(x)  b = Sin(a)
        inner = SequenceConstruct(a, b)
        y = ConcatFromSequence<axis = 0>(inner)
        z = SequenceConstruct(x, b)
    }""")
    session = open_session(model)
    assert operators(session) == ([["ConcatFromSequence", "Exp", "SequenceConstruct", "Sin"]], ["SequenceConstruct"])
    y, z = session.run(None, {"x": floats(4)})
    np.testing.assert_allclose(y, np.concatenate([np.exp(floats(4)), z[1]]), rtol=1e-6)
    np.testing.assert_allclose(z, [floats(4), np.sin(np.exp(floats(4)))], atol=1e-6)


def test_an_input_of_unknown_rank_is_compiled_for_when_it_comes():
    model = model_of(
        """rankless (float[] x, int32 axis) => (float[] y) {
            a = com.microsoft.ExpandDims(x, axis)
            p = MatMul(a, w)
            y = Tanh(p)
        }""",
        w=floats(16, 16),
    )
    session = open_session(model)
    assert operators(session) == ([["MatMul", "Tanh"]], ["ExpandDims"])
    for shape in (16,), (3, 16), (5, 16):
        assert_agrees(session, model, x=floats(*shape), axis=np.array(0, np.int32))


def test_the_guess_that_the_host_keeps_a_shape_is_checked_in_each_run():
    """The host infers nothing of the result of MaxpoolWithMask but its rank and its first two sizes."""
    model = model_of("""guessed (float[1, 1, n] x, int32[1, 1, n] mask) => (float[] y) {
        a = com.microsoft.MaxpoolWithMask<kernel_shape = [2], strides = [2]>(x, mask)
        b = Mul(a, x)
        y = Tanh(b)
    }""")
    session = open_session(model, cache_dir="cache")
    assert operators(session) == ([["Mul", "Tanh"]], ["MaxpoolWithMask"])
    (library,) = Path("cache").glob("libraries/*/*.so")
    assert [value["shape"] for value in describe(library)["inputs"]] == [[1, 1, "n"]] * 2
    assert_agrees(session, model, x=floats(1, 1, 2), mask=np.ones((1, 1, 2), np.int32))
    assert len(list(library.parent.glob("variant_*.so"))) == 1


def test_a_stale_size_of_an_inner_value_does_no_harm():
    model = model_of(
        """stale (float[n, 16] x) => (float[n, 16] y) <float[1, 16] a> {
            a = com.microsoft.SampleOp(x)
            y = MatMul(a, w)
        }""",
        w=floats(16, 16),
    )
    session = open_session(model, session_options(log_severity_level=3))
    assert operators(session) == ([["MatMul"]], ["SampleOp"])
    for rows in 1, 4:
        assert_agrees(session, model, x=floats(rows, 16))


def test_an_initializer_that_is_an_input_can_be_overridden():
    graph = "default (float[n, 16] x, float[16, 16] w) => (float[n, 16] y) { y = MatMul(x, w) }"
    model = model_of(graph, w=floats(16, 16))
    session = open_session(model)
    assert operators(session) == ([["MatMul"]], [])
    assert_agrees(session, model, x=floats(2, 16))
    assert_agrees(session, model, x=floats(2, 16), w=floats(16, 16, seed=1))


def looping(step):
    """Only the inner graphs read `w` and `shift`."""
    return model_of(
        f"""looping (float[2, 16] x, float[16] shift, int64 trips) => (float[2, 16] y) {{
            y = Loop<body = body (int64 trip, bool going, float[2, 16] h) => (bool still, float[2, 16] next) {{
                still = Identity(going)
                next = If(going) <
                    then_branch = yes () => (float[2, 16] t) {{
                        s = {step}(h)  p = MatMul(s, w)  m = Mul(p, shift)  t = Tanh(m)
                    }},
                    else_branch = no () => (float[2, 16] e) {{ e = Neg(h) }}>
            }}>(trips, on, x)
        }}""",
        w=floats(16, 16),
        on=np.array(True),
    )


def test_control_flow_is_claimed_whole_with_what_it_captures():
    session = open_session(looping("Abs"))
    whole, inside = ([["Loop"]], False), ([["Abs", "MatMul", "Mul", "Tanh"]], True)
    clusters, kept = operators(session)
    assert (clusters, "Loop" in kept) == (whole if PASSES_CAPTURES else inside)
    assert_agrees(session, looping("Abs"), x=floats(2, 16), shift=floats(16), trips=np.array(3))


def test_clusters_are_found_inside_control_flow_that_the_host_keeps():
    model = looping("com.microsoft.SampleOp")
    session = open_session(model)
    assert operators(session)[0] == [["MatMul", "Mul", "Tanh"]]
    assert_agrees(session, model, x=floats(2, 16), shift=floats(16), trips=np.array(3))


@pytest.mark.parametrize("from_file", [True, False])
def test_functions_are_claimed_once_the_host_has_inlined_them(from_file, capfd):
    model = model_of(
        "calling (float[n, 16] x) => (float[n, 16] y) { a = local.Layer(x, v) y = local.Layer(a, w) }",
        '<domain: "local", opset_import: ["" : 21]> Layer (x, w) => (y) { p = MatMul(x, w) y = Tanh(p) }',
        v=floats(16, 16),
        w=floats(16, 16, seed=1),
    )
    Path("model.onnx").write_bytes(model)
    session = open_session("model.onnx" if from_file else model)
    assert operators(session) == ([["MatMul", "MatMul", "Tanh", "Tanh"]], [])
    assert not from_file or capfd.readouterr().err == ""
    assert_agrees(session, model, x=floats(2, 16))


def test_seeded_random_numbers_stay_those_of_the_host():
    model = model_of("""noisy (float[4] x) => (float[4] y) {
        noise = RandomNormalLike<seed = 1.0>(x)  a = Add(x, noise)  y = Relu(a)
    }""")
    session = open_session(model)
    assert operators(session) == ([["Add", "Relu"]], ["RandomNormalLike"])
    assert_agrees(session, model, x=floats(4))


@pytest.mark.parametrize("flat_result_is_read", [False, True])
def test_products_that_the_host_has_flattened_are_merged_again(flat_result_is_read):
    """The host makes a Gemm of the first product. One that the model itself flattens, and reads so, must stay."""
    first = (
        "flat = Reshape(x, sizes)  q = Gemm(flat, v, b)" if flat_result_is_read else "p = MatMul(x, v)  q = Add(p, b)"
    )
    model = model_of(
        f"""projections (float[1, 8, 32] x) => (float[] y) <int64[2] sizes = {{8, 32}}> {{
            {first}
            k = MatMul(x, w)
            y = Mul(q, k)
        }}""",
        v=floats(32, 32),
        w=floats(32, 32, seed=1),
        b=floats(32),
    )
    session = open_session(model, cache_dir="cache")
    assert "Gemm" in operators(session)[0][0]
    assert_agrees(session, model, x=floats(1, 8, 32))
    (library,) = Path("cache").glob("libraries/*/*.so")
    profile = json.loads(cli("bench", library, "--profile", "--json", "--runs", 1).stdout)
    assert [launch["kind"] for launch in profile["profile"]] == ["matmul"] * (2 if flat_result_is_read else 1)
