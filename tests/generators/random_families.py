"""Random graphs for what the usual ones lack: quantization, float16, NaNs, long sums and long chains of open sizes."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

import random_steps as steps
from random_graph import MOST_ELEMENTS, ONE, Graph, each, fixed, product


def finish(g, x):
    g.output(g.node("Identity", x))
    return g


def quantized_input(g, shape):
    """Only inputs are rounded, so no value can fall on the other side of a step."""
    dtype = g.pick(np.uint8, np.int8)
    scale, zero = g.constant(2**-5), g.constant(g.pick(0, 3, 100), dtype)
    return g.node("QuantizeLinear", g.input(shape), scale, zero), scale, zero


def quantized_weight(g, shape, channel_axis, depth):
    dtype = g.pick(np.int8, np.int8, np.uint8)
    middle = 128 * (dtype == np.uint8)
    attributes = g.pick({}, {"axis": channel_axis}, {"axis": 1 - channel_axis, "block_size": g.pick(2, 16)})
    sizes = [shape[channel_axis]] if attributes else []
    if "block_size" in attributes:
        sizes = list(shape)
        sizes[1 - channel_axis] = math.ceil(shape[1 - channel_axis] / attributes["block_size"])
    values = g.constant(g.numbers.integers(-60, 61, shape) + middle, dtype)
    scale = g.constant(g.numbers.uniform(0.5, 1, sizes) / 30 / depth**0.5)
    zero = g.constant(g.numbers.integers(-4, 5, sizes) * g.pick(0, 1) + middle, dtype)
    return g.node("DequantizeLinear", values, scale, zero, shape=values.shape, **attributes)


def quantized_layer(g):
    depth, width = g.pick(3, 16, 33, 64), g.size(may_vary=False)
    if g.chance(0.3):
        x = g.node(
            "DequantizeLinear", *quantized_input(g, [g.size(most=2), fixed(depth), g.size(5, 12), g.size(5, 12)])
        )
        kernel = [g.pick(1, 3)] * 2
        weights = quantized_weight(g, [width[0], depth, *kernel], 0, depth * math.prod(kernel))
        return steps.window(g, x, "Conv", kernel, weights, channels=width)
    shape = [*(g.size(most=9) for _ in range(g.pick(1, 2))), fixed(depth)]
    values, scale, zero = quantized_input(g, shape)
    if g.chance(0.3):
        weights = g.constant(g.numbers.integers(-60, 61, (depth, width[0])), np.int8)
        sums = g.node("MatMulInteger", values, weights, zero, shape=[*shape[:-1], width])
        return g.node("Mul", g.node("Cast", sums, to=TensorProto.FLOAT), 2e-4)
    x = g.node("DequantizeLinear", values, scale, zero) if g.chance(0.7) else g.input(shape)
    return steps.matmul(g, x, quantized_weight(g, [depth, width[0]], 1, depth))


def quantized(seed):
    g = Graph(seed)
    for _ in range(3):
        finish(g, steps.epilogue(g, quantized_layer(g)))
    return g


def rounded_to_float16(seed):
    """A float32 graph whose weights and inputs float16 can hold."""
    g = steps.random_graph(seed, chains=1, steps=5)

    def rounded(array):
        return np.float16(array.clip(-6e4, 6e4)).astype(np.float32) if array.dtype == np.float32 else array

    g.weights = [numpy_helper.from_array(np.asarray(rounded(numpy_helper.to_array(w))), w.name) for w in g.weights]
    g.feeds = tuple({name: np.asarray(rounded(array)) for name, array in feeds.items()} for feeds in g.feeds)
    return g


def in_float16(model, feeds):
    """The same model and feeds, with float16 for every float32."""

    def narrowed(array):
        return array.astype(np.float16) if array.dtype == np.float32 else array

    for weight in model.graph.initializer:
        weight.CopyFrom(numpy_helper.from_array(narrowed(numpy_helper.to_array(weight)), weight.name))
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    return model, {name: narrowed(array) for name, array in feeds.items()}


def with_nans(seed):
    g = steps.random_graph(seed, chains=2, steps=3)
    for feeds in g.feeds:
        for array in feeds.values():
            if array.dtype == np.float32 and array.size > 8 and g.chance():
                array.flat[g.random.randrange(array.size)] = np.nan
    return g


def long_sum(seed):
    """A graph, and its exact results. The mean is far from zero, where the errors of a running total pile up."""
    g = Graph(seed)
    shape = [g.size(most=3) for _ in range(g.pick(1, 2, 3))]
    axis = g.random.randint(0, len(shape))
    shape.insert(axis, (300_007, 200_000) if g.dynamic else fixed(300_007))
    axes = sorted({axis, g.random.randrange(len(shape))})
    x = g.input(shape, lambda sizes: g.numbers.normal(100.1, 0.01, sizes).astype(np.float32))
    order = g.random.sample(range(x.rank), x.rank)
    kind, exact = g.pick(("Mean", np.mean), ("Sum", np.sum), ("SumSquare", lambda x, axes: np.sum(x * x, axes)))
    finish(g, g.reduce("Reduce" + kind, g.transpose(x, order), [order.index(axis) for axis in axes], keep=False))
    reduced = tuple(order.index(axis) for axis in axes)
    return g, [exact(np.float64(feeds[x.name]).transpose(order), reduced) for feeds in g.feeds]


def crop_by_shape(g, x):
    """As PyTorch writes `x[..., before : x.shape[-1] - after]`."""
    before, after = g.pick(0, 1, 2), g.pick(0, 1, 3)
    size = each(lambda size: size - before - after, x.shape[-1])
    end = g.node("Sub", g.node("Shape", x, shape=[ONE], start=-1), g.ints(after))
    return g.node("Slice", x, g.ints(before), end, g.ints(-1), shape=x.with_axis(-1, size)) if min(size) > 0 else None


def pad_to_multiple(g, x):
    multiple = g.pick(2, 3, 4)
    missing = g.node("Mod", g.node("Neg", g.node("Shape", x, shape=[ONE], start=-1)), g.ints(multiple))
    pads = g.node("Concat", g.ints(*[0] * (2 * x.rank - 1)), missing, shape=[], axis=0)
    return g.node("Pad", x, pads, shape=x.with_axis(-1, each(lambda size: size + -size % multiple, x.shape[-1])))


def residual(g, x):
    """The two sizes are equal, though their expressions are not."""
    inner = crop_by_shape(g, x)
    if inner is None:
        return None
    missing = x.shape[-1][0] - inner.shape[-1][0]
    padded = g.node("Pad", inner, g.ints(*[0] * (2 * x.rank - 1), missing), shape=x.shape)
    return g.node("Tanh", g.node("Add", x, padded))


def open_sizes(seed):
    g = Graph(seed)
    x = g.input([(2, 1), fixed(3), (61, 40)])
    choices = [crop_by_shape, pad_to_multiple, residual, residual, steps.pad, steps.slice_, steps.pool]
    for _ in range(60):
        result = g.pick(*choices)(g, x)
        if result and min(result.shape[-1]) >= 8 and max(product(result.shape)) <= MOST_ELEMENTS:
            x = result
    return finish(g, x)
