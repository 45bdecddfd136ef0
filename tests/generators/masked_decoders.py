"""The tiny Llama of stateful_models.py, with other masks, biases and caches that exporters build over the past."""

import numpy as np
from onnx import TensorProto

from stateful_models import HEAD, HEADS, KV_HEADS, SLOTS, WIDTH, Llama, tensor

WINDOW = 5


class MaskedLlama(Llama):
    """Counts its positions from the mask, as OPT and BLOOM do, and adds a bias to the scores."""

    integer_inputs = ("input_ids", "attention_mask")

    def prepare(self):
        self.counts = self.node("Sub", self.node("CumSum", "attention_mask", self.scalar(1)), self.scalar(1))
        past = self.node("Unsqueeze", self.size(self.past.format(0, "value"), 2), self.ints(0))
        self.rename(self.node("Slice", self.counts, past, self.ints(2**62), self.ints(1)), "position_ids")
        self.key_count = lambda: self.size("attention_mask", 1)
        super().prepare()
        self.distances = self.node("Sub", self.node("Unsqueeze", "position_ids", self.ints(1, 3)), self.columns)
        self.bias = self.make_bias()

    def make_bias(self):
        return self.node("Where", self.hidden, self.constant(-np.inf), self.constant(0))

    def keys(self, rows, slot):
        return self.node("Transpose", self.share(self.remember(rows, slot)), perm=[0, 1, 3, 2])

    def cap(self, scores):
        return scores

    def attend(self, query, key, value, layer):
        keys = self.keys(self.rotate(self.by_head(key)), (layer, "key"))
        values = self.share(self.remember(self.by_head(value), (layer, "value")))
        scores = self.node(
            "Mul", self.node("MatMul", self.rotate(self.by_head(query)), keys), self.constant(HEAD**-0.5)
        )
        weights = self.node("Softmax", self.node("Add", self.cap(scores), self.bias), axis=-1)
        mixed = self.node("Transpose", self.node("MatMul", weights, values), perm=[0, 2, 1, 3])
        return self.node("Reshape", mixed, self.ints(0, 0, WIDTH))


class AlibiLlama(MaskedLlama):
    """ALiBi, within a sliding window."""

    def make_bias(self):
        slopes = self.constant(2.0 ** -np.arange(HEADS).reshape(HEADS, 1, 1))
        alibi = self.node(
            "Mul", slopes, self.node("Cast", self.node("Unsqueeze", self.counts, self.ints(1, 2)), to=TensorProto.FLOAT)
        )
        hidden = self.node("Or", self.hidden, self.node("GreaterOrEqual", self.distances, self.scalar(WINDOW)))
        return self.node("Where", hidden, self.constant(-np.inf), alibi)


class RelativeLlama(MaskedLlama):
    """Looks a bias up by distance as T5 does, and caps its scores as Gemma 2 does, so attention stays spelled out."""

    def make_bias(self):
        buckets = self.node("Clip", self.node("Squeeze", self.distances, self.ints(1)), self.scalar(0), self.scalar(11))
        learned = self.node("Gather", self.weight(12, HEADS, spread=1), buckets)
        return self.node("Add", self.node("Transpose", learned, perm=[0, 3, 1, 2]), super().make_bias())

    def cap(self, scores):
        return self.node("Mul", self.node("Tanh", self.node("Div", scores, self.constant(2))), self.constant(2))


class ScatteredMaskLlama(MaskedLlama):
    """Assigns to a part of its bias, as Transformers does. Here that favours the last key."""

    def make_bias(self):
        bias = super().make_bias()
        column = self.node("Slice", bias, self.ints(-1), self.ints(2**62), self.ints(3))
        last = self.node("Expand", self.node("Sub", self.key_count(), self.scalar(1)), self.node("Shape", column))
        return self.node("ScatterElements", bias, last, self.node("Add", column, self.constant(2)), axis=3)


class TransposedLlama(MaskedLlama):
    """Keeps its keys with the positions last, and its cache in float16."""

    def cache(self, names, length):
        shapes = {"key": [HEAD, length], "value": [length, HEAD]}
        return [
            tensor(names.format(*slot), ["batch_size", KV_HEADS, *shapes[slot[1]]], TensorProto.FLOAT16)
            for slot in SLOTS
        ]

    def remember(self, rows, slot, axis=2):
        narrow = self.node("Cast", rows, to=TensorProto.FLOAT16)
        joined = self.rename(
            self.node("Concat", self.past.format(*slot), narrow, axis=axis), self.present.format(*slot)
        )
        return self.node("Cast", joined, to=TensorProto.FLOAT)

    def keys(self, rows, slot):
        across = self.remember(self.node("Transpose", rows, perm=[0, 1, 3, 2]), slot, axis=3)
        return self.node("Transpose", self.share(self.node("Transpose", across, perm=[0, 1, 3, 2])), perm=[0, 1, 3, 2])
