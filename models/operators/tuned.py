"""Single operators at the sizes that real models use. The generators were tuned on these."""

from collections.abc import Iterator

import numpy as np

from operators.examples import Example, Input, boxes, floats, forest, graph, indices, ints, node, rng, w, x


def patterns() -> Iterator[tuple[str, Example]]:
    """A few nodes together, where one pass can hide a fast form from another."""

    def codes(*shape: int) -> np.ndarray:
        return rng.integers(-60, 60, shape).astype(np.int8)

    loop = """(float[1,400] x) => (float[1,400] y) {
        y, unchanged = Loop(trips, "", x, w) <body = step (int64 i, bool go, float[1,400] h, float[400,400] m)
            => (bool more, float[1,400] next, float[400,400] same) {
            more = Identity(go)  p = MatMul(h, m)  next = Tanh(p)  same = Identity(m) }> }"""
    yield "loop_carries_its_weights", graph(loop, {"x": floats(1, 400)}, trips=np.array(50), w=w(400, 400) / 2)
    scaled = """(float[1,1024] x) => (float[1,1024] y) {
        m = DequantizeLinear<axis = 0, block_size = 32>(q, s)  p = MatMul(x, m)  y = Mul(p, gain) }"""
    weights = {"q": codes(1024, 1024), "s": w(32, 1024), "gain": w(1024)}
    yield "quantized_weights_then_scale", graph(scaled, {"x": floats(1, 1024)}, **weights)
    masked = """(float[8,1024,64] q, float[8,64,1024] k, float[8,1024,64] v) => (float[8,1024,64] y) {
        s = MatMul(q, k)  m = Where(causal, s, fill)  p = Softmax(m)  y = MatMul(p, v) }"""
    feeds = {"q": w(8, 1024, 64), "k": floats(8, 64, 1024), "v": floats(8, 1024, 64)}
    yield "attention_masked_by_1e9", graph(masked, feeds, causal=np.tri(1024, dtype=bool), fill=np.array(-1e9, "f"))


def operators() -> Iterator[tuple[str, Example]]:
    image, hw = (1, 64, 120, 160), (0, 2, 3)
    yield "conv3x3_dynamic_image", node("Conv", x(*image, dynamic=hw), w(64, 64, 3, 3), pads=[1] * 4)
    yield "conv3x3_dilated", node("Conv", x(1, 128, 48, 48), w(128, 128, 3, 3), pads=[6] * 4, dilations=[6, 6])
    yield "conv3x3_groups_of_8", node("Conv", x(1, 256, 28, 28), w(256, 8, 3, 3), pads=[1] * 4, group=32)
    yield "conv_to_3_channels", node("Conv", x(1, 64, 256, 256), w(3, 64, 3, 3), pads=[1] * 4)
    yield "conv_weights_at_run_time", node("Conv", x(1, 128, 32, 32), x(128, 128, 3, 3), pads=[1] * 4)
    yield "conv_depthwise_dynamic", node("Conv", x(*image, dynamic=hw), w(64, 1, 5, 5), pads=[2] * 4, group=64)
    yield "conv1d_dilated", node("Conv", x(1, 128, 8000, dynamic=(2,)), w(128, 128, 7), pads=[9, 9], dilations=[3])
    yield "conv1d_depthwise_31", node("Conv", x(1, 256, 750, dynamic=(2,)), w(256, 1, 31), pads=[15, 15], group=256)
    yield "conv1d_one_channel_out", node("Conv", x(1, 32, 64000, dynamic=(2,)), w(1, 32, 7), pads=[3, 3])
    yield "conv3d", node("Conv", x(1, 32, 16, 32, 32), w(32, 32, 3, 3, 3), pads=[1] * 6)
    yield "conv_transpose1d", node("ConvTranspose", x(1, 256, 400, dynamic=(2,)), w(256, 128, 16), strides=[8])
    yield "conv_transpose2d", node("ConvTranspose", x(1, 128, 40, 40), w(128, 64, 4, 4), strides=[2, 2], pads=[1] * 4)
    yield "matmul_both_at_run_time", node("MatMul", x(512, 512), x(512, 512))
    yield "matmul_all_dynamic", node("MatMul", x(8, 200, 200, dynamic=(0, 1, 2)), x(8, 200, 200, dynamic=(0, 1, 2)))
    yield "matmul_many_small", node("MatMul", x(4096, 4, 4), x(4096, 4, 4))
    yield "matmul_query_against_index", node("Gemm", x(1, 384), x(20000, 384), transB=1)
    yield "matmul_float64", node("MatMul", x(256, 256, dtype=np.float64), w(256, 256, dtype=np.float64))
    yield "matmul_8_rows", node("MatMul", x(8, 2048, dynamic=(0,)), w(2048, 2048))
    yield "einsum_relative_position", node("Einsum", x(12, 32, 32, 64), x(32, 32, 64), equation="bhwc,hkc->bhwk")
    for name, op, gates in (("lstm", "LSTM", 4), ("gru", "GRU", 3)):
        weights = w(2, gates * 128, 128), w(2, gates * 128, 128), w(2, 2 * gates * 128)
        yield name, node(op, x(200, 1, 128, dynamic=(0,)), *weights, hidden_size=128, direction="bidirectional")
    yield "top_k_of_vocabulary", node("TopK", x(1, 150000), ints(50), outputs=2)
    yield "top_k_of_rows", node("TopK", x(512, 1000, dynamic=(0,)), ints(5), outputs=2)
    yield "top_k_whole_sort", node("TopK", x(1, 50000), ints(50000), outputs=2)
    yield "arg_max_of_vocabulary", node("ArgMax", x(8, 150000), axis=1)
    yield "arg_max_of_channels", node("ArgMax", x(1, 21, 512, 512), axis=1)
    scores = Input(rng.uniform(0, 1, (1, 20, 3000)).astype(np.float32) ** 8)
    limits = ints(100), np.array([0.5], np.float32), np.array([0.25], np.float32)
    yield "non_max_suppression", node("NonMaxSuppression", Input(boxes(3000, 640)[None]), scores, *limits)
    regions = x(1, 256, 50, 68), Input(boxes(200, 50)), Input(np.zeros(200, np.int64))
    yield "roi_align", node("RoiAlign", *regions, output_height=7, output_width=7, sampling_ratio=2)
    yield "grid_sample", node("GridSample", x(8, 32, 80, 80), Input(floats(8, 300, 16, 2, scale=0.5)))
    twice = np.array([1, 1, 2, 2], np.float32)
    for mode in ("nearest", "linear", "cubic"):
        yield f"resize_{mode}", node("Resize", x(1, 32, 120, 160, dynamic=hw), None, twice, mode=mode)
    photo = x(1, 3, 1080, 1920, dynamic=(2, 3))
    yield "resize_antialias", node("Resize", photo, None, None, ints(1, 3, 224, 224), mode="linear", antialias=1)
    yield "max_pool_13", node("MaxPool", x(1, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)
    yield "max_pool_dynamic", node("MaxPool", x(*image, dynamic=hw), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    yield "average_pool", node("AveragePool", x(*image), kernel_shape=[3, 3], pads=[1] * 4)
    yield "local_response_norm", node("LRN", x(1, 96, 55, 55), size=5)
    yield "instance_norm", node("InstanceNormalization", x(*image, dynamic=hw), w(64), w(64))
    yield "softmax_of_channels", node("Softmax", x(1, 21, 256, 256), axis=1)
    yield "softmax_of_pairs", node("Softmax", x(200000, 2), axis=1)
    yield "softmax_of_vocabulary", node("Softmax", x(1, 150000))
    yield "sum_of_everything", node("ReduceSum", Input(np.abs(floats(2000, 2000))))
    yield "sum_of_columns", node("ReduceSum", x(4000, 768, dynamic=(0,)), ints(0))
    yield "cumulative_sum", node("CumSum", x(9, 100000, dynamic=(1,)), np.array(1))
    yield "cumulative_sum_of_columns", node("CumSum", x(2000, 512), np.array(0))
    yield "transpose_to_channels_last", node("Transpose", x(*image, dynamic=hw), perm=[0, 2, 3, 1])
    yield "transpose_photo", node("Transpose", x(1, 720, 1280, 3), perm=[0, 3, 1, 2])
    yield "depth_to_space", node("DepthToSpace", x(1, 48, 180, 320), blocksize=4, mode="CRD")
    yield "pad_reflect", node("Pad", x(*image, dynamic=hw), ints(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect")
    yield "gather_rows", node("Gather", w(30000, 256), indices(30000, 32, 128))
    yield "gather_elements", node("GatherElements", x(12, 128, 512), indices(512, 12, 128, 128), axis=2)
    edges = Input(np.repeat(rng.integers(0, 5000, (40000, 1)), 64, axis=1))
    yield "scatter_add_edges", node("ScatterElements", x(5000, 64), edges, x(40000, 64), reduction="add")
    yield "scatter_rows", node("ScatterND", x(20000, 64), Input(rng.permutation(20000)[:8000, None]), x(8000, 64))
    yield "non_zero", node("NonZero", Input(rng.uniform(size=(1000, 1000)) < 0.05))
    yield "compress", node("Compress", x(100000, 8), Input(rng.uniform(size=100000) < 0.3), axis=0)
    yield "unique", node("Unique", indices(5000, 100000))
    yield "one_hot", node("OneHot", indices(1000, 2000), np.array(1000), np.array([0, 1], np.float32))
    window = np.hanning(512).astype(np.float32)
    yield "short_time_fourier", node("STFT", x(1, 160000, 1, dynamic=(1,)), np.array(160), window)
    yield "fourier_4096", node("DFT", x(16, 4096, 2), None, np.array(1))
    yield "power_of_signed_values", node("Pow", x(1000, 1000), np.array(5, np.float32))
    yield "arc_tangent", node("Atan", x(1000, 1000))
    yield "softplus", node("Softplus", x(1000, 1000))
    yield "exp_float64", node("Exp", x(500, 1000, dtype=np.float64))
    trees = forest(300, 7, 30)
    for name, rows in (("trees_one_row", 1), ("trees_many_rows", 2000)):
        yield name, node("TreeEnsembleRegressor", x(rows, 30, dynamic=(0,)), domain="ai.onnx.ml", **trees)
