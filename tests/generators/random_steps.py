"""What random graphs are made of. A step takes a graph and a value, and gives a new value, or None if it does not fit.

Steps keep values near 1 and jump only on inputs, so that rounding cannot grow into a mismatch.
"""

import math

import numpy as np
from onnx import TensorProto

from random_graph import MOST_ELEMENTS, ONE, Graph, broadcast, each, fixed, is_fixed, product


def unary(g, x):
    if g.chance(0.15):
        return g.node("Clip", x, g.pick(0, -0.5), g.pick(6, 0.75))
    if g.chance(0.2):
        return g.node(g.pick("Sqrt", "Log", "Reciprocal"), g.node("Add", g.node("Abs", x), 1))
    if g.chance(0.15):
        return g.node("Pow", g.node("Tanh", x), g.pick(1, 2, 3))
    return g.node(g.pick("Relu", "Neg", "Sigmoid", "Erf", "Sin", "HardSwish", "LeakyRelu", "Softplus", "Elu"), x)


def binary(g, x):
    other = g.partner(x) if g.chance(0.8) else g.pick(0, 1, -1, 0.5, 2)
    if g.chance(0.15):
        return g.node("Div", x, g.node("Add", g.node("Abs", other), 1))
    return g.commuted(g.pick("Add", "Sub", "Mul", "Min", "Max"), x, other)


def where(g, x):
    condition = g.node(g.pick("Less", "GreaterOrEqual"), g.input(g.narrowed(x.shape)), 0.3)
    return g.node("Where", condition, *g.pick((x, g.partner(x)), (0, x)))


def transpose(g, x):
    return g.transpose(x, g.random.sample(range(x.rank), x.rank))


def reshape(g, x):
    axis = g.axis(x) % x.rank
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if is_fixed(size) and x.rank < 5 and g.chance():
        part = g.pick(*(k for k in range(1, size[0] + 1) if size[0] % k == 0))
        tail = g.node("Shape", x, start=axis + 1)
        sizes = g.node("Concat", g.ints(*[0] * axis, part, -1), tail, shape=[], axis=0)
        return g.node("Reshape", x, sizes, shape=[*before, fixed(part), fixed(size[0] // part), *after])
    if g.chance():
        return g.node("Flatten", x, shape=[product(before), product([size, *after])], axis=axis)
    return g.node("Reshape", x, g.ints(*[0] * axis, -1), shape=[*before, product([size, *after])])


def expand(g, x):
    axis, like = g.random.randint(0, x.rank), g.input([g.size(most=4), *[ONE] * x.rank])
    wider = g.node("Unsqueeze", x, g.ints(axis), shape=[*x.shape[:axis], ONE, *x.shape[axis:]])
    like = g.transpose(like, [*range(1, axis + 1), 0, *range(axis + 1, like.rank)])
    return g.node("Expand", wider, g.node("Shape", like), shape=broadcast(wider.shape, like.shape))


def slice_(g, x):
    axis, step = g.axis(x), g.pick(1, 1, 2, 3, -1, -2)
    start, end = g.pick(0, 1, 2, -3), g.pick(2**62, -1, 5)
    if step < 0:
        start, end = g.pick(-1, 4), g.pick(-(2**62), 0)
    size = each(lambda size: len(range(size)[start:end:step]), x.shape[axis])
    if min(size) == 0:
        return None
    return g.node("Slice", x, *(g.ints(k) for k in (start, end, axis, step)), shape=x.with_axis(axis, size))


def concat(g, x):
    axis = g.axis(x)
    parts = [x, *(g.pick(x, unary(g, x), g.weight(x.with_axis(axis, g.size(most=9)))) for _ in range(g.pick(1, 2)))]
    g.random.shuffle(parts)
    size = each(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
    return g.node("Concat", *parts, shape=x.with_axis(axis, size), axis=axis)


def pad(g, x):
    axis, mode = g.axis(x) % x.rank, g.pick("constant", "edge", "reflect")
    before, after = (g.random.randint(0, min(3, min(x.shape[axis]) - 1)) for _ in range(2))
    pads = [amount * (k == axis) for amount in (before, after) for k in range(x.rank)]
    size = each(lambda size: size + before + after, x.shape[axis])
    return g.node("Pad", x, g.ints(*pads), g.pick(0, 1.5), shape=x.with_axis(axis, size), mode=mode)


def gather(g, x):
    axis, shape = g.axis(x) % x.rank, [g.size(most=5) for _ in range(g.pick(0, 1, 1, 2))]
    limit = min(x.shape[axis])
    indices = g.input(shape, lambda sizes: g.numbers.integers(-limit, limit, sizes))
    if g.chance(0.4):
        indices = g.constant(g.feeds[0][indices.name], np.int64)
    return g.node("Gather", x, indices, shape=[*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], axis=axis)


def reduce(g, x):
    kind = g.pick("Sum", "Mean", "Max", "Min", "L2", "LogSumExp")
    axes = g.random.sample(range(x.rank), g.random.randint(1, min(2, x.rank)))
    keep = g.chance()
    result = g.reduce("Reduce" + kind, x, axes, keep)
    if kind in ("Sum", "L2"):
        result = g.node("Div", result, math.sqrt(max(product([x.shape[axis] for axis in axes]))))
    return g.node("Sub", x, result) if keep and g.chance() else result


def cumulative_sum(g, x):
    sums = g.node("CumSum", x, g.constant(axis := g.axis(x), np.int64), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))
    return g.node("Div", sums, max(x.shape[axis]))


def softmax(g, x):
    axis = g.axis(x)
    if g.chance(0.3):
        return g.node(g.pick("Softmax", "LogSoftmax"), x, axis=axis)
    x = g.node("Clip", x, -4, 4)
    peak = g.reduce(g.usually("ReduceMax", "ReduceMin"), x, [g.usually(axis, g.axis(x))])
    powers = g.sometimes_shared(g.node("Exp", g.usually(g.node("Sub", x, peak), x)))
    return g.node("Div", powers, g.reduce(g.usually("ReduceSum", "ReduceMax"), powers, [g.usually(axis, g.axis(x))]))


def norm(g, x):
    axes = g.usually([-1], [g.axis(x)], list(range(-min(2, x.rank), 0)))
    if g.chance(0.2):
        scale, bias = g.weight(x.shape[-1:], mean=1, spread=0.2), g.weight(x.shape[-1:])
        return g.node("LayerNormalization", x, scale, bias, epsilon=1e-2)
    y = x
    if g.chance(0.7):
        mean = g.reduce(g.usually("ReduceMean", "ReduceMax"), x, g.usually(axes, [g.axis(x)]))
        y = g.sometimes_shared(g.node("Sub", *g.usually((x, mean), (mean, x))))
    squared = g.usually(y, x)
    squares = g.node("Pow", squared, g.usually(2, 4)) if g.chance() else g.node("Mul", squared, squared)
    variance = g.sometimes_shared(g.reduce(g.usually("ReduceMean", "ReduceSum"), squares, axes))
    root = g.node("Sqrt", g.commuted("Add", variance, g.pick(1e-2, 0.1)))
    if g.chance(0.1):
        root = g.node("Add", g.node("Sqrt", variance), 0.5)
    y = g.usually(y, x)
    result = g.node("Div", y, root) if g.chance() else g.commuted("Mul", y, g.node("Reciprocal", root))
    return g.commuted("Mul", result, g.weight(x.shape[-1:], mean=1, spread=0.2))


def gelu(g, x):
    if g.chance():
        inner = g.node(g.usually("Erf", "Tanh"), g.node(g.usually("Div", "Mul"), x, g.usually(2**0.5, 1.45)))
    else:
        cube = g.node("Mul", g.node("Pow", x, g.usually(3, 2)), g.usually(0.044715, 0.06))
        inner = g.node("Tanh", g.node("Mul", g.commuted("Add", x, cube), g.usually((2 / math.pi) ** 0.5, 0.82)))
    factors = [g.commuted("Add", g.sometimes_shared(inner), g.usually(1, 1.02)), g.usually(0.5, 0.51)]
    g.random.shuffle(factors)
    return g.commuted("Mul", g.commuted("Mul", g.usually(x, g.node("Abs", x)), factors[0]), factors[1])


def matmul(g, left, right):
    return g.node(
        "MatMul",
        left,
        right,
        shape=[*broadcast(left.shape[:-2], right.shape[:-2]), *left.shape[-2:-1], right.shape[-1]],
    )


def linear(g, x, width=None):
    batch = g.usually([], g.narrowed(x.shape[:-2]))
    shape = [*batch, x.shape[-1], width or g.size(may_vary=False)]
    spread = max(x.shape[-1]) ** -0.5
    if x.rank == 2 and g.chance(0.4):
        result = [x.shape[0], shape[-1]]
        operands = g.weight(shape[::-1], spread=spread), g.weight(g.narrowed(result))
        return g.node("Gemm", x, *operands, shape=result, transB=1, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, -2.0))
    return epilogue(g, matmul(g, x, g.weight(shape, spread=spread)))


def epilogue(g, x):
    for _ in range(g.pick(0, 1, 2, 3)):
        x = g.pick(binary, binary, unary, gelu, where)(g, g.sometimes_shared(x))
    return x


def masked(g, scores):
    shape = [*g.narrowed(scores.shape[:-1]), scores.shape[-1]]
    if g.chance(0.3):
        return g.commuted("Add", scores, g.input(shape))
    # The first key stays visible, so that no row is wholly masked.
    visible = g.input(shape, lambda sizes: (g.numbers.random(sizes) < 0.7) | (np.arange(sizes[-1]) == 0))
    low = g.usually(g.pick(-np.inf, np.finfo(np.float32).min, -1e4), -1)
    if g.chance():
        return g.node("Where", visible, scores, low)
    if g.chance():
        return g.node("Where", g.node("Not", visible), low, scores)
    return g.commuted("Add", scores, g.node("Where", visible, 0, low))


def attention(g, query):
    if query.rank < 2:
        return None
    keys, depth = g.size(), query.shape[-1]
    batch = g.usually(query.shape[:-2], [ONE if g.chance() else size for size in query.shape[:-2]])
    key, value = g.input([*batch, keys, depth]), g.pick(g.input, g.weight)([*batch, keys, g.pick(depth, g.size())])
    scale = max(depth) ** -0.5
    if early := g.chance(0.3):
        query = g.node("Mul", query, scale)
    scores = matmul(g, query, g.transpose(key, [*range(key.rank - 2), key.rank - 1, key.rank - 2]))
    if not early:
        scores = g.node("Div", scores, 1 / scale) if g.chance() else g.commuted("Mul", scores, g.usually(scale, -scale))
    if g.chance(0.15):
        scores = g.pick(unary, binary)(g, scores)
    for _ in range(g.pick(0, 1, 1, 2)):
        scores = masked(g, scores)
        if g.chance(0.1):
            scores = g.node("Mul", scores, 0.5)
    weights = g.sometimes_shared(g.node("Softmax", scores, axis=-1))
    if g.chance(0.1):
        weights = g.node("Softmax", weights, axis=-2)
    if g.chance(0.2):
        weights = g.node("Where", g.node("IsNaN", weights), 0, weights)
    if weights.shape[-1] != keys:
        return weights
    mixed = matmul(g, weights, value)
    return transpose(g, mixed) if g.chance() else mixed


def window(g, x, op_type, kernel, *weights, channels=None, **attributes):
    strides = [g.pick(1, 1, 2) for _ in kernel]
    dilations = [g.usually(1, 2) if op_type == "Conv" else 1 for _ in kernel]
    pads = [g.usually(size // 2, 0) for size in kernel * 2]
    spatial = [
        each(
            lambda size, k=k: (
                (size + sum(pads[k :: len(kernel)]) - (kernel[k] - 1) * dilations[k] - 1) // strides[k] + 1
            ),
            size,
        )
        for k, size in enumerate(x.shape[2:])
    ]
    if min(map(min, spatial)) < 1:
        return None
    attributes |= {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
    return g.node(op_type, x, *weights, shape=[x.shape[0], channels or x.shape[1], *spatial], **attributes)


def conv(g, x):
    if x.rank < 3 or not is_fixed(x.shape[1]):
        return None
    inputs, kernel = x.shape[1][0], [g.pick(1, 1, 2, 3, 3, 5) for _ in x.shape[2:]]
    groups = g.pick(1, 1, inputs, g.pick(*(k for k in range(1, inputs + 1) if inputs % k == 0)))
    outputs = g.size(may_vary=False)[0] if groups == 1 else groups * g.pick(1, 1, 2, 3)
    shape = [outputs, inputs // groups, *kernel]
    weights = [g.weight(list(map(fixed, shape)), spread=math.prod(shape[1:]) ** -0.5), g.weight([fixed(outputs)])]
    result = window(g, x, "Conv", kernel, *weights[: g.pick(1, 2)], channels=fixed(outputs), group=groups)
    return result and epilogue(g, batch_norm(g, g.sometimes_shared(result)) if g.chance(0.7) else result)


def batch_norm(g, x):
    if x.rank < 2:
        return None
    if g.chance(0.3):
        shape = g.usually([x.shape[1], *[ONE] * (x.rank - 2)], x.shape[-1:], x.shape[1:])
        return g.commuted(g.pick("Add", "Sub"), g.commuted("Mul", x, g.weight(shape)), g.weight(shape))
    statistics = [g.weight([x.shape[1]], mean, spread=0.15) for mean in (1, 0, 0, 1)]
    return g.node("BatchNormalization", x, *statistics, shape=x.shape)


def pool(g, x):
    if x.rank < 3:
        return None
    kernel = [g.pick(1, 2, 3) for _ in x.shape[2:]]
    if g.chance():
        return window(g, x, "MaxPool", kernel)
    return window(g, x, "AveragePool", kernel, count_include_pad=g.pick(0, 1))


def through_double(g, x):
    return g.node("Cast", g.node("Tanh", g.node("Cast", x, to=TensorProto.DOUBLE)), to=TensorProto.FLOAT)


def layers(g, x):
    """The same steps several times over, with new weights, for outlining to find."""
    state, earlier = g.random.getstate(), g.values
    g.values = [g.input(x.shape)]
    for _ in range(3):
        g.random.setstate(state)
        branch = g.pick(norm, softmax, gelu)(g, linear(g, x, x.shape[-1]))
        if branch.shape == x.shape:
            x = g.node("Tanh", g.node("Add", x, branch))
    g.values = earlier
    return x


VIEWS = [transpose, transpose, reshape, reshape, expand, slice_, slice_, concat, pad, gather]
PATTERNS = [softmax, norm, gelu, linear, linear, attention, attention, conv, conv, conv, batch_norm, pool, layers]
STEPS = [unary, binary, binary, where, reduce, reduce, cumulative_sum, through_double, *VIEWS, *PATTERNS]


def random_graph(seed, chains=2, steps=7):
    g = Graph(seed)
    for _ in range(chains):
        x = g.input([g.size(most=most) for most in g.pick((17, 33), (4, 17, 33), (3, 16, 12, 17), (2, 33, 9, 9))])
        g.values.append(x)
        for _ in range(steps):
            result = g.pick(*STEPS)(g, g.pick(*g.values) if g.chance(0.1) else x)
            if result and 1 <= result.rank <= 5 and max(product(result.shape)) <= MOST_ELEMENTS:
                if x not in g.values[:1] and g.chance(0.15):
                    g.output(x)
                g.values.append(x := result)
        g.output(g.node("Identity", x))
    return g
