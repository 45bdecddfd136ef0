import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from helpers import cli, files_here, save

WIDTH = 32
FEEDS = {"x": np.random.default_rng(0).normal(size=(3, WIDTH)).astype(np.float32)}


def matrix(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])


def stack(activations=("Tanh",) * 4, ir_version=7, prefix="/net/layers."):
    """Residual layers of seven nodes; the values of layer K are hK (its input), normK, wideK, actK and so on."""
    random, nodes, weights = np.random.default_rng(1), [], []
    for k, activation in enumerate(activations):
        weights += [
            numpy_helper.from_array((random.normal(size=shape) / 8).astype(np.float32), f"{name}{k}")
            for name, shape in [("up", (WIDTH, WIDTH)), ("bias", WIDTH), ("down", (WIDTH, WIDTH))]
        ]
        weights.append(numpy_helper.from_array(np.int64([-1, WIDTH]), f"shape{k}"))
        source = f"h{k}" if k else "x"
        for op_type, inputs, output in [
            ("LpNormalization", [source], "norm"),
            ("MatMul", [f"norm{k}", f"up{k}"], "wide"),
            ("Add", [f"wide{k}", f"bias{k}"], "biased"),
            (activation, [f"biased{k}"], "act"),
            ("MatMul", [f"act{k}", f"down{k}"], "narrow"),
            ("Reshape", [f"narrow{k}", f"shape{k}"], "flat"),
        ]:
            nodes.append(helper.make_node(op_type, inputs, [f"{output}{k}"], f"{prefix}{k}/{output}"))
        nodes.append(helper.make_node("Add", [source, f"flat{k}"], [f"h{k + 1}"], f"{prefix}{k}/sum"))
    graph = helper.make_graph(nodes, "stack", [matrix("x")], [matrix(f"h{len(activations)}")], weights)
    return helper.make_model(graph, ir_version=ir_version, opset_imports=[helper.make_opsetid("", 14)])


def run(path, feeds=FEEDS):
    return onnxruntime.InferenceSession(str(path)).run(None, feeds)


def outline(model, *flags, output="out.onnx"):
    cli("outline", save(model) if isinstance(model, onnx.ModelProto) else model, "-o", output, *flags)
    onnx.checker.check_model(output, full_check=True)
    return onnx.load(output)


def refusal(model, *flags, status=1):
    message = cli("outline", save(model), "-o", "out.onnx", *flags, status=status).stderr
    assert files_here() == ["model.onnx"]
    return message


def assert_same_results(path="out.onnx"):
    np.testing.assert_allclose(run(path), run("model.onnx"), rtol=1e-5, atol=1e-6)


def test_layers_become_calls_to_a_function_named_after_their_scope():
    model = stack()
    outlined = outline(model)
    assert [node.op_type for node in outlined.graph.node] == ["layers"] * 4
    assert (outlined.ir_version, outlined.opset_import[0].version) == (8, 14)
    assert (outlined.graph.input, outlined.graph.output) == (model.graph.input, model.graph.output)
    assert [node.op_type for node in outlined.functions[0].node].count("Constant") == 1
    [record] = outlined.graph.node[2].metadata_props
    assert record.value.splitlines() == [node.name for node in model.graph.node[14:21]]
    assert_same_results()


def test_outlining_twice_changes_nothing_and_inlining_gives_the_nodes_back():
    model = stack()
    outline(model)
    outline("out.onnx", output="twice.onnx")
    assert Path("twice.onnx").read_bytes() == Path("out.onnx").read_bytes()
    flat = outline("out.onnx", "--inline", output="flat.onnx")
    nodes = [(node.name, node.op_type) for node in flat.graph.node if node.op_type != "Constant"]
    assert nodes == [(node.name, node.op_type) for node in model.graph.node]
    assert not flat.functions
    assert flat.opset_import == model.opset_import
    assert_same_results("flat.onnx")


def test_every_kind_of_field_is_kept():
    tensor = numpy_helper.from_array(np.float32([1, 2]))
    body = helper.make_graph([helper.make_node("Neg", ["x"], ["inner"])], "body", [], [matrix("inner")])
    nested = helper.make_optional_type_proto(helper.make_sequence_type_proto(matrix("x").type))
    table = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    other_body = helper.make_graph([], "passes", [], [matrix("x")])
    values = {"f": 0.5, "i": -3, "s": "text", "t": tensor, "g": body, "tp": nested}
    lists = {"fs": [1.5], "js": [1, -1], "ss": ["", "b"], "ts": [tensor], "gs": [other_body], "tps": [table]}
    node = helper.make_node("Op", ["x", "", "w"], ["y"], "name", "doc", "custom", "overload", **values, **lists)
    reference = helper.make_node("Elu", ["a"], ["b"])
    reference.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("custom", 2)]
    function = helper.make_function("custom", "F", ["a"], ["b"], [reference], opsets[:1], ["unused"])
    function.attribute_proto.append(helper.make_attribute("slope", 2.0))
    function.value_info.append(matrix("b"))
    function.overload, function.doc_string = "other", "doc"
    sparse = helper.make_sparse_tensor_value_info("sparse", TensorProto.INT8, [None, 2], "doc", ["DATA_BATCH", "X"])
    words = helper.make_tensor("w", TensorProto.STRING, [1], [b"word"])
    graph = helper.make_graph([node], "g", [matrix("x"), sparse], [matrix("y")], [words], "doc", [matrix("y")])
    graph.input[0].type.denotation = "TENSOR"
    details = {"producer_name": "p", "producer_version": "1", "domain": "d", "model_version": 0, "doc_string": "doc"}
    model = helper.make_model(graph, opset_imports=opsets, functions=[function], ir_version=10, **details)
    for owner in (model, model.graph, model.graph.node[0], model.graph.input[0], model.functions[0]):
        owner.metadata_props.add(key="key", value="value")
    cli("outline", save(model), "-o", "out.onnx")
    assert onnx.load("out.onnx") == model


def test_an_initializer_that_is_an_input_can_still_be_overridden():
    model = stack()
    for k in range(4):
        model.graph.initializer[4 * k + 1].CopyFrom(numpy_helper.from_array(np.float32([1]), f"bias{k}"))
    model.graph.input.append(helper.make_tensor_value_info("bias2", TensorProto.FLOAT, [1]))
    assert len(outline(model).graph.node) == 4
    feeds = {**FEEDS, "bias2": np.float32([-5])}
    np.testing.assert_allclose(run("out.onnx", feeds), run("model.onnx", feeds), rtol=1e-5, atol=1e-6)


def test_external_data_is_kept_external_and_can_be_split():
    outline(stack(), "--external-data", output="one.onnx")
    outline("one.onnx", output="again.onnx")
    assert Path("again.onnx.data").read_bytes() == Path("one.onnx.data").read_bytes()
    outline("one.onnx", "--max-data-file-size", "12KiB")
    assert [path.stat().st_size for path in sorted(Path().glob("out.onnx.data*"))] == [12288, 12288, 8192]
    assert_same_results()


def test_the_files_of_the_model_are_never_replaced():
    onnx.save(stack(), "model.onnx", save_as_external_data=True, location="out.onnx.data")
    before = {name: Path(name).read_bytes() for name in files_here()}
    assert "would replace" in cli("outline", "model.onnx", "-o", "out.onnx", status=1).stderr
    cli("outline", "model.onnx", "-o", "model.onnx", status=2)
    assert {name: Path(name).read_bytes() for name in files_here()} == before


def test_scopes_of_the_same_structure_share_a_function():
    outlined = outline(stack(["Tanh", "Relu", "Tanh"]), "--scope", r"layers\.\d+")
    assert [node.op_type for node in outlined.graph.node] == ["layers", "layers_2", "layers"]
    assert_same_results()


def test_scopes_follow_module_metadata():
    model = stack()
    for position, node in enumerate(model.graph.node):
        if node.op_type != "Reshape":
            node.metadata_props.add(key="namespace", value=f": Net/stack.{position // 7}: pkg.Residual/op: aten.op")
        node.name = f"node_{position}"
    assert [node.op_type for node in outline(model, "--scope", "Residual$").graph.node] == ["Residual"] * 4
    assert_same_results()


def test_a_scope_that_a_path_leaves_and_reenters_is_refused():
    model = stack()
    model.graph.node[10].name = "/stray/act"
    message = refusal(model, "--scope", r"layers\.\d+")
    assert all(name in message for name in ['"biased1"', '"/stray/act"', '"act1"'])


def test_a_region_keeps_the_order_of_its_outputs_and_can_be_extracted():
    model = stack()
    outlined = outline(model, "--function", "Middle:h1:act1,h3")
    [call] = [node for node in outlined.graph.node if node.op_type == "Middle"]
    assert (call.input[0], call.output) == ("h1", ["act1", "h3"])
    assert_same_results()

    extracted = outline("out.onnx", "--extract", "Middle", output="middle.onnx")
    assert list(extracted.graph.input) == [helper.make_tensor_value_info("h1", TensorProto.FLOAT, ["batch", WIDTH])]
    model.graph.output.extend(map(matrix, ["h1", "act1", "h3"]))
    _, start, *expected = run(save(model, "probed.onnx"))
    np.testing.assert_allclose(run("middle.onnx", {"h1": start}), expected, rtol=1e-5, atol=1e-6)


def test_extracting_a_found_block_takes_the_first_layer():
    outline(stack(), "--extract", "layers")
    np.testing.assert_allclose(run("out.onnx"), run(save(stack(["Tanh"]), "first.onnx")), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--function", "F:norm1:h2"], 1, 'the edge "h1" enters the region'),
        (["--function", "F:h1:act2"], 1, 'the edge "h2" leaves the region for node "/net/layers.2/sum"'),
        (["--function", "F:h1,act1:biased1,h2"], 1, 'comes back as "act1"'),
        (["--function", "F:h1:nowhere"], 1, 'no tensor "nowhere"'),
        (["--function", "F:h1"], 2, "NAME:IN1,IN2:OUT1,OUT2"),
        (["--scope", "decoder"], 1, "no node has a scope"),
        (["--scope", "("], 2, "not a regular expression"),
        (["--scope", "layers", "--inline"], 2, "would undo"),
        (["--extract", "Missing"], 1, 'it calls "layers"'),
        (["--max-data-file-size", "5 parsecs"], 2, "not a size"),
    ],
)
def test_refusals_say_why_and_write_nothing(flags, status, cause):
    assert cause in refusal(stack(), *flags, status=status)


def test_tensor_names_in_a_region_may_hold_colons():
    model = save('g (float[2] "in:0") => (float[2] y) { a = Neg("in:0") "b:0" = Abs(a) y = Sin("b:0") }')
    call = outline(model, "--function", "F:in:0:b:0").graph.node[0]
    assert (call.input, call.output) == (["in:0"], ["b:0"])


def test_inspect_explains_blocks_near_misses_and_unsupported_operators():
    model = stack(["Tanh", "Tanh", "Tanh", "Frobnicate"])
    facts = json.loads(cli("inspect", save(model), "--json").stdout)
    assert facts["inputs"] == [
        {"name": "x", "type": "float32[batch,32]", "element_type": "float32", "shape": ["batch", WIDTH]}
    ]
    assert {"domain": "", "op_type": "MatMul", "nodes": 8} in facts["operators"]
    assert [entry["op_type"] for entry in facts["unsupported"]] == ["Frobnicate"]
    [block] = facts["blocks"]
    assert (block["name"], block["calls"], block["nodes"], block["node_share"]) == ("layers", 3, 7, 0.75)
    assert block["weight_share"] == pytest.approx(0.75, abs=0.01)
    assert [miss["node"] for miss in block["near_misses"]] == ["/net/layers.3/act"]
    text = cli("inspect", "model.onnx").stdout
    assert all(part in text for part in ["float32[batch,32]", "75.0%", "/net/layers.3/act", "Frobnicate"])


def test_the_drawing_has_a_box_for_each_call_and_keeps_names_as_text():
    drawing = cli("inspect", save(stack(["Tanh"] * 3 + ["Relu"], prefix='/"];\n\\N&lt;/layers.')), "--dot").stdout
    assert drawing.count('label="layers\\n7 nodes"') == 3
    assert drawing.count(r'label="Relu\n/\"];\\x0a\\N&amp;lt;/layers.3/act"') == 1


def test_depth_adds_no_kernels():
    kernels = []
    for layers in (6, 192):
        cli(save(stack(["Tanh"] * layers)), "--report", "report.json")
        kernels.append(len(json.loads(Path("report.json").read_text())["kernels"]))
    assert kernels[0] == kernels[1]
