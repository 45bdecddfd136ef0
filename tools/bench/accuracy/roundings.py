"""Judge a model that quantizes its activations, from one rounding to the next.

A value that lies between two steps may round either way, and each later quantizer widens the gap, so two right engines
can end a tenth apart. Here the graph is cut after every node that rounds: its results become outputs, and the nodes
that read them get ONNX Runtime's values as inputs. Both engines then start each step from the same integers.
"""

import copy
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper

import race

QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
# Far above float32's errors, and a fortieth of a step of eight bits.
OPERAND_ERROR = 1e-4
# Of the results of a node that rounds inside itself, where nothing tells which of them lie between two steps.
MAX_SHARE_ROUNDED_OTHERWISE = 0.02


def rounds(node: onnx.NodeProto) -> bool:
    return node.op_type in QUANTIZERS or node.op_type.startswith("QLinear") or node.op_type == "QGemm"


def rounding_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those of the main graph, except for the quantizers of weights."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [node for node in model.graph.node if rounds(node) and node.input[0] not in weights]


def add_outputs(model: onnx.ModelProto, names: list[str]) -> None:
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted({*names} - present - {""})))


def run_as_written(model: onnx.ModelProto, feeds: race.Feeds) -> race.Feeds:
    """ONNX Runtime's graph optimizations would change where values are rounded."""
    results = race.onnxruntime_session(model.SerializeToString(), 0, optimize=False).run(None, feeds)
    return {output.name: result for output, result in zip(model.graph.output, results, strict=True)}


def values_at_roundings(model: onnx.ModelProto, feeds: race.Feeds) -> race.Feeds:
    """ONNX Runtime's outputs, with the results of the nodes that round and the operands of the quantizers."""
    model = copy.deepcopy(model)
    for node in rounding_nodes(model):
        add_outputs(model, [*node.output, *(node.input if node.op_type in QUANTIZERS else [])])
    return run_as_written(model, feeds)


def cut_at_roundings(model: onnx.ModelProto, reference: race.Feeds) -> tuple[onnx.ModelProto, race.Feeds]:
    """The cut model, and the values of its new inputs."""
    model = copy.deepcopy(model)
    stand_ins = {name: f"{name}/given" for node in rounding_nodes(model) for name in node.output}
    add_outputs(model, list(stand_ins))
    for node in model.graph.node:
        node.input[:] = [stand_ins.get(name, name) for name in node.input]
    given = {stand_in: reference[name] for name, stand_in in stand_ins.items()}
    for name, value in given.items():
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
    return model, given


def with_disturbed_quantizers(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that rounds some of the values between two steps the other way, as another right engine would."""
    model = copy.deepcopy(model)
    operands = {node.input[0] for node in rounding_nodes(model) if node.op_type in QUANTIZERS}
    nodes = []
    for seed, node in enumerate(model.graph.node):
        if node.op_type in QUANTIZERS and node.input[0] in operands:
            operand, noise, disturbed = node.input[0], f"{node.output[0]}/noise", f"{node.output[0]}/disturbed"
            low, high = 1 - OPERAND_ERROR, 1 + OPERAND_ERROR
            nodes.append(
                helper.make_node("RandomUniformLike", [operand], [noise], low=low, high=high, seed=float(seed))
            )
            nodes.append(helper.make_node("Mul", [operand, noise], [disturbed]))
            node.input[0] = disturbed
        nodes.append(copy.deepcopy(node))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def scale_of(node: onnx.NodeProto, reference: race.Feeds) -> np.ndarray:
    """A quantizer's step for each element of its operand."""
    if node.op_type == "DynamicQuantizeLinear":
        return reference[node.output[1]]
    operand, scale = reference[node.input[0]], reference[node.input[1]]
    attributes = {"axis": 1, "block_size": 0} | {attribute.name: attribute.i for attribute in node.attribute}
    if scale.size == 1:
        return scale.reshape(())
    axis = attributes["axis"] % operand.ndim
    if attributes["block_size"]:
        return scale.take(np.arange(operand.shape[axis]) // attributes["block_size"], axis)
    return scale.reshape(-1, *[1] * (operand.ndim - 1 - axis))


def rounded_wrongly(node: onnx.NodeProto, ours: race.Feeds, reference: race.Feeds) -> int:
    """How many of the node's results differ from ONNX Runtime's by more than rounding explains."""
    got, want = (values[node.output[0]].astype(np.float64) for values in (ours, reference))
    if got.shape != want.shape:
        return max(want.size, 1)
    if node.op_type not in QUANTIZERS:
        if reference[node.output[0]].dtype.kind == "f":  # A QGemm need not round.
            return 0 if np.allclose(got, want, 0, OPERAND_ERROR * np.abs(want).max(initial=0)) else want.size
        few = np.count_nonzero(got != want) <= np.ceil(MAX_SHARE_ROUNDED_OTHERWISE * want.size)
        return int(np.count_nonzero(np.abs(got - want) > few))
    scale = scale_of(node, reference)
    exact = reference[node.input[0]].astype(np.float64) / scale
    if node.op_type == "DynamicQuantizeLinear":
        our_zero, their_zero = float(ours[node.output[2]]), float(reference[node.output[2]])
        zero_is_right = our_zero == their_zero or abs(our_zero + exact.min(initial=0)) <= 0.5 + OPERAND_ERROR * 255
        if not (zero_is_right and np.isclose(ours[node.output[1]], scale, rtol=OPERAND_ERROR, atol=0)):
            return want.size
        got, want = got - our_zero, want - their_zero
    # What saturates, such as the -inf of a mask, says nothing of the size of the errors.
    slack = OPERAND_ERROR * min(np.abs(exact).max(initial=0), np.ptp(want) + np.abs(want).max(initial=0) + 1)
    between_steps = np.abs(np.abs(exact - np.rint(exact)) - 0.5) <= slack
    return int(np.count_nonzero(np.abs(got - want) > between_steps))


def faults(model: onnx.ModelProto, ours: race.Feeds, reference: race.Feeds) -> Iterator[str]:
    """`ours` are the outputs of the cut model."""
    for node in rounding_nodes(model):
        if wrong := rounded_wrongly(node, ours, reference):
            yield f"{wrong} of {reference[node.output[0]].size} elements of {node.output[0]!r} are wrong"
