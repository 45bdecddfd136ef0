"""Divisions of integers, which run through floats where they are small, against Python's integers."""

import itertools

import numpy as np
import onnx
import pytest

from helpers import build
from onnx_compile import InferenceSession

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
divide (TYPE[n] a, TYPE[n] b) => (TYPE[n] quotient, TYPE[n] modulus, TYPE[n] remainder) {
    quotient = Div(a, b)
    modulus = Mod(a, b)
    remainder = Mod<fmod = 1>(a, b)
}
"""


def divided(a, b):
    if b == 0:
        return 0, 0, 0
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return quotient, a % b, a - quotient * b


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_divisions_of_any_size(name):
    limits = np.iinfo(name)
    small = [0, 1, -1, 2, 3, -3, 7, 100, -128, 255, 46341, 2**24 + 1, 2**31 - 2, 2**31 - 1, 1 - 2**31]
    large = [*small, 2**31, -(2**31), 2**32, 2**53 + 1, limits.min, limits.max]
    pairs = [
        pair
        for numbers in (small, large)
        for pair in itertools.product([n for n in numbers if limits.min <= n <= limits.max], repeat=2)
    ]
    a, b = (np.array(side, name) for side in zip(*pairs, strict=True))
    session = InferenceSession(build(onnx.parser.parse_model(MODEL.replace("TYPE", name))))
    results = zip(*(result.tolist() for result in session.run(None, {"a": a, "b": b})), strict=True)
    # Only the lowest number over -1 overflows, and it wraps.
    wrapped = [tuple(limits.min if n > limits.max else n for n in divided(*pair)) for pair in pairs]
    assert list(results) == wrapped
