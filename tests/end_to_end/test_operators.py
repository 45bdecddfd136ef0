import numpy as np
import onnxruntime
import pytest

import onnx_compile
import operator_cases
import published_operator_cases
from helpers import build

CASES = operator_cases.CASES | published_operator_cases.CASES


def reference_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_operator_agrees_with_onnxruntime(case):
    reference = reference_session(case.model)
    session = onnx_compile.InferenceSession(build(case.model))
    for feeds in case.feeds:
        for actual, expected in zip(session.run(None, feeds), reference.run(None, feeds), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=case.tolerance, atol=case.tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def test_random_nodes_have_their_distributions_and_are_independent():
    layers = [f"n{k} = RandomNormalLike<mean = 2.0, scale = 3.0>(x) y{k + 1} = Add(y{k}, n{k})" for k in range(9)]
    model = f"""noise (float[n] x) => (float[n] y9, float[200, 500] flat) {{
        y0 = Identity(x) {" ".join(layers)}
        flat = RandomUniform<shape = [200, 500], low = -1.0, high = 3.0, seed = 5.0>()
    }}"""
    total, flat = onnx_compile.InferenceSession(build(model)).run(None, {"x": np.zeros(100_000, np.float32)})
    # Nine independent draws: the means add up, and so do the variances.
    np.testing.assert_allclose([total.mean(), total.std()], [18, 9], rtol=0.01)
    np.testing.assert_allclose(np.histogram(flat, bins=4, range=(-1, 3))[0], 25_000, rtol=0.03)
    assert (flat.min() >= -1, flat.max() < 3) == (True, True)
