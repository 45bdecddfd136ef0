"""An error inside a function names the calls that lead to it."""

import numpy as np
import onnx.parser
import pytest

import onnx_compile
from helpers import build, cli, save

each_target = pytest.mark.parametrize("target", ["cpu", "opencl"])


def work(count, prefix=""):
    """From `v0` to `v{count}`."""
    operators = ["Sin", "Softmax", "Tanh", "Exp", "Neg", "Cos", "Abs"]
    return " ".join(f"{prefix}v{k + 1} = {operators[k % 7]}({prefix}v{k})" for k in range(count))


def nested(size, inputs="float[n, 64] x, int64[n] i0, int64[n] i1, int64[n] i2, int64[n] i3"):
    """Each of the four indices reaches the Gather by another chain of calls."""
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        nested ({inputs}) => (float[n, 64] y) {{
            [early] h = local.Pair(x, i0, i1)
            [late] y = local.Pair(h, i2, i3)
        }}
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Pair (x, i, j) => (y) {{
            [left] h = local.Pick(x, i)
            [right] y = local.Pick(h, j)
        }}
        <domain: "local", opset_import: ["" : 21]>
        Pick (x, i) => (y) {{
            [lookup] v0 = Gather(x, i)
            {work(size)}
            y = Identity(v{size})
        }}""")


def failure(session, feeds):
    with pytest.raises(onnx_compile.Error) as error:
        session.run(None, feeds)
    return str(error.value)


def feeds_with_bad_index(bad):
    return {"x": np.ones((512, 64), np.float32)} | {f"i{k}": np.full(512, 512 * (k == bad)) for k in range(4)}


@each_target
def test_a_run_names_the_calls_of_shared_functions(target):
    session = onnx_compile.InferenceSession(build(nested(20), "model.so", "--target", target))
    for bad, (outer, inner) in enumerate([("early", "left"), ("early", "right"), ("late", "left"), ("late", "right")]):
        message = failure(session, feeds_with_bad_index(bad))
        assert message.startswith(f'node "{outer}": node "{inner}": node')
        assert '"lookup"' in message


@pytest.mark.parametrize("size", [1, 9], ids=["by the importer", "by the pass"])
def test_a_run_names_the_calls_that_were_inlined(size):
    session = onnx_compile.InferenceSession(build(nested(size)))
    message = failure(session, feeds_with_bad_index(2))
    assert all(f'"{name}"' in message for name in ("late", "left", "lookup"))


def test_the_compiler_names_the_calls():
    model = nested(20, "float[n, 64] x, int64[n] i0, int64[n] i1, float[n] i2, int64[n] i3")
    assert 'node "late" (Pair): node "left" (Pick): node "lookup" (Gather)' in cli(save(model), status=1).stderr


def test_a_check_of_shapes_names_the_call():
    model = nested(20, "float[n, 64] x, float[n, 64] i0, float[n, 64] i1, float[m, 64] i2, float[n, 64] i3")
    model.functions[1].node[0].op_type = "Add"
    feeds = {name: np.ones((3 if name == "i2" else 2, 64), np.float32) for name in ("x", "i0", "i1", "i2", "i3")}
    message = failure(onnx_compile.InferenceSession(build(model)), feeds)
    assert message.startswith('node "late": node "left": node "lookup": the shapes')


def layers(last_index="int64"):
    body = " ".join(
        f"[lookup{k}] l{k}v0 = Gather({f'l{k - 1}v20' if k else 'x'}, i{k}) {work(20, f'l{k}')}" for k in range(4)
    )
    indices = f"int64[n] i0, int64[n] i1, int64[n] i2, {last_index}[n] i3"
    return f"layers (float[n, 64] x, {indices}) => (float[n, 64] l3v20) {{ {body} }}"


@each_target
def test_a_run_names_the_node_of_the_repeat_that_failed(target):
    session = onnx_compile.InferenceSession(build(layers(), "model.so", "--target", target))
    assert "call(" in cli("model.onnx", "--emit", "ir", "-o", "-").stdout
    for bad in range(4):
        message = failure(session, feeds_with_bad_index(bad))
        assert [k for k in range(4) if f'"lookup{k}"' in message] == [bad]


def test_the_compiler_names_the_node_of_the_repeat_that_is_wrong():
    assert 'node "lookup3" (Gather)' in cli(save(layers("float")), status=1).stderr
