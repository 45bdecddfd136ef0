"""GridSample at coordinates that have no place in the image, where ONNX Runtime's results are undefined."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from helpers import build
from onnx_compile import InferenceSession

MODEL = """
<ir_version: 10, opset_import: ["": 20]>
sample (float[1, 3, h, 2] image, float[1, 1, 5, 2] grid) => (float[1, 3, 1, 5] y) {
    y = GridSample<padding_mode = "PADDING">(image, grid)
}
"""


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("zeros", [np.nan, np.nan, 0, 0, 1]), ("border", [np.nan, 1, 1, 1, 1]), ("reflection", [np.nan, np.nan, 1, 1, 1])],
)
def test_far_and_missing_coordinates(padding, expected):
    session = InferenceSession(build(onnx.parser.parse_model(MODEL.replace("PADDING", padding))))
    grid = np.array([[[[x, 0] for x in (np.nan, np.inf, -1e30, 3e9, 0)]]], np.float32)
    # The heights choose either kernel, and an empty image has nothing to read.
    for height in (2, 64, 0):
        (y,) = session.run(None, {"image": np.ones((1, 3, height, 2), np.float32), "grid": grid})
        assert_array_equal(y[0, :, 0], [expected if height else [0] * 5] * 3)
