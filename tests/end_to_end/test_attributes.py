"""An attribute that no importer reads is refused, which must never happen to a valid one."""

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from helpers import cli, save
from operator_cases import CASES, MICROSOFT
from write_node_tests import cached_node_tests

CONTRIB_SCHEMAS = {schema.name: schema for schema in get_all_operator_schema() if schema.domain == MICROSOFT}


def defaults_of(node, opset):
    if node.domain == MICROSOFT:
        attributes = CONTRIB_SCHEMAS[node.op_type].attributes.values()
        return [onnx.AttributeProto.FromString(attribute._default_value) for attribute in attributes]
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return []
    attributes = onnx.defs.get_schema(node.op_type, opset, node.domain).attributes.values()
    return [attribute.default_value for attribute in attributes]


def models_with_defaults():
    """Models of one node with its defaults spelled out: one for each set of modes, inputs and outputs."""
    paths = sorted(path for path in cached_node_tests().glob("*/model.onnx") if "expanded" not in path.parent.name)
    copies = [onnx.ModelProto.FromString(case.model.SerializeToString()) for case in CASES.values()]
    forms = {}
    for model in [*map(onnx.load, paths), *copies]:
        node = model.graph.node[0]
        opset = next(opset.version for opset in model.opset_import if opset.domain == node.domain)
        given = {attribute.name: attribute.s for attribute in node.attribute}
        omitted = [default for default in defaults_of(node, opset) if default.type and default.name not in given]
        node.attribute.extend(omitted)
        if omitted and node.op_type != "ImageDecoder":
            forms[node.op_type, opset, frozenset(given.items()), *map(bool, node.input), len(node.output)] = model
    return list(forms.values())


def test_spelling_out_the_defaults_refuses_no_model():
    models = models_with_defaults()
    assert len(models) > 300
    for model in models:
        cli(save(model), "--emit", "ir", "-o", "-")
