"""Selections, scans, scatters and Fourier transforms, at other sizes, axes and types than those in tuned.py."""

from collections.abc import Iterator

import numpy as np

from operators.examples import Example, Input, boxes, indices, ints, node, rng, x


def more_examples() -> Iterator[tuple[str, Example]]:
    yield "top_k_smallest_of_columns", node("TopK", x(4000, 96, dynamic=(0,)), ints(20), outputs=2, axis=0, largest=0)
    yield "top_k_of_experts", node("TopK", x(4096, 64, dynamic=(0,)), ints(8), outputs=2)
    yield "arg_min_of_codebook", node("ArgMin", x(3000, 1024, dynamic=(0, 1)), axis=1, select_last_index=1)
    counts = Input(rng.integers(0, 9, (64, 8192)), dynamic=(0, 1))
    yield "cumulative_sum_backwards", node("CumSum", counts, np.array(1), exclusive=1, reverse=1)
    scattered = x(2048, 512), indices(512, 2048, 256), x(2048, 256)
    yield "scatter_max_along_rows", node("ScatterElements", *scattered, axis=1, reduction="max")
    detections = Input(boxes(12000, 800)[None], (1,)), Input(rng.uniform(0, 1, (1, 1, 12000)).astype(np.float32), (2,))
    yield "suppression_of_proposals", node("NonMaxSuppression", *detections, ints(2000), np.array([0.7], np.float32))
    yield "fourier_of_prime_length", node("DFT", x(8, 1009, 2, dynamic=(0,)), None, np.array(1), inverse=1)
    yield "fourier_of_open_length", node("DFT", x(2, 16384, 1, dynamic=(0, 1)), None, np.array(1), onesided=1)
    yield "fourier_of_65536_points", node("DFT", x(1, 65536, 2), None, np.array(1))
    yield "top_k_of_channels", node("TopK", x(1, 21, 128, 128), ints(3), outputs=2, axis=1)
    yield "arg_max_of_short_rows", node("ArgMax", x(100000, 10, dynamic=(0, 1)), axis=1)
    # ONNX Runtime's threads lose updates that collide, so each row gets one.
    points = x(100000, 4), Input(rng.permutation(100000)[:, None]), x(100000, 4)
    yield "scatter_add_short_rows", node("ScatterND", *points, reduction="add")
    yield "scatter_histogram", node("ScatterElements", x(256), indices(256, 500000), x(500000), reduction="add")
    kept = Input(rng.uniform(size=5000) < 0.5, (0,))
    yield "compress_wide_rows", node("Compress", x(5000, 256, dynamic=(0, 1)), kept, axis=0)
    yield "unique_wide_rows", node("Unique", indices(2, 300, 512), outputs=4, axis=0)
