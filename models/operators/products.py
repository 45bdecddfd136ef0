"""Matrix products and convolutions of other forms than the tuned ones."""

from collections.abc import Iterator

import numpy as np

from operators.examples import Example, node, w, x


def more_examples() -> Iterator[tuple[str, Example]]:
    yield "matmul_rows_times_run_time_matrix", node("MatMul", x(3, 3000, dynamic=(0,)), x(3000, 1500))
    yield "matmul_matrix_times_vector", node("MatMul", x(6000, 768, dynamic=(0,)), x(768))
    yield "gemm_transposed_left", node("Gemm", x(4000, 160, dynamic=(0,)), x(4000, 200, dynamic=(0,)), transA=1)
    poses = [x(5000, 6, 6, dynamic=(0,), dtype=np.float64) for _ in range(2)]
    yield "matmul_small_float64", node("MatMul", *poses)
    yield "conv1x1_alone", node("Conv", x(2, 96, 56, 56, dynamic=(0, 2, 3)), w(40, 96, 1, 1), w(40))
    yield "conv7x7_stride_2", node("Conv", x(1, 3, 384, 384), w(64, 3, 7, 7), strides=[2, 2], pads=[3] * 4)
    yield "conv1d_groups_of_48", node("Conv", x(1, 768, 250, dynamic=(2,)), w(768, 48, 128), pads=[64, 64], group=16)
    upwards = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    yield "conv_transpose_3x3", node("ConvTranspose", x(1, 128, 64, 64, dynamic=(2, 3)), w(128, 64, 3, 3), **upwards)
