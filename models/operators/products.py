"""Matrix products and convolutions of other forms than the tuned ones."""

from collections.abc import Iterator
from typing import Any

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
    upwards: dict[str, Any] = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    yield "conv_transpose_3x3", node("ConvTranspose", x(1, 128, 64, 64, dynamic=(2, 3)), w(128, 64, 3, 3), **upwards)
    yield "conv5x5", node("Conv", x(1, 48, 60, 80, dynamic=(2, 3)), w(64, 48, 5, 5), w(64), pads=[2] * 4)
    yield "conv3x3_stride_2", node("Conv", x(4, 128, 29, 29, dynamic=(0,)), w(256, 128, 3, 3), strides=[2, 2])
    yield "conv_transpose_to_image", node("ConvTranspose", x(1, 64, 96, 96), w(64, 3, 4, 4), strides=[2, 2])
    yield "conv_transpose3d", node("ConvTranspose", x(1, 64, 12, 16, 16), w(64, 32, 2, 2, 2), strides=[2] * 3)
    yield "conv_transpose_depthwise", node("ConvTranspose", x(1, 64, 56, 56), w(64, 1, 3, 3), group=64, **upwards)
    yield "conv1d_filter_bank", node("Conv", x(1, 1, 48000, dynamic=(2,)), w(512, 1, 10), strides=[5])
    yield "einsum_bilinear", node("Einsum", x(64, 96), x(32, 96, 96), x(64, 96), equation="bi,oij,bj->bo")
    yield "einsum_row_dots", node("Einsum", x(4000, 256, dynamic=(0,)), x(4000, 256, dynamic=(0,)), equation="bi,bi->b")
    yield "matmul_long_sum", node("MatMul", x(16, 100000), x(100000, 16))
    yield "matmul_outer_product", node("MatMul", x(64, 200, 1, dynamic=(0,)), x(64, 1, 200, dynamic=(0,)))
