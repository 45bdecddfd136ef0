"""A builder of seeded random graphs. A size is a pair: what it is in each of the two runs that a graph gets."""

import math
import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

ONE = (1, 1)
# On both sides of the widths of vectors and tiles.
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33]
MOST_ELEMENTS = 60_000


def fixed(size):
    return (size, size)


def is_fixed(size):
    return size[0] == size[1]


def each(function, *sizes):
    return tuple(map(function, *sizes))


def product(shape):
    return tuple(math.prod(size[run] for size in shape) for run in (0, 1))


def broadcast(*shapes):
    runs = [np.broadcast_shapes(*([size[run] for size in shape] for shape in shapes)) for run in (0, 1)]
    return list(zip(*runs, strict=True))


class Value(NamedTuple):
    name: str
    shape: list

    @property
    def rank(self):
        return len(self.shape)

    def with_axis(self, axis, size):
        """Its shape, with one size replaced."""
        return [size if k == axis % self.rank else old for k, old in enumerate(self.shape)]


class Graph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dynamic = seed % 2 == 1
        self.nodes, self.inputs, self.weights, self.outputs, self.values = [], [], [], [], []
        self.feeds = ({}, {})

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def usually(self, usual, *near_misses):
        return self.pick(*near_misses) if self.chance(0.15) else usual

    def size(self, least=1, most=33, may_vary=True):
        sizes = [size for size in SIZES if least <= size <= most]
        if may_vary and self.dynamic and self.chance(0.4):
            return (self.pick(*sizes), self.pick(*sizes))
        return fixed(self.pick(*sizes))

    def axis(self, x):
        return self.random.randrange(-x.rank, x.rank)

    def constant(self, value, dtype=np.float32):
        array, name = np.asarray(value, dtype), f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(array, name))
        return Value(name, [fixed(size) for size in array.shape])

    def ints(self, *values):
        return self.constant(values, np.int64)

    def input(self, shape, make=None):
        name = f"x{len(self.inputs)}"
        for run, feeds in enumerate(self.feeds):
            sizes = [size[run] for size in shape]
            feeds[name] = np.asarray(make(sizes) if make else self.numbers.normal(size=sizes).astype(np.float32))
        declared = [size[0] if is_fixed(size) else f"n{size[0]}_{size[1]}" for size in shape]
        element = helper.np_dtype_to_tensor_dtype(self.feeds[0][name].dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, declared))
        return Value(name, list(shape))

    def weight(self, shape, mean=0.0, spread=1.0):
        """Now and then an input instead, as it must be if the shape varies."""

        def make(sizes):
            return np.asarray(self.numbers.normal(mean, spread, sizes), np.float32)

        if self.chance(0.85) and all(map(is_fixed, shape)):
            return self.constant(make([size[0] for size in shape]))
        return self.input(shape, make)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return [ONE if self.chance(0.3) else size for size in shape[self.random.randint(0, len(shape)) :]]

    def partner(self, x):
        """Something to combine with `x`, element by element."""
        earlier = [value for value in self.values if value.shape == x.shape]
        if earlier and self.chance(0.3):
            return self.pick(*earlier)
        shape = [self.size(most=3) if size == ONE and self.chance(0.2) else size for size in x.shape]
        return self.pick(self.weight, self.input)(self.narrowed(shape))

    def node(self, op_type, *operands, shape=None, **attributes):
        """Without a `shape`, the operands broadcast. Numbers become constants."""
        operands = [operand if isinstance(operand, Value) else self.constant(operand) for operand in operands]
        name = f"{op_type}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, [operand.name for operand in operands], [name], name, **attributes))
        return Value(name, broadcast(*(operand.shape for operand in operands)) if shape is None else list(shape))

    def commuted(self, op_type, left, right):
        return self.node(op_type, *self.pick((left, right), (right, left)))

    def transpose(self, x, order):
        return self.node("Transpose", x, shape=[x.shape[axis] for axis in order], perm=order)

    def reduce(self, op_type, x, axes, keep=True):
        reduced = {axis % x.rank for axis in axes}
        shape = [ONE if k in reduced else size for k, size in enumerate(x.shape) if keep or k not in reduced]
        return self.node(op_type, x, self.ints(*axes), shape=shape, keepdims=int(keep))

    def output(self, x):
        if x.name not in self.outputs:
            self.outputs.append(x.name)

    def sometimes_shared(self, x):
        """A pattern must not swallow a value that something else reads."""
        if self.chance(0.1):
            self.output(x)
        return x

    def model(self):
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
