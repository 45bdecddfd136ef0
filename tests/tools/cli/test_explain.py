"""Remarks, --explain, and the warnings about slow paths."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import synthetic
from helpers import AFFINE, cli, save

WRONG_AXIS = "p = Softmax<axis = 1>(s)"
EXPANDED = "weights are expanded or packed in every run"
GENERIC = "a product or a convolution is left on the generic path"


def model_of(signature, body, **weights):
    """Each node is named after its result, with a slash before."""
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> g {signature} {{ {body} }}')
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(0.5, 1, shape).astype(dtype)


def attention(middle, outputs=""):
    signature = f"(float[2, 64, 32] q, float[2, 32, 64] k, float[2, 64, 32] v) => (float[2, 64, 32] y{outputs})"
    return model_of(signature, f"s = MatMul(q, k) {middle} y = MatMul(p, v)")


def quantized_product(change):
    body = f"d = DequantizeLinear<axis = 1>(w, scales) {change} y = MatMul(x, b)"
    weights = np.random.default_rng(0).integers(-127, 127, (256, 128), dtype=np.int8)
    return model_of("(float[4, 256] x, float gain) => (float[4, 128] y)", body, w=weights, scales=floats(128))


def convolution(weights, attributes="", kind="float", size=32):
    signature = f"({kind}[1, 32, {size}, {size}] x) => ({kind}[1, c, h, w] y)"
    return model_of(signature, f"y = Conv<pads = [1, 1, 1, 1]{attributes}>(x, k)", k=weights)


def product(rows, depth, columns, kind="float"):
    signature = f"({kind}[{rows}, {depth}] a, {kind}[{depth}, {columns}] b) => ({kind}[{rows}, {columns}] y)"
    return model_of(signature, "y = MatMul(a, b)")


def report_of(model, *flags):
    cli(save(model), "--emit", "ir", "--report", "report.json", *flags)
    return json.loads(Path("report.json").read_text())


def remarks_of(model, pass_name, *flags):
    return [remark for remark in report_of(model, *flags)["remarks"] if remark["pass"] == pass_name]


@pytest.mark.parametrize(
    ("middle", "outputs", "reason"),
    [
        (WRONG_AXIS, "", '"/p" runs over axis 1, and not over the last'),
        ("p = Softmax(s)", ", float[2, 64, 64] p", 'reads the probabilities of "/p"'),
        ("p = Softmax(s)", ", float[2, 64, 64] s", 'reads the scores of "/s"'),
        ("t = Tanh(s) p = Softmax(t)", "", '"/t" changes the scores'),
        ("t = Softmax(s) p = Sqrt(t)", "", '"/p" changes the probabilities'),
    ],
)
def test_attention_that_is_missed_says_why_and_warns(middle, outputs, reason):
    report = report_of(attention(middle, outputs))
    (remark,) = [remark for remark in report["remarks"] if remark["pass"] == "raise-attention"]
    assert remark["kind"] == "missed"
    assert {"/s", "/y"} < set(remark["nodes"])
    assert reason in remark["message"]
    (warning,) = report["warnings"]
    assert warning.startswith("attention is left on the generic path")


def test_attention_that_is_found():
    (remark,) = remarks_of(attention("p = Softmax(s)"), "raise-attention")
    assert (remark["kind"], remark["nodes"]) == ("applied", ["/p", "/s", "/y"])


ROWS = "(float[8, 16] x) => (float[8, 16] y)"
SOFTMAX = "e = Exp({}) t = ReduceSum(e, axes) y = Div(e, t)"
NORM = "s = Mul(x, x) m = ReduceMean(s, axes) r = Sqrt(m) y = Div(x, r)"
GELU = "u = Mul(x, c) e = Erf(u) f = Add(e, one) g = Mul(x, f) y = Mul(g, half)"
HALVES = {"one": np.float32(1), "half": np.float32(0.5)}
SCALED = "p = MatMul(x, w) y = Div(p, c)"
LAST = np.int64([1])


@pytest.mark.parametrize(
    ("pass_name", "model", "kind", "words"),
    [
        (
            "raise-softmax",
            model_of(ROWS, "m = ReduceMax(x, axes) z = Sub(x, m) " + SOFTMAX.format("z"), axes=LAST),
            "applied",
            "one softmax",
        ),
        ("raise-softmax", model_of(ROWS, SOFTMAX.format("x"), axes=LAST), "missed", "maximum is not subtracted"),
        ("raise-normalize", model_of(ROWS, NORM, axes=LAST), "applied", "RMS norm"),
        ("raise-normalize", model_of(ROWS, NORM, axes=np.int64([0])), "missed", "last axes"),
        ("raise-gelu", model_of(ROWS, GELU, c=np.float32(0.5**0.5), **HALVES), "applied", "one GELU"),
        ("raise-gelu", model_of(ROWS, GELU, c=np.float32(0.7), **HALVES), "missed", "constants"),
        ("fold-batch-norm", model_of(ROWS, SCALED, w=floats(16, 16), c=floats(16)), "applied", "into the weights"),
        ("fold-batch-norm", model_of(ROWS, SCALED, w=floats(16, 16), c=np.arange(16, dtype="f")), "missed", "finite"),
        ("fuse", model_of(ROWS, "p = MatMul(x, w) y = Relu(p)", w=floats(16, 16)), "applied", "epilogue"),
        ("winograd", convolution(floats(32, 32, 3, 3), size=112), "applied", "Winograd"),
        ("winograd", convolution(floats(32, 32, 3, 3), ", strides = [2, 2]"), "missed", "stride"),
        ("pack-contractions", quantized_product("b = Identity(d)"), "applied", "stay at 8 bits"),
        ("pack-contractions", quantized_product("b = Relu(d)"), "missed", 'every run, because "/b"'),
        ("pack-contractions", product(64, 64, 64, "int32"), "missed", "int32"),
        ("direct-products", product(64, 64, 64, "double"), "applied", "where they lie"),
        ("planar-convs", convolution(floats(3, 32, 3, 3)), "applied", "few output channels"),
        ("planar-convs", convolution(floats(3, 32, 3, 3), size=1), "missed", "too few pixels"),
    ],
)
def test_rules_say_once_what_they_did_and_missed(pass_name, model, kind, words):
    (remark,) = remarks_of(model, pass_name)
    assert remark["kind"] == kind
    assert "/y" in remark["nodes"]
    assert words in remark["message"]


def test_precision_says_which_weights_it_left():
    body = "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)"
    model = model_of("(float[1, 64] x) => (float[1, 8] y)", body, u=floats(64, 64), v=-floats(64, 64), w=floats(64, 8))
    remarks = remarks_of(model, "lower-precision", "--no-outline", "--quantize-weights", "int4", "--keep-fp32", "/b")
    assert [(*remark["nodes"], remark["kind"]) for remark in remarks] == [
        ("/a", "applied"),
        ("/b", "missed"),
        ("/y", "missed"),
    ]
    assert "--keep-fp32" in remarks[1]["message"]


@pytest.mark.parametrize(
    ("model", "flags", "warning"),
    [
        (product(64, 64, 64, "int32"), [], GENERIC),
        (product("n", 64, 64, "double"), ["--disable-pass", "direct-products"], GENERIC),
        (convolution(np.float64(floats(32, 32, 3, 3)), kind="double"), ["--disable-pass", "planar-convs"], GENERIC),
        (attention("p = Softmax(s)"), ["--disable-pass", "raise-attention"], "attention is left"),
        (quantized_product("b = Relu(d)"), [], EXPANDED),
        (quantized_product("b = Add(d, gain)"), [], EXPANDED),
    ],
)
def test_slow_paths_are_never_silent(model, flags, warning):
    (line,) = cli(save(model), "--emit", "ir", "-q", *flags).stderr.splitlines()
    assert line.startswith(f"warning: {warning}")
    assert '"/y"' in line


@pytest.mark.parametrize(
    "model",
    [
        convolution(floats(32, 1, 3, 3), ", group = 32"),
        convolution(floats(32, 32, 3, 3), size=112),
        product(4, 4, 4, "double"),
        product(256, 256, 256),
        product(512, 512, 1),
        quantized_product("b = Identity(d)"),
        synthetic.transformer(3, width=128),
        synthetic.resnet(2),
    ],
)
def test_what_is_normal_gets_no_warning(model):
    assert report_of(model)["warnings"] == []


def test_prefer_size_keeps_weights_at_their_size():
    model = convolution(floats(64, 32, 3, 3), size=112)
    (remark,) = remarks_of(model, "winograd", "--prefer-size")
    assert (remark["kind"], "--prefer-size" in remark["message"]) == ("missed", True)
    cli(save(model), "-o", "fast.so")
    cli(save(model), "-o", "small.so", "--prefer-size")
    assert Path("fast.so").stat().st_size - Path("small.so").stat().st_size > 2 * floats(64, 32, 3, 3).nbytes


def test_remarks_are_bounded():
    body = " ".join(f"e{k} = Exp(x{k}) t{k} = ReduceSum(e{k}, axes) x{k + 1} = Div(e{k}, t{k})" for k in range(130))
    model = model_of("(float[8, 16] x0) => (float[8, 16] x130)", body, axes=LAST)
    remarks = remarks_of(model, "raise-softmax", "--no-outline")
    assert len(remarks) == 101
    assert (remarks[-1]["nodes"], remarks[-1]["message"]) == ([], "and 30 more")


@pytest.mark.parametrize(
    ("arguments", "only_one"),
    [
        ("--explain model.onnx", False),
        ("--explain model.onnx -q", False),
        ("model.onnx --explain", False),
        ("--explain -q model.onnx", False),
        ("model.onnx --config all.json", False),
        ("--explain raise-attention model.onnx", True),
        ("compile model.onnx --explain=raise-attention", True),
    ],
)
def test_explain(arguments, only_one):
    save(attention("t = Relu(s) p = Softmax<axis = 1>(t)"))
    Path("all.json").write_text('{"explain": true}')
    done = cli(*arguments.split(), "--emit", "ir")
    assert 'raise-attention missed "/p", "/s", "/y": is not fused as attention, because' in done.stderr
    assert ("\nfuse " not in done.stderr) == only_one
    assert "missed" not in done.stdout


def test_explain_refuses_an_unknown_pass():
    assert "raise-attention" in cli(save(AFFINE), "--explain", "nonsense", status=2).stderr
    assert not Path("model.so").exists()


def test_the_cache_answers_with_remarks_and_warnings():
    flags = [save(attention(WRONG_AXIS)), "--cache-dir", "cache", "--report", "report.json"]
    first = cli(*flags)
    library, remarks = Path("model.so").read_bytes(), json.loads(Path("report.json").read_text())["remarks"]
    again = cli(*flags, "--explain")
    report = json.loads(Path("report.json").read_text())
    assert (report["cache"], report["remarks"]) == ("up-to-date", remarks)
    assert again.stderr.endswith(first.stderr)
    assert again.stderr == cli("model.onnx", "--explain").stderr
    assert Path("model.so").read_bytes() == library


def test_names_stay_text():
    model = attention(WRONG_AXIS)
    for node in model.graph.node:
        node.name += "\x1b[2J\n{}%v"
    said = cli(save(model), "--emit", "ir", "--explain").stderr
    assert r'"/p\x1b[2J\x0a{}%v" runs over' in said
    assert "\x1b" not in said


def test_verbose_shows_the_change_in_nodes():
    said = cli(save(attention("p = Softmax(s)")), "--emit", "ir", "-v").stderr
    assert re.search(r"^pass raise-attention +[\d.]+ ms +2 nodes \(-1\)$", said, re.MULTILINE)
