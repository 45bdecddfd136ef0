import numpy as np
import onnxruntime
import pytest

import onnx_compile
from helpers import build
from operator_cases import CASES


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
            np.testing.assert_allclose(actual, expected, rtol=case.tolerance, atol=case.tolerance, strict=True)
