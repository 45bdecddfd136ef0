"""Small models with seeded random weights, built without PyTorch, for tests and for the depth benchmark."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 50


class Builder:
    """Collects the nodes of one flat graph. Values are names."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name=name, **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int, mean: float = 0.0, spread: float = 0.1) -> str:
        return self.constant(self.random.normal(mean, spread, shape))

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.node("MatMul", x, self.weight(inputs, outputs, spread=inputs**-0.5))
        return self.node("Add", product, self.weight(outputs))

    def layer_norm(self, x: str, width: int) -> str:
        return self.node("LayerNormalization", x, self.weight(width, mean=1), self.weight(width))

    def gelu(self, x: str) -> str:
        gate = self.node("Add", self.node("Erf", self.node("Div", x, self.constant(2**0.5))), self.constant(1))
        return self.node("Mul", self.node("Mul", x, gate), self.constant(0.5))

    def attention(self, x: str, mask: str, width: int, heads: int) -> str:
        def project(order: list[int]) -> str:
            by_head = self.constant([0, 0, heads, width // heads], np.int64)
            return self.node("Transpose", self.node("Reshape", self.linear(x, width, width), by_head), perm=order)

        query, key, value = project([0, 2, 1, 3]), project([0, 2, 3, 1]), project([0, 2, 1, 3])
        scores = self.node("Mul", self.node("MatMul", query, key), self.constant((width // heads) ** -0.5))
        mixed = self.node("MatMul", self.node("Softmax", self.node("Add", scores, mask), axis=-1), value)
        by_token = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.linear(self.node("Reshape", by_token, self.constant([0, 0, width], np.int64)), width, width)

    def conv_norm(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        kernel = self.weight(outputs, inputs, size, size, spread=(inputs * size * size) ** -0.5)
        convolved = self.node("Conv", x, kernel, pads=[size // 2] * 4, strides=[stride] * 2)
        statistics = [self.weight(outputs, mean=mean) for mean in (1, 0, 0, 1)]
        return self.node("BatchNormalization", convolved, *statistics)

    def model(self, inputs: list[onnx.ValueInfoProto], result: str, shape: list[int | str]) -> onnx.ModelProto:
        nodes = [*self.nodes, helper.make_node("Identity", [result], ["output"])]
        output = helper.make_tensor_value_info("output", TensorProto.FLOAT, shape)
        graph = helper.make_graph(nodes, "synthetic", inputs, [output], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def transformer(layers: int, width: int = 32, heads: int = 2, seed: int = 0) -> onnx.ModelProto:
    """A BERT-like encoder over `input_ids` and `attention_mask`, both of shape [batch, sequence]."""
    graph = Builder(seed)
    hidden = graph.node("Sub", graph.constant(1), graph.node("Cast", "attention_mask", to=TensorProto.FLOAT))
    mask = graph.node("Unsqueeze", graph.node("Mul", hidden, graph.constant(-1e4)), graph.constant([1, 2], np.int64))
    x = graph.node("Gather", graph.weight(VOCABULARY, width, spread=1), "input_ids")
    for _ in range(layers):
        x = graph.layer_norm(graph.node("Add", x, graph.attention(x, mask, width, heads)), width)
        mlp = graph.linear(graph.gelu(graph.linear(x, width, 2 * width)), 2 * width, width)
        x = graph.layer_norm(graph.node("Add", x, mlp), width)
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"])
        for name in ("input_ids", "attention_mask")
    ]
    return graph.model(inputs, x, ["batch", "sequence", width])


def transformer_feeds(batch: int, sequence: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    lengths = random.integers(1, sequence + 1, (batch, 1))
    return {
        "input_ids": random.integers(0, VOCABULARY, (batch, sequence)),
        "attention_mask": (np.arange(sequence) < lengths).astype(np.int64),
    }


def resnet(blocks: int = 4, channels: int = 24, classes: int = 10) -> onnx.ModelProto:
    """A residual network of two stages over `image`, of shape [batch, 3, height, width]."""
    graph = Builder()
    stem = graph.node("Relu", graph.conv_norm("image", 3, channels, 7, stride=2))
    x = graph.node("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for _ in range(2):
        narrow, wide = channels // 2, channels * 2
        x = graph.node("Relu", graph.conv_norm(x, channels, wide, 3, stride=2))
        for _ in range(blocks):
            branch = graph.node("Relu", graph.conv_norm(x, wide, narrow, 1))
            branch = graph.node("Relu", graph.conv_norm(branch, narrow, narrow, 3))
            x = graph.node("Relu", graph.node("Add", x, graph.conv_norm(branch, narrow, wide, 1)))
        channels = wide
    pooled = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    logits = graph.node("Gemm", pooled, graph.weight(classes, channels), graph.weight(classes), transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    return graph.model([image], logits, ["batch", classes])
