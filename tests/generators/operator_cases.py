"""Operators in forms that ONNX's node tests leave out: old opsets, dynamic shapes, edge values, other domains."""

import itertools
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
# Each model runs once for each of these.
DYNAMIC_SIZES = [{"n": 2, "h": 7, "w": 9}, {"n": 1, "h": 10, "w": 6}]
RANDOM = np.random.default_rng(0)


@dataclass
class Fed:
    """An input of the model. Arrays that are not wrapped in this are initializers."""

    shape: tuple
    dtype: type = np.float32
    value: np.ndarray | None = None

    def sample(self, sizes):
        return self.value if self.value is not None else random([sizes.get(d, d) for d in self.shape], self.dtype)


def random(shape, dtype=np.float32):
    if np.issubdtype(dtype, np.floating):
        return RANDOM.uniform(-1, 1, shape).astype(dtype)
    return RANDOM.integers(0, 2 if dtype is bool else 100, shape).astype(dtype)


def x(*shape, dtype=np.float32):
    return Fed(shape, dtype)


def weights(*shape, dtype=np.float32):
    return random(shape, dtype)


def fed(value):
    return Fed(value.shape, value.dtype, value)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def floats(*values):
    return np.array(values, np.float32)


class Case:
    def __init__(self, op, *inputs, outputs=1, opset=21, domain="", tolerance=2e-5, **attributes):
        self.op, self.tolerance = op, tolerance
        names = ["" if value is None else f"in{k}" for k, value in enumerate(inputs)]
        results = [f"out{k}" for k in range(outputs)] if isinstance(outputs, int) else outputs
        self.inputs = {name: value for name, value in zip(names, inputs, strict=True) if isinstance(value, Fed)}
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            op,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(v.dtype)), v.shape)
                for name, v in self.inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results if name],
            [
                numpy_helper.from_array(np.asarray(value), name)
                for name, value in zip(names, inputs, strict=True)
                if name and name not in self.inputs
            ],
        )
        opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid(domain, 3 if domain == ML else 1)] * bool(
            domain
        )
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        self.feeds = [{name: v.sample(sizes) for name, v in self.inputs.items()} for sizes in DYNAMIC_SIZES]


IMAGE = x("n", 4, "h", "w")
BYTES = x("n", 4, "h", "w", dtype=np.uint8)


def views():
    far = np.iinfo(np.int64)
    for start, end, step in [
        (1, far.max, 2),
        (-1, far.min, -1),
        (-20, 20, 3),
        (20, -20, -2),
        (5, 2, 1),
        (-1, far.max, 1),
        (-8, far.max, 1),
        (0, 1, 1),
        (-20, -30, -1),
    ]:
        yield Case("Slice", IMAGE, ints(start), ints(end), ints(-2), ints(step))
        yield Case("Slice", IMAGE, fed(ints(start)), fed(ints(end)), fed(ints(-2)), fed(ints(step)))
    yield Case("Slice", IMAGE, opset=9, starts=[1, -3], ends=[3, 100], axes=[1, 3])
    yield Case("Reshape", IMAGE, ints(0, 2, -1))
    yield Case("Reshape", IMAGE, fed(ints(0, -1, 2)))
    yield Case("Split", IMAGE, outputs=3, axis=2, num_outputs=3)
    yield Case("Split", IMAGE, outputs=2, opset=11, axis=1, split=[1, 3])
    yield Case("Tile", IMAGE, ints(2, 1, 0, 3))
    yield Case("Expand", x("n", 1, "w"), fed(ints(3, 2, 5, 1)))
    yield Case("Add", x("n", "h"), x("w", 2, 1))
    yield Case("Pad", IMAGE, opset=10, pads=[0, 0, 1, -1, 0, 0, 2, 3], value=1.5)
    for mode in ["reflect", "edge", "wrap"]:
        yield Case("Pad", IMAGE, ints(3, -2, -1, 2), None, ints(2, 3), mode=mode)


def windows():
    for auto_pad, stride in itertools.product(["SAME_UPPER", "SAME_LOWER", "VALID"], [1, 2]):
        settings = {"auto_pad": auto_pad, "strides": [stride, stride]}
        yield Case("Conv", IMAGE, weights(6, 2, 2, 3), weights(6), group=2, **settings)
        yield Case("ConvTranspose", IMAGE, weights(4, 3, 3, 4), weights(6), group=2, **settings)
        yield Case("MaxPool", IMAGE, kernel_shape=[3, 2], **settings)
    yield Case(
        "ConvTranspose",
        IMAGE,
        weights(4, 2, 2, 3),
        strides=[3, 2],
        dilations=[1, 2],
        pads=[1, 0, 0, 2],
        output_padding=[2, 1],
    )
    yield Case("ConvTranspose", IMAGE, weights(4, 1, 4, 3), weights(4), group=4, strides=[2, 3], pads=[1, 1, 1, 0])
    yield Case("ConvTranspose", x("n", 4, "w"), weights(4, 2, 16), strides=[8], pads=[4, 4])
    for ceil_mode, counted in itertools.product([0, 1], [0, 1]):
        settings = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 2, 1], "ceil_mode": ceil_mode}
        yield Case("AveragePool", IMAGE, count_include_pad=counted, **settings)
        yield Case("MaxPool", IMAGE, outputs=2, storage_order=counted, **settings)
    for length, pads in [(17, [8, 0, 16, 0]), (1000, [999, 0, 999, 0])]:
        yield Case("AveragePool", IMAGE, kernel_shape=[length, 2], strides=[3, 1], pads=pads)
        yield Case("MaxPool", IMAGE, outputs=2, kernel_shape=[length, 2], strides=[3, 1], pads=pads)
    for strides, counted in ([1, 1], 0), ([2, 1], 1):  # These go axis by axis.
        settings = {"kernel_shape": [9, 11], "strides": strides, "pads": [4, 6, 5, 5], "ceil_mode": counted}
        yield Case("AveragePool", IMAGE, count_include_pad=counted, **settings)
        yield Case("MaxPool", IMAGE, outputs=2, **settings)
    yield Case("GlobalLpPool", IMAGE, p=3)
    yield Case("LRN", IMAGE, size=3)


def resampling():
    mappings = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
    for mode, mapping in itertools.product(["nearest", "linear", "cubic"], mappings):
        settings = {"mode": mode, "coordinate_transformation_mode": mapping}
        yield Case("Resize", IMAGE, None, floats(1, 1, 2, 0.7), **settings)
        yield Case("Resize", IMAGE, None, None, ints(13, 1), axes=[2, 3], **settings)
    yield Case(
        "Resize", IMAGE, None, floats(1, 1, 3, 2), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    yield Case("Resize", IMAGE, None, floats(1, 1, 0.4, 0.5), mode="linear", antialias=1)
    yield Case("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10)
    yield Case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")
    grid = fed(2.5 * weights(1, 5, 6, 2))
    for mode, padding, corners in itertools.product(
        ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1]
    ):
        yield Case("GridSample", x(1, 2, "h", "w"), grid, mode=mode, padding_mode=padding, align_corners=corners)
    boxes = fed(np.array([[0, 0, 5, 6], [-3, 2, 4.5, 12], [1, 1, 1, 1]], np.float32))
    for opset, mode in itertools.product([10, 16], ["avg", "max"]):
        yield Case("RoiAlign", IMAGE, boxes, ints(0, 0, 0), opset=opset, mode=mode, output_height=2, output_width=3)


def reductions():
    for op in ["ReduceL2", "ReduceLogSumExp", "ReduceProd", "ReduceMean"]:
        yield Case(op, IMAGE, opset=11, axes=[-1, 1], keepdims=0)
        yield Case(op, IMAGE, fed(ints(-1, 1)), keepdims=0)
    yield Case("Hardmax", IMAGE, opset=11, axis=2)
    yield Case("CumSum", IMAGE, np.int64(2), exclusive=1, reverse=1)
    yield Case("TopK", IMAGE, outputs=2, opset=9, axis=2, k=3)
    yield Case("TopK", x("n", 12, "h", "w"), ints(3), outputs=2, axis=1, largest=0)
    yield Case("TopK", x("n", 12, "w"), ints(10), outputs=2, axis=1)
    # Rows that differ early, only late, or not at all.
    yield Case("Unique", x("h", 70, dtype=np.int64), outputs=4, axis=0)
    yield Case("Unique", fed(np.eye(300, dtype=np.float32)[[299, 5, 40, 298, 40, 270, 0]]), outputs=4, axis=0)
    yield Case("NonZero", x("n", "h", dtype=bool))
    yield Case("NonZero", fed(np.zeros((2, 3), np.float32)))
    yield Case("Unique", x("h", "w", dtype=np.int64), outputs=4, sorted=0)
    yield Case("Unique", fed(weights(9, 2, dtype=bool).astype(np.float32)), outputs=4, axis=0)
    for limit in [0, 3, 1000]:
        yield Case("NonMaxSuppression", x("n", "w", 4), x("n", 3, "w"), ints(limit), floats(0.1), floats(-0.5))
    yield Case("Det", x("n", 4, 4))
    yield Case("DFT", x("n", 100, 1), onesided=1, tolerance=2e-4)
    yield Case("DFT", x("n", 134, 3, 2), inverse=1, tolerance=2e-4)
    yield Case("STFT", x("n", 200, 1), np.int64(30), weights(64), tolerance=2e-4)
    for equation, shapes in {
        "bhw,bwk->bkh": [("n", "h", "w"), ("n", "w", 3)],
        "...ij,...jk": [("n", 1, "h", 4), (1, 3, 4, 2)],
        "ij,jk,kl->li": [("h", 3), (3, "w"), ("w", 2)],
        "iij,k->kj": [("h", "h", 2), ("w",)],
    }.items():
        yield Case("Einsum", *(x(*shape) for shape in shapes), equation=equation)


def recurrent():
    for (op, gates), direction in itertools.product(
        [("RNN", 1), ("GRU", 3), ("LSTM", 4)], ["reverse", "bidirectional"]
    ):
        ways = 2 if direction == "bidirectional" else 1
        states = [x(ways, 3, 5)] * (2 if op == "LSTM" else 1)
        parameters = [weights(ways, gates * 5, 4), weights(ways, gates * 5, 5), weights(ways, gates * 10)]
        settings = {"outputs": 1 + len(states), "direction": direction, "hidden_size": 5}
        yield Case(op, x("h", 3, 4), *parameters, **settings)
        extra = {
            "RNN": {"activations": ["Softsign"] * ways},
            "GRU": {"linear_before_reset": 1},
            "LSTM": {"input_forget": 1},
        }
        lengths = fed(ints(7, 0, 4, dtype=np.int32))
        yield Case(op, x("h", 3, 4), *parameters, lengths, *states, clip=0.8, **settings, **extra[op])


def quantized():
    scale, zero = np.float32(0.02), np.uint8(40)
    operand, matrix = (BYTES, scale, zero), weights(8, 5, dtype=np.uint8)
    columns = (abs(weights(5)) / 50, weights(5, dtype=np.uint8))
    output = (np.float32(0.0371), np.uint8(100))
    yield Case(
        "QLinearConv",
        *operand,
        weights(5, 4, 3, 3, dtype=np.uint8),
        *columns,
        *output,
        weights(5, dtype=np.int32),
        pads=[1] * 4,
    )
    yield Case("MatMulInteger", x("n", "h", 8, dtype=np.uint8), matrix, zero, columns[1])
    yield Case("DynamicQuantizeLinear", fed(np.zeros(3, np.float32)), outputs=3)
    rows = x("h", 8, dtype=np.uint8)
    for op, inputs, settings in [
        ("QLinearAdd", (*operand, *operand, *output), {}),
        ("QLinearMul", (*operand, *operand, *output), {}),
        ("QLinearSigmoid", (*operand, *output), {}),
        ("QLinearLeakyRelu", (*operand, *output), {"alpha": 0.3}),
        ("QLinearConcat", (*output, *operand, *operand), {"axis": 2}),
        ("QLinearGlobalAveragePool", (*operand, *output), {"channels_last": 1}),
        ("QLinearAveragePool", (*operand, *output), {"kernel_shape": [3, 3]}),
        ("QGemm", (rows, scale, zero, matrix, *columns, weights(5, dtype=np.int32), *output), {}),
        ("DynamicQuantizeMatMul", (x("n", "h", 8), matrix, *columns, weights(5)), {}),
        ("MatMulIntegerToFloat", (rows, matrix, scale, columns[0], zero, columns[1], weights(5)), {}),
    ]:
        yield Case(op, *inputs, domain=MICROSOFT, **settings)
    for bits, has_zero_points in itertools.product([4, 8], [False, True]):
        packed = weights(5, 3, 2 * bits, dtype=np.uint8)
        zero_points = weights(5, -(-3 * bits // 8), dtype=np.uint8) if has_zero_points else None
        settings = {"domain": MICROSOFT, "bits": bits, "block_size": 16, "tolerance": 2e-4}
        yield Case("MatMulNBits", x("n", "h", 40), packed, weights(5, 3), zero_points, K=40, N=5, **settings)
        yield Case(
            "GatherBlockQuantized", packed.reshape(5, -1), fed(ints([4, 0])), weights(5, 3), zero_points, **settings
        )


def fused():
    tokens, gain = x("n", "h", 8), weights(8)
    ids = fed(ints([3, 1, 0], [2, 2, 1], dtype=np.int32))
    embedding = (
        ids,
        ids,
        weights(4, 8),
        weights(5, 8),
        weights(4, 8),
        gain,
        gain,
        fed(ints([1, 1, 0], [1, 0, 0], dtype=np.int32)),
    )
    with_sum = {"outputs": ["y", "", "", "sum"], "epsilon": 1e-5}
    for op, inputs, settings in [
        ("Gelu", [tokens], {}),
        ("BiasGelu", [tokens, gain], {}),
        ("FastGelu", [tokens, gain], {}),
        ("QuickGelu", [tokens], {}),
        ("CDist", [x("h", 8), weights(21, 8)], {"metric": "euclidean"}),
        ("CDist", [x("h", 8), x("w", 8)], {"metric": "sqeuclidean"}),
        ("FusedMatMul", [x(8, "n", "h"), x("n", 3, 8)], {"transA": 1, "transB": 1, "transBatchA": 1, "alpha": 0.5}),
        ("FusedGemm", [x("h", 8), weights(8, 8), gain], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        (
            "FusedConv",
            [IMAGE, weights(4, 4, 1, 1), weights(4), IMAGE],
            {"activation": "Clip", "activation_params": [0.0, 0.5]},
        ),
        ("SkipLayerNormalization", [tokens, tokens, gain, weights(8), weights(8)], with_sum),
        ("SkipSimplifiedLayerNormalization", [tokens, tokens, gain], with_sum),
        ("EmbedLayerNormalization", embedding, {"outputs": 3}),
    ]:
        yield Case(op, *inputs, domain=MICROSOFT, **settings)
    yield Case("SimplifiedLayerNormalization", tokens, gain, axis=-1, epsilon=1e-5)


def attention():
    common = {"domain": MICROSOFT, "num_heads": 2}
    tokens, projection = x(2, 3, 8), (weights(8, 24), weights(24))
    flags = ints([1, 1, 0], [0, 1, 1], dtype=np.int32)
    for mask in [ints(3, 2, dtype=np.int32), ints(3, 2, 1, 0, dtype=np.int32), flags]:
        yield Case("Attention", tokens, *projection, fed(mask), None, x(1, 2, 3, 3), **common)
        yield Case(
            "MultiHeadAttention", tokens, tokens, tokens, weights(24), fed(flags if len(mask) > 2 else mask), **common
        )
    yield Case("Attention", tokens, *projection, None, x(2, 2, 2, "w", 4), outputs=2, unidirectional=1, **common)
    past = x(2, 2, "w", 4)
    yield Case("MultiHeadAttention", *[tokens] * 3, None, None, None, past, past, outputs=3, unidirectional=1, **common)
    yield Case("MultiHeadAttention", tokens, past, past, scale=0.3, **common)
    tables = (weights(12, 8), weights(12, 8))
    for positions, interleaved in [(ints(2), 0), (ints([0, 5, 2], [7, 8, 9]), 1)]:
        yield Case("RotaryEmbedding", x(2, 3, 32), fed(positions), *tables, domain=MICROSOFT, interleaved=interleaved)
    # New tokens, the length of the cache, and the total length in each batch.
    steps = [(4, 0, [4, 4]), (1, 5, [6, 4]), (3, 4, [7])]
    variants = [{}, {"do_rotary": 1}, {"local_window_size": 2}, {"softcap": 0.5, "smooth_softmax": 1}]
    for (count, cached, totals), settings in itertools.product(steps, variants):
        batch = len(totals)
        fresh, cache = x(batch, count, 32), x(batch, 2, cached, 16)
        lengths = (fed(ints(*totals, dtype=np.int32) - 1), fed(np.array(max(totals), np.int32)))
        inputs = (
            x(batch, count, 64),
            fresh,
            fresh,
            cache,
            cache,
            *lengths,
            *(tables if "do_rotary" in settings else ()),
        )
        yield Case("GroupQueryAttention", *inputs, outputs=3, domain=MICROSOFT, num_heads=4, kv_num_heads=2, **settings)


def attention_modes():
    common = {"domain": MICROSOFT, "num_heads": 2}
    queries, keys, past = x(2, 3, 8), x(2, "h", 8), x(2, 2, "w", 4)
    yield Case("MultiHeadAttention", queries, keys, keys, unidirectional=1, **common)
    yield Case("MultiHeadAttention", keys, queries, queries, unidirectional=1, **common)
    yield Case(
        "MultiHeadAttention", queries, keys, keys, None, None, None, past, past, outputs=3, unidirectional=1, **common
    )
    five, bias = x(2, 5, 8), x(2, 1, 3, 5)
    for mask in [ints(5, 2), ints([0, 0, 1, 1, 1], [1, 0, 1, 0, 0]), np.arange(30).reshape(2, 3, 5) % 3]:
        inputs = (queries, five, x(2, 5, 12), weights(28), fed(mask.astype(np.int32)), bias)
        for causal in (0, 1):
            yield Case("MultiHeadAttention", *inputs, mask_filter_value=-2.0, unidirectional=causal, **common)
    heads = x(2, 2, 5, 4)
    yield Case("MultiHeadAttention", queries, heads, heads, weights(24), **common)
    padded = fed(ints([0, 1, 1], [1, 1, 0], dtype=np.int32))
    yield Case(
        "Attention",
        queries,
        weights(8, 20),
        weights(20),
        padded,
        qkv_hidden_sizes=[8, 8, 4],
        unidirectional=1,
        **common,
    )

    tables = (weights(24, 8), weights(24, 8))
    grouped = {"outputs": 3, "domain": MICROSOFT, "num_heads": 4, "kv_num_heads": 2}
    # A first prompt of several tokens and of one, a later token, and a later prompt.
    for count, cached, totals in [(3, 0, [3, 3]), (1, 0, [1, 1]), (1, 5, [6, 4]), (3, 4, [7])]:
        batch, total = len(totals), max(totals)
        fresh, cache = x(batch, count, 32), x(batch, 2, cached, 16)
        state = (cache, cache, fed(ints(*totals, dtype=np.int32) - 1), fed(np.array(total, np.int32)))
        inputs = (x(batch, count, 64), fresh, fresh, *state)
        positions = fed(RANDOM.integers(0, 20, (batch, count)))
        yield Case("GroupQueryAttention", *inputs, *tables, positions, do_rotary=1, rotary_interleaved=1, **grouped)
        extras = (None, None, None, x(batch, 1, count, total), weights(4))
        yield Case("GroupQueryAttention", x(batch, count, 128), None, None, *state, *extras, scale=0.4, **grouped)
        yield Case("GroupQueryAttention", *inputs, *tables, causal=0, **grouped)


def recurrent_state():
    both = {"outputs": 2, "domain": MICROSOFT}
    for rule, (queries, keys, states) in zip(
        ["linear", "gated", "delta", "gated_delta"], [(2, 2, 2), (4, 2, 2), (2, 4, 4), (2, 2, 4)], strict=True
    ):
        inputs = (x("n", "h", queries * 4), x("n", "h", keys * 4), x("n", "h", states * 3), x("n", states, 4, 3))
        decay = x("n", "h", states * (4 if rule == "gated" else 1)) if "gated" in rule else None
        rate = x("n", "h", 1 if rule == "delta" else states) if "delta" in rule else None
        yield Case(
            "LinearAttention",
            *inputs,
            decay,
            rate,
            update_rule=rule,
            q_num_heads=queries,
            kv_num_heads=states,
            tolerance=2e-4,
            **both,
        )
    kernel = (weights(6, 1, 4), weights(6))
    yield Case("CausalConvWithState", x("n", 6, "h"), *kernel, activation="silu", **both)
    yield Case("CausalConvWithState", x("n", 6, 1), *kernel, x("n", 6, 6), dilation=2, ndim=1, **both)
    yield Case("CausalConvWithState", x("n", "h", 2, 3), *kernel, x("n", 3, 2, 3), channels_last=1, **both)


def retired():
    image = x("n", 3, "h", "w")
    yield Case("Crop", image, border=[1, 2, 3, 0], opset=7)
    yield Case("Crop", image, border=[1, 2, 0, 0], scale=[4, 3], opset=7)
    yield Case("ImageScaler", image, scale=0.5, bias=[1.0, -2.0, 3.0], opset=7)
    for op in ["Affine", "ScaledTanh", "ParametricSoftplus"]:
        yield Case(op, image, alpha=1.5, beta=-0.5, opset=7)
    yield Case("Scale", image, scale=3.0, opset=7)
    yield Case("ThresholdedRelu", image, alpha=0.25, opset=7)
    for across, scaled in [(0, 1), (1, 0)]:
        yield Case("MeanVarianceNormalization", image, across_channels=across, normalize_variance=scaled, opset=7)


def classical():
    rows = x("h", 3)
    trees = {
        "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 2, 0, 0, 1, 0, 0],
        "nodes_values": [0.1, 0, -0.2, 0, 0, 0.3, 0, 0],
        "nodes_truenodeids": [1, 0, 3, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0, 2, 0, 0],
    }

    def votes(prefix, targets, values):
        lists = {"treeids": [0, 0, 0, 1, 1], "nodeids": [1, 3, 4, 1, 2], "ids": targets, "weights": values}
        return {"domain": ML, **trees, **{f"{prefix}_{name}": value for name, value in lists.items()}}

    margins, shares = [0.5, -1.0, 0.25, 0.75, -0.125], [0.125, 0.5, 0.25, 0.3, 0.0]
    for aggregate in ["SUM", "AVERAGE", "MIN", "MAX"]:
        settings = votes("target", [0, 0, 0, 1, 1], margins)
        yield Case(
            "TreeEnsembleRegressor", rows, n_targets=2, aggregate_function=aggregate, base_values=[1.0, 2.0], **settings
        )
    for values, transform in itertools.product([margins, shares], ["NONE", "LOGISTIC"]):
        settings = {"outputs": 2, "post_transform": transform}
        # test_published_operators.py has positive margins, for which ONNX Runtime gives the less probable label.
        if values is margins or transform == "NONE":
            one_score = votes("class", [0] * 5, values)
            yield Case("TreeEnsembleClassifier", rows, classlabels_int64s=[0, 1], **settings, **one_score)
        yield Case(
            "TreeEnsembleClassifier",
            rows,
            classlabels_int64s=[7, 8, 9],
            **settings,
            **votes("class", [0, 1, 2, 0, 1], shares),
        )
    linear = {"coefficients": weights(9).tolist(), "intercepts": weights(3).tolist()}
    for op, inputs, settings in [
        (
            "LinearClassifier",
            [rows],
            {"outputs": 2, "classlabels_ints": [4, 5, 6], "post_transform": "SOFTMAX", **linear},
        ),
        ("LinearRegressor", [rows], {"targets": 3, **linear}),
        ("Scaler", [rows], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, 1.0]}),
        *(("Normalizer", [rows], {"norm": norm}) for norm in ["MAX", "L1", "L2"]),
        ("Imputer", [fed(floats([1, np.nan]))], {"imputed_value_floats": [5.0, 6.0], "replaced_value_float": np.nan}),
        ("OneHotEncoder", [fed(ints([1], [4], [9]))], {"cats_int64s": [4, 1]}),
        (
            "LabelEncoder",
            [fed(ints(1, 4, 9))],
            {"keys_int64s": [4, 1], "values_floats": [0.5, 2.0], "default_float": 7.0},
        ),
        ("FeatureVectorizer", [rows, rows], {"inputdimensions": [3, 3]}),
    ]:
        yield Case(op, *inputs, domain=ML, **settings)


FAMILIES = [views, windows, resampling, reductions, recurrent, quantized, fused, attention, classical]
FAMILIES += [attention_modes, recurrent_state, retired]
CASES = {f"{family.__name__}-{k}-{case.op}": case for family in FAMILIES for k, case in enumerate(family())}
