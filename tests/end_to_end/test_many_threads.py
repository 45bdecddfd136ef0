"""Sessions of more threads than a kernel has whole blocks or bands."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import onnx_compile
from helpers import build, cli


def layers(rows, *widths):
    """Builds products with a ReLU after each, and gives an input and its result."""
    random = np.random.default_rng(0)
    expected = x = random.standard_normal((rows, widths[0]), np.float32)
    nodes, weights, name = [], [], "x"
    for k, width in enumerate(widths[1:]):
        matrix = random.standard_normal((widths[k], width), np.float32) / np.float32(widths[k] ** 0.5)
        expected = np.maximum(expected.astype(np.float64) @ matrix, 0)
        weights.append(numpy_helper.from_array(matrix, f"w{k}"))
        nodes.append(helper.make_node("MatMul", [name, f"w{k}"], [f"sums{k}"]))
        nodes.append(helper.make_node("Relu", [f"sums{k}"], [name := f"layer{k}"]))
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, a.shape)] for n, a in (("x", x), (name, expected))]
    build(helper.make_model(helper.make_graph(nodes, "layers", *ports, weights)))
    return x, expected


def only_kernel(threads):
    (row,) = json.loads(cli("bench", "model.so", "--profile", "--json", "--runs", 1, "--threads", threads).stdout)[
        "profile"
    ]
    return row


def assert_same_on_any_threads(x, expected):
    alone, *shared = (
        onnx_compile.InferenceSession("model.so", threads=n).run(None, {"x": x})[0] for n in (1, 7, 40, 96)
    )
    np.testing.assert_allclose(alone, expected, atol=1e-4)
    for y in shared:
        np.testing.assert_array_equal(y, alone)


def test_a_product_of_few_columns_is_cut_by_rows():
    assert_same_on_any_threads(*layers(190, 2000, 200))
    row = only_kernel(64)
    assert row["shared_rounds"] == 1
    assert row["cycles"] / row["busiest_cycles"] > 40


def test_threads_share_bands():
    assert_same_on_any_threads(*layers(29 * 97, 32, 256, 32))
    alone, shared = only_kernel(1), only_kernel(96)
    assert (alone["kind"], alone["shared_rounds"], alone["busiest_cycles"]) == ("bands", 0, alone["cycles"])
    assert shared["shared_rounds"] == 2
    assert shared["tasks"] > 4 * alone["tasks"]
