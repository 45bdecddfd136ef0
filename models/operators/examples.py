"""Builds a model of one operator, or of a few, together with seeded inputs for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)


@dataclass
class Input:
    """A value fed at run time. Any other array among a node's operands is stored in the model."""

    array: np.ndarray
    dynamic: tuple[int, ...] = ()


Operand = Input | np.ndarray | None
Example = tuple[onnx.ModelProto, dict[str, np.ndarray]]


def floats(*shape: int, scale: float = 1.0, dtype: type = np.float32) -> np.ndarray:
    return (scale * rng.standard_normal(shape)).astype(dtype)


def x(*shape: int, dynamic: tuple[int, ...] = (), dtype: type = np.float32) -> Input:
    return Input(floats(*shape, dtype=dtype), dynamic)


def w(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return floats(*shape, scale=0.05, dtype=dtype)


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def indices(limit: int, *shape: int) -> Input:
    return Input(rng.integers(0, limit, shape))


def boxes(count: int, extent: float) -> np.ndarray:
    corner = rng.uniform(0, 0.8 * extent, (count, 2))
    return np.hstack([corner, corner + rng.uniform(0.02 * extent, 0.2 * extent, (count, 2))]).astype(np.float32)


def forest(trees: int, depth: int, features: int) -> dict[str, Any]:
    size, inner = 2 ** (depth + 1) - 1, 2**depth - 1
    ids = np.tile(np.arange(size), trees)
    tree_ids, leaf = np.repeat(np.arange(trees), size), ids >= inner
    return {
        "nodes_treeids": tree_ids.tolist(),
        "nodes_nodeids": ids.tolist(),
        "nodes_featureids": rng.integers(0, features, len(ids)).tolist(),
        "nodes_values": floats(len(ids), scale=0.5).tolist(),
        "nodes_modes": ["LEAF" if is_leaf else "BRANCH_LEQ" for is_leaf in leaf],
        "nodes_truenodeids": np.where(leaf, 0, 2 * ids + 1).tolist(),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * ids + 2).tolist(),
        "target_treeids": tree_ids[leaf].tolist(),
        "target_nodeids": ids[leaf].tolist(),
        "target_ids": [0] * int(leaf.sum()),
        "target_weights": floats(int(leaf.sum())).tolist(),
        "n_targets": 1,
    }


def node(op: str, *operands: Operand, outputs: int = 1, domain: str = "", **attributes: Any) -> Example:
    names = ["" if operand is None else f"in{k}" for k, operand in enumerate(operands)]
    fed = {name: operand for name, operand in zip(names, operands, strict=True) if isinstance(operand, Input)}
    stored = [numpy_helper.from_array(v, n) for n, v in zip(names, operands, strict=True) if isinstance(v, np.ndarray)]
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(value.array.dtype),
            [f"d{axis}" if axis in value.dynamic else size for axis, size in enumerate(value.array.shape)],
        )
        for name, value in fed.items()
    ]
    results = [f"out{k}" for k in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        inputs,
        [onnx.ValueInfoProto(name=name) for name in results],
        stored,
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=9))
    return model, {name: value.array for name, value in fed.items()}


def graph(text: str, feeds: dict[str, np.ndarray], **weights: np.ndarray) -> Example:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> main {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model, feeds
