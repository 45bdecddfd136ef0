"""What ONNX Runtime cannot judge of the operators in published_operator_cases.py: modes that it lacks on a CPU, the
forms that keep them quick, maps as inputs, and bad input."""

import math
import platform
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_compile
from helpers import build, cli, save
from operator_cases import MICROSOFT, ML, Case, fed, floats, x
from published_operator_cases import octets, texts, two_leaves, uniform


def run(case):
    session = onnx_compile.InferenceSession(build(case.model))
    return session.run(None, case.feeds[0])


def silu(values):
    return values / (1 + np.exp(-values))


def tanh_gelu(values):
    return values * (1 + np.tanh(math.sqrt(2 / math.pi) * (values + 0.044715 * values**3))) / 2


@pytest.mark.parametrize(("channels_last", "skip_shape"), [(1, None), (0, None), (1, (2, 6)), (0, (2, 6, 3, 5))])
def test_group_norm(channels_last, skip_shape):
    image, gain, shift, bias = uniform(2, 6, 3, 5), uniform(6), uniform(6), uniform(6)
    layout = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    inputs, total = [fed(image.transpose(layout)), gain, shift], image
    if skip_shape:
        skip = uniform(*skip_shape)
        inputs += [fed(skip), bias]
        total = image + skip.reshape(skip_shape + (1,) * (4 - skip.ndim)) + bias[:, None, None]
    groups = total.reshape(2, 3, -1)
    normalized = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.01)
    y = normalized.reshape(image.shape) * gain[:, None, None] + shift[:, None, None]
    expected = [silu(y) if channels_last else y, total][: 2 if skip_shape else 1]
    settings = {"groups": 3, "epsilon": 0.01, "activation": channels_last, "channels_last": channels_last}
    case = Case(
        "SkipGroupNorm" if skip_shape else "GroupNorm", *inputs, domain=MICROSOFT, outputs=len(expected), **settings
    )
    for actual, wanted in zip(run(case), expected, strict=True):
        np.testing.assert_allclose(actual, wanted.transpose(layout), atol=1e-5, strict=True)


def test_bias_fusions():
    rows, bias, residual = uniform(2, 3, 8), uniform(8), uniform(2, 3, 8)
    (total,) = run(Case("BiasAdd", fed(rows), bias, fed(residual), domain=MICROSOFT))
    np.testing.assert_allclose(total, rows + bias + residual, atol=1e-6)
    left, right = np.split(rows + bias, 2, axis=2)
    (gated,) = run(Case("BiasSplitGelu", fed(rows), bias, domain=MICROSOFT))
    np.testing.assert_allclose(gated, left * right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "activate"),
    [
        ({"activation_type": "silu"}, lambda gate, linear: silu(gate) * linear),
        ({"activation_type": "relu2"}, lambda gate, linear: np.maximum(gate, 0) ** 2 * linear),
        ({"activation_type": "geglu", "swiglu_fusion": 2}, lambda gate, linear: tanh_gelu(gate) * linear),
        (
            {"activation_type": "swiglu", "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda gate, linear: np.minimum(silu(gate), 0.5) * np.clip(linear, -0.5, 0.5),
        ),
    ],
)
def test_gated_experts(settings, activate):
    rows, logits = uniform(9, 16), uniform(9, 4)
    stored = [(octets(4, n, k), uniform(4, n) / 200) for n, k in [(21, 16), (16, 21), (21, 16)]]
    gate, down, linear = ((values - np.float32(128)) * scales[..., None] for values, scales in stored)
    hidden = activate(np.einsum("enk,tk->ten", gate, rows), np.einsum("enk,tk->ten", linear, rows))
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    shares *= logits >= np.sort(logits)[:, -2:-1]
    if "swiglu_fusion" in settings:
        stored = [[np.concatenate(parts, 1) for parts in zip(stored[0], stored[2], strict=True)], stored[1]]
    layers = [part for layer in stored for part in (*layer, None)]
    (y,) = run(Case("QMoE", fed(rows), fed(logits), *layers, domain=MICROSOFT, k=2, expert_weight_bits=8, **settings))
    np.testing.assert_allclose(y, np.einsum("te,ehn,ten->th", shares, down, hidden), atol=1e-5)


def test_an_expert_that_nobody_picks_is_not_computed():
    up, down = uniform(3, 8, 8), uniform(3, 8, 8)
    up[1] = down[1] = np.nan
    rows = uniform(5, 8)
    (y,) = run(Case("MoE", fed(rows), fed(floats(*[[0, 0, 99]] * 5)), up, None, down, domain=MICROSOFT))
    np.testing.assert_allclose(y, np.maximum(rows @ up[2].T, 0) @ down[2].T, atol=1e-5)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1).astype(np.float32)


def test_zero_points_go_with_their_groups():
    rows, values, scales, zero_points = uniform(3, 64), octets(20, 4, 8), uniform(20, 4), octets(20, 2)
    groups = np.arange(64, dtype=np.int32) * 7 % 4
    (y,) = run(
        Case("MatMulNBits", fed(rows), values, scales, zero_points, groups, domain=MICROSOFT, K=64, N=20, block_size=16)
    )
    np.testing.assert_allclose(
        y, rows @ ((nibbles(values) - nibbles(zero_points)[:, groups]) * scales[:, groups]).T, atol=1e-4
    )


def test_bnb4_without_transposing_takes_the_same_matrix():
    stored, settings = (
        (octets(96), uniform(12)),
        {"domain": MICROSOFT, "K": 32, "N": 6, "block_size": 16, "quant_type": 1},
    )
    (transposed,) = run(Case("MatMulBnb4", fed(np.eye(32, dtype=np.float32)), *stored, **settings))
    (matrix,) = run(Case("MatMulBnb4", fed(np.eye(6, dtype=np.float32)), *stored, transB=0, **settings))
    np.testing.assert_array_equal(matrix, transposed.T)


SQUARE = {"K": 256, "N": 256, "block_size": 32}
NARROW = {
    "MatMulBnb4": ([octets(256 * 128), uniform(256 * 8)], {**SQUARE, "quant_type": 1}),
    "MatMulNBits": ([octets(256, 8, 16), uniform(256, 8), None, np.arange(256, dtype=np.int32) % 8], SQUARE),
    "QMoE": ([x("n", 4), *[octets(4, 256, 128), uniform(4, 256), None] * 2], {}),
}


@pytest.mark.parametrize("op", NARROW)
def test_narrow_weights_are_packed_at_compile_time_and_read_in_place(op):
    inputs, settings = NARROW[op]
    cli(save(Case(op, x("n", 256), *inputs, domain=MICROSOFT, **settings).model), "--emit", "ir", "-o", "model.ir")
    (main,) = re.findall(r"^func @main\(.*?^}", Path("model.ir").read_text(), re.MULTILINE | re.DOTALL)
    weights = re.findall(r"weight (%\w+): u32", main)
    products = re.findall(r"packed_matmul\(%\w+, (%\w+).* format=\[\d+, 4,", main)
    assert len(products) == len(weights) == (2 if op == "QMoE" else 1)
    assert not re.search(r": (f32|u32)\[[^\]]*256, 256\]", main)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names a CPU")
def test_codebooks_need_no_permutation_instruction():
    inputs, settings = NARROW["MatMulBnb4"]
    case = Case("MatMulBnb4", x("n", 256), *inputs, domain=MICROSOFT, **settings)
    sessions = [
        onnx_compile.InferenceSession(build(case.model, f"{cpu}.so", "--mcpu", cpu)) for cpu in ("native", "x86-64-v2")
    ]
    for rows in (uniform(1, 256), uniform(9, 256)):
        np.testing.assert_allclose(*(session.run(None, {"in0": rows})[0] for session in sessions), atol=1e-4)


def test_a_product_with_gathered_matrices_checks_their_indices():
    stack = uniform(3, 4, 5)
    model = f"""grouped (float[n, 2, 4] x, int32[n] which) => (float[n, 2, 5] y)
        <float[3, 4, 5] stack = {{{", ".join(map(str, stack.flat))}}}>
        {{ matrices = Gather(stack, which) y = MatMul(x, matrices) }}"""
    session, rows = onnx_compile.InferenceSession(build(model)), uniform(3, 2, 4)
    (y,) = session.run(None, {"x": rows, "which": np.int32([2, -3, 1])})
    np.testing.assert_allclose(y, rows @ stack[[2, 0, 1]], atol=1e-5)
    with pytest.raises(onnx_compile.Error, match="out of range"):
        session.run(None, {"x": rows, "which": np.int32([2, 3, 1])})


@pytest.mark.parametrize(("kind", "limit"), [("int8", 0.03), ("int5", 0.1)])
def test_experts_in_floats_can_be_quantized(kind, limit):
    layers = uniform(4, 64, 64), None, uniform(4, 64, 64)
    case = Case("MoE", x("h", 64), x("h", 4), *layers, domain=MICROSOFT, k=2)
    (exact,) = run(case)
    session = onnx_compile.InferenceSession(build(case.model, "narrow.so", "--quantize-weights", kind))
    error = abs(session.run(None, case.feeds[0])[0] - exact).max() / abs(exact).max()
    assert 1e-4 < error < limit


@pytest.mark.parametrize(("base", "expected"), [(0.0, ["yes", "yes"]), (-0.5, ["no", "yes"])])
def test_the_label_of_positive_margins_is_the_more_probable_class(base, expected):
    labels, probabilities = run(two_leaves(0, [0.125, 0.875], base_values=[base], post_transform="LOGISTIC"))
    margins = floats([-0.125, 0.125], [-0.875, 0.875]) + floats(-base, base)
    np.testing.assert_allclose(probabilities, 1 / (1 + np.exp(-margins)), rtol=1e-6)
    assert labels.tolist() == expected


def dict_vectorizer(key_type, value_type, vocabulary):
    listed = {"string_vocabulary" if key_type == TensorProto.STRING else "int64_vocabulary": vocabulary}
    given = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(value_type, []))
    graph = helper.make_graph(
        [helper.make_node("DictVectorizer", ["x"], ["y"], domain=ML, **listed)],
        "features",
        [helper.make_value_info("x", given)],
        [helper.make_tensor_value_info("y", value_type, None)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(ML, 1)])


@pytest.mark.parametrize(
    ("key_type", "value_type", "vocabulary", "given", "expected"),
    [
        (TensorProto.STRING, TensorProto.FLOAT, ["é", "b", "c", "b"], {"b": 2.5, "z": 1, "é": -1}, [-1, 2.5, 0, 2.5]),
        (TensorProto.STRING, TensorProto.INT64, ["a", "b"], {}, [0, 0]),
        (TensorProto.INT64, TensorProto.STRING, [7, -3, 0], {-3: "minus", 5: "five"}, ["", "minus", ""]),
    ],
)
def test_dict_vectorizer_takes_a_dict(key_type, value_type, vocabulary, given, expected):
    session = onnx_compile.InferenceSession(build(dict_vectorizer(key_type, value_type, vocabulary)))
    (y,) = session.run(None, {"x": given})
    assert (y.tolist(), y.dtype) == ([expected], helper.tensor_dtype_to_np_dtype(value_type))
    with pytest.raises(onnx_compile.InvalidArgument, match="takes a dict"):
        session.run(None, {"x": [1]})


def test_the_command_line_takes_a_map_in_either_format():
    library = build(dict_vectorizer(TensorProto.STRING, TensorProto.FLOAT, ["a", "b", "c"]))
    assert onnx_compile.InferenceSession(library).get_inputs()[0].type == "map(string,tensor(float))"
    Path("x.pb").write_bytes(numpy_helper.from_dict({"c": np.array(3, "f"), "a": np.array(1, "f")}).SerializeToString())
    np.savez("x.npz", **{"x/0": np.array(["c", "a"]), "x/1": floats(3, 1)})
    for source in [("--input", "x=x.pb"), ("--inputs", "x.npz")]:
        cli("run", library, *source, "--outputs", "y.npz")
        assert np.load("y.npz")["y"].tolist() == [[1, 0, 3]]
    cli("verify", "model.onnx", "--input", "x=x.pb")
    np.savez("x.npz", **{"x/0": np.array(["c", "a"]), "x/1": floats(3)})
    assert "vectors of one length" in cli("run", library, "--inputs", "x.npz", "--outputs", "y.npz", status=1).stderr


@pytest.mark.parametrize(
    ("to", "strings", "cause"),
    [
        (TensorProto.FLOAT, ["", "abc", ".", "-", "0x1F"], "does not start with a decimal number"),
        (TensorProto.INT64, ["", ".5", "inf", str(2**63), "9" * 20, "1" * 30], "does not start with an integer"),
    ],
)
def test_a_string_that_is_no_number_fails_the_run(to, strings, cause):
    session = onnx_compile.InferenceSession(build(Case("Cast", texts("1"), to=to).model))
    for text in strings:
        with pytest.raises(onnx_compile.Error, match=cause):
            session.run(None, {"in0": [text]})


def tokenizer(**settings):
    return Case("Tokenizer", texts("a"), domain=MICROSOFT, mark=0, mincharnum=1, pad_value="#", **settings).model


def test_text_that_is_not_utf8_fails_the_run():
    session = onnx_compile.InferenceSession(build(tokenizer(tokenexp=r"\w+")))
    for text in [b"caf\xe9", b"\x80", b"\xe6\x97 x"]:
        with pytest.raises(onnx_compile.Error, match="not valid UTF-8"):
            session.run(None, {"in0": [text]})


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", "ends within a group"),
        ("a)", "not open"),
        ("a**", "nothing before it"),
        ("(?u)a", "only the flags"),
        (r"(a)\1", "back-references"),
        (r"\pL+", "not supported"),
        ("(?i)é", "only for ASCII"),
        ("(" * 500, "nested"),
        ("((a{999}){999}){999}", "too long"),
        ("[ab]*a[ab]{20}", "states"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_regular_expression_is_named(pattern, cause):
    onnx.save(tokenizer(tokenexp=pattern), "model.onnx")
    message = cli("model.onnx", "-o", "model.so", status=1).stderr
    assert "the regular expression" in message
    assert cause in message
