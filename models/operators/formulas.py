"""Windows, reductions and movements of data, at other sizes, axes and element types than those in tuned.py."""

from collections.abc import Iterator

import numpy as np

from operators.examples import Example, Input, ints, node, rng, w, x


def more_examples() -> Iterator[tuple[str, Example]]:
    blur = node("Conv", x(1, 3, 720, 1280, dynamic=(2, 3)), w(3, 1, 7, 7), pads=[3] * 4, strides=[2, 2], group=3)
    yield "conv_blur_and_halve_photo", blur
    signal = x(8, 128, 3000, dynamic=(0, 2))
    yield "average_pool1d_strided", node("AveragePool", signal, kernel_shape=[5], strides=[3], pads=[2, 2])
    volume = x(1, 32, 24, 56, 56)
    yield "max_pool3d", node("MaxPool", volume, kernel_shape=[3, 3, 3], strides=[1, 2, 2], pads=[1] * 6)
    yield "log_softmax_of_10_classes", node("LogSoftmax", x(50000, 10, dynamic=(0,)), axis=1)
    yield "max_over_points", node("ReduceMax", x(4, 16384, 64, dynamic=(0, 1)), ints(1), keepdims=0)
    yield "space_to_depth", node("SpaceToDepth", x(1, 16, 320, 320, dynamic=(2, 3)), blocksize=2)
    frames = Input(rng.integers(0, 256, (4, 3, 480, 640), np.uint8), (0, 2, 3))
    yield "transpose_bytes_to_pixels", node("Transpose", frames, perm=[0, 2, 3, 1])
    half = x(1, 96, 96, 96, dynamic=(2, 3), dtype=np.float16)
    yield "pad_edge_float16", node("Pad", half, ints(0, 0, 2, 1, 0, 0, 2, 1), mode="edge")
    yield from windows()
    yield from rows()


def windows() -> Iterator[tuple[str, Example]]:
    yield "average_pool_of_tiles", node("AveragePool", x(1, 256, 56, 56), kernel_shape=[7, 7], strides=[7, 7])
    yield "max_pool_of_small_planes", node("MaxPool", x(8, 512, 10, 10), kernel_shape=[5, 5], pads=[2] * 4)
    image = x(1, 96, 112, 112, dynamic=(2, 3))
    yield "conv_depthwise_strided", node("Conv", image, w(96, 1, 3, 3), pads=[1] * 4, strides=[2, 2], group=96)
    yield "conv_depthwise_7x7", node("Conv", x(1, 384, 14, 14), w(384, 1, 7, 7), pads=[3] * 4, group=384)
    yield "conv3d_depthwise", node("Conv", x(1, 48, 16, 28, 28), w(48, 1, 3, 3, 3), pads=[1] * 6, group=48)
    enlarge = node("ConvTranspose", x(1, 64, 64, 64), w(64, 1, 4, 4), pads=[1] * 4, strides=[2, 2], group=64)
    yield "conv_transpose_depthwise", enlarge


def rows() -> Iterator[tuple[str, Example]]:
    yield "softmax_of_20_classes", node("Softmax", x(40000, 20, dynamic=(0,)), axis=1)
    yield "softmax_of_short_open_rows", node("Softmax", x(50000, 6, dynamic=(0, 1)), axis=1)
    photo = x(1, 480, 640, 3, dynamic=(1, 2))
    yield "pad_reflect_pixels", node("Pad", photo, ints(0, 8, 8, 0, 0, 8, 8, 0), mode="reflect")
    yield "transpose_open_pixels", node("Transpose", x(1, 480, 640, 3, dynamic=(0, 1, 2, 3)), perm=[0, 3, 1, 2])
