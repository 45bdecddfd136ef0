"""More cases as in operator_cases.py: the operators of quantizers, of mixtures of experts and of skl2onnx."""

import itertools

import numpy as np
from onnx import TensorProto

from operator_cases import MICROSOFT, ML, Case, fed, floats, ints, x

RANDOM = np.random.default_rng(1)


def uniform(*shape, low=-1.0, high=1.0):
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def octets(*shape, dtype=np.uint8, low=0, high=256):
    return RANDOM.integers(low, high, shape).astype(dtype)


def texts(*strings):
    return fed(np.array(strings, dtype=object))


def quantized_lstm():
    # Without a dot product of bytes, ONNX Runtime saturates on signed weights of more than 7 bits.
    for direction, dtype, by_column in [
        ("forward", np.int8, 0),
        ("bidirectional", np.int8, 1),
        ("reverse", np.uint8, 1),
    ]:
        ways = 2 if direction == "bidirectional" else 1
        low = -64 if dtype is np.int8 else 0
        matrices = [octets(ways, depth, 32, dtype=dtype, low=low, high=low + 128) for depth in (5, 8)]
        shape = (ways, 32) if by_column else (ways,)
        parameters = [uniform(*shape, low=0.002, high=0.01), np.full(shape, low + 64, dtype)] * 2
        optional = [None] * 5
        if by_column:
            optional = [uniform(ways, 64), None, x(ways, 1, 8), x(ways, 1, 8), uniform(ways, 24)]
        settings = {"domain": MICROSOFT, "outputs": 3, "direction": direction, "hidden_size": 8, "clip": 2.0}
        # A state next to a tie may round the other way, which moves a sum by up to 2/255 times a weight of 0.64.
        yield Case("DynamicQuantizeLSTM", x("h", 1, 5), *matrices, *optional, *parameters, **settings, tolerance=5e-3)
    # ONNX Runtime takes the range of the state over the sequences that a thread has, which moves the rounding.
    optional = [None, fed(ints(7, 0, 4, dtype=np.int32)), None, None, None]
    yield Case("DynamicQuantizeLSTM", x(7, 3, 5), *matrices, *optional, *parameters, **settings, tolerance=0.01)


def quantized_attention():
    for dtype, shape, mask, past in [
        (np.int8, (), fed(ints(3, 2, dtype=np.int32)), None),
        (np.uint8, (24,), fed(ints([1, 1, 0], [0, 1, 1], dtype=np.int32)), None),
        (np.int8, (1,), None, x(2, 2, 2, "w", 4)),
    ]:
        matrix = octets(8, 24, dtype=dtype, low=-64 if dtype is np.int8 else 0, high=64)
        scales = np.float32(0.02), uniform(*shape, low=0.002, high=0.01)
        zero_points = np.uint8(50), np.full(shape, 0 if dtype is np.int8 else 30, dtype)
        inputs = x(2, 3, 8, dtype=np.uint8), matrix, uniform(24), *scales, mask, *zero_points, past
        settings = {"outputs": 2, "unidirectional": 1} if past else {}
        yield Case("QAttention", *inputs, domain=MICROSOFT, num_heads=2, **settings)
    ids, mask = fed(ints([3, 1, 0], [2, 2, 1], dtype=np.int32)), fed(ints([1, 1, 0], [1, 0, 0], dtype=np.int32))
    stored = octets(4, 8), octets(5, 8), octets(4, 8), octets(8), octets(8)
    parameters = *uniform(5, low=0.002, high=0.01), *octets(5)
    yield Case("QEmbedLayerNormalization", ids, ids, *stored, mask, *parameters, domain=MICROSOFT, outputs=2)


def weight_only():
    for rows, depth, columns, block, code in [
        (("n", "h"), 64, 21, 32, 1),
        (("n",), 128, 40, 256, 0),
        (("n",), 64, 40, 16, 1),
        (("n",), 7, 5, 16, 0),
    ]:
        count = depth * columns
        inputs = x(*rows, depth), octets(-(-count // 2)), uniform(-(-count // block))
        settings = {"K": depth, "N": columns, "block_size": block, "quant_type": code}
        yield Case("MatMulBnb4", *inputs, domain=MICROSOFT, **settings)
    for groups, zero_points in [
        (RANDOM.permutation(64) // 16, None),
        (RANDOM.choice([0, 1, 3], 64), uniform(20, 4, high=15)),
        (np.arange(64) // 16, None),
    ]:
        inputs = x("n", "h", 64), octets(20, 4, 8), uniform(20, 4), zero_points, groups.astype(np.int32), uniform(20)
        yield Case("MatMulNBits", *inputs, domain=MICROSOFT, K=64, N=20, block_size=16, tolerance=2e-4)


def experts():
    swiglu = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0}
    for tokens, settings in [
        ("h", {**swiglu, "swiglu_limit": 0.7, "k": 2, "normalize_routing_weights": 1}),
        (200, {"activation_type": "gelu", "k": 3}),
        (1, {"activation_type": "silu", "k": 2}),
        ("n", {}),
    ]:
        outputs = 40 if "swiglu_fusion" in settings else 20
        layers = uniform(5, outputs, 12) / 3, uniform(5, outputs), uniform(5, 12, 20) / 3, uniform(5, 12)
        yield Case("MoE", x(1, tokens, 12), x(tokens, 5), *layers, domain=MICROSOFT, **settings)
    yield Case("MoE", x(3, 12), fed(np.zeros((3, 5), np.float32)), *layers, domain=MICROSOFT, k=2)
    for tokens, bits, block, has_zero_points, dtype in [
        ("h", 4, 0, False, np.float32),
        ("n", 8, 0, True, np.float32),
        (90, 4, 16, True, np.float32),
        ("h", 2, 16, False, np.float32),
        ("h", 4, 16, False, np.float16),
    ]:
        layers, zero_points = [], []
        for outputs, depth in [(96, 32), (32, 48)]:
            shape = (4, outputs, depth // block) if block else (4, outputs)
            scales = uniform(*shape, low=0.1, high=0.5) / 2**bits
            layers += [octets(4, outputs, depth * bits // 8), scales.astype(dtype), uniform(4, outputs).astype(dtype)]
            zero_points.append(octets(*shape[:-1], -(-shape[-1] * bits // 8)) if has_zero_points else None)
        shares = fed(uniform(tokens, 4, low=0.1)) if tokens == 90 else None
        inputs = x(tokens, 32, dtype=dtype), x(tokens, 4, dtype=dtype), *layers, None, None, None, *zero_points, None
        settings = {"k": 2, "expert_weight_bits": bits, "normalize_routing_weights": 1, **swiglu}
        settings |= {"tolerance": 2e-5 if dtype is np.float32 else 2e-3} | ({"block_size": block} if block else {})
        yield Case("QMoE", *inputs, shares, domain=MICROSOFT, **settings)


def geometry():
    # The zeros on the diagonal need pivoting.
    matrices = uniform(2, 3, 5, 5) * (1 - np.eye(5, dtype=np.float32)) + 4 * np.roll(np.eye(5, dtype=np.float32), 1, 0)
    yield Case("Inverse", fed(matrices), domain=MICROSOFT)
    yield Case("Inverse", x("h", "h", dtype=np.float64), domain=MICROSOFT, tolerance=1e-9)
    yield Case("Inverse", fed(matrices[0, 0].astype(np.float16)), domain=MICROSOFT, tolerance=1e-3)
    regions = floats([0, 0, 0, 30, 30], [0, 1, 3, 9, 5], [0, -9, -3, 4, 7], [0, 8, 8, 2, 2], [0, 40, 40, 50, 50])
    yield Case("MaxRoiPool", x("n", 11, "h", "w"), fed(regions), pooled_shape=[3, 2], spatial_scale=0.5)
    yield Case("MaxRoiPool", x(2, 2, 20, 20), fed(floats([1, 0, 2, 13, 19])), pooled_shape=[7, 7])


def support_vectors():
    def machine(kernel, supports, rows, pairs, gamma=0.4):
        return {
            "domain": ML,
            "kernel_type": kernel,
            "kernel_params": [gamma, 0.5, 3.0],
            "support_vectors": supports.ravel().tolist(),
            "coefficients": uniform(rows * len(supports)).tolist(),
            "rho": uniform(pairs).tolist(),
        }

    for kernel, counts, calibrated, transform in [
        ("RBF", [3, 1, 4, 2], True, "NONE"),
        ("POLY", [2, 3], True, "NONE"),
        ("SIGMOID", [2, 3, 2], False, "SOFTMAX"),
        ("LINEAR", [2, 3], False, "NONE"),
        ("RBF", [2, 3], False, "LOGISTIC"),
        ("RBF", [2, 2, 1], True, "PROBIT"),
    ]:
        classes = len(counts)
        pairs = classes * (classes - 1) // 2
        settings = machine(kernel, uniform(sum(counts), 3), classes - 1, pairs)
        if calibrated:
            settings |= {"prob_a": uniform(pairs, low=-3).tolist(), "prob_b": uniform(pairs).tolist()}
        labels = (
            {"classlabels_ints": [9, 7, 5, 3][:classes]}
            if calibrated
            else {"classlabels_strings": list("abc")[:classes]}
        )
        settings |= {"post_transform": transform, "tolerance": 2e-3 if transform == "PROBIT" else 2e-5}
        yield Case("SVMClassifier", x("h", 3), outputs=2, vectors_per_class=counts, **labels, **settings)
    linear = {"domain": ML, "kernel_params": [0.0] * 3, "rho": [0.5]}
    labels = {"outputs": 2, "classlabels_ints": [4, 5, 6]}
    yield Case("SVMClassifier", x("h", 2, dtype=np.int64), coefficients=uniform(6).tolist(), **labels, **linear)
    yield Case("SVMRegressor", x(4), coefficients=uniform(4).tolist(), **linear)
    yield Case("SVMRegressor", x("h", 3), n_supports=5, one_class=1, **machine("POLY", uniform(5, 3), 1, 1))
    # Far from the origin, or far apart for their gamma, distances must not come of cancelling squares.
    for supports in [uniform(20, 3) + 2000, uniform(20, 3) * 1000]:
        yield Case("SVMRegressor", fed(supports + uniform(20, 3)), n_supports=20, **machine("RBF", supports, 1, 1))


def two_leaves(target, votes, **settings):
    """A tree for two classes, with a row for each of its leaves."""
    settings |= {
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_nodeids": [0, 1, 2],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "nodes_values": [0.0] * 3,
        "nodes_featureids": [0] * 3,
        "nodes_treeids": [0] * 3,
        "class_nodeids": [1, 2],
        "class_treeids": [0, 0],
        "class_ids": [target] * 2,
        "class_weights": votes,
        "classlabels_strings": ["no", "yes"],
    }
    return Case("TreeEnsembleClassifier", fed(floats([-1], [1])), domain=ML, outputs=2, **settings)


def trees():
    yield two_leaves(0, [0.125, 0.375], base_values=[0.25])
    yield two_leaves(1, [0.125, 0.875])
    yield two_leaves(1, [-0.25, 0.375], post_transform="SOFTMAX")


def tokens():
    sentences = texts("The quick, brown_fox; a b!", "", "naïve café 日本語 🙂x\nnew line", "  aaab  12.5e3 KELVIN K")
    for settings in [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b", "mark": 1},
        {"tokenexp": ".", "pad_value": "<none>"},
        {"tokenexp": r"[^\s,]{1,3}?|\d+(\.\d*)?(?:e[[:digit:]])?", "mincharnum": 2},
        {"tokenexp": r"(?m)^\S+|.$|(?i:k[a-l]*)|[\x{e0}-\x{9fff}]+|\Ba*\Q, \E?", "pad_value": ""},
        {"separators": [""], "mark": 1},
        {"separators": [" ", r"[,;!\n]", "^a", "本"], "mincharnum": 2},
    ]:
        yield Case(
            "Tokenizer", sentences, domain=MICROSOFT, **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | settings
        )
    settings = {"domain": MICROSOFT, "mark": 1, "mincharnum": 1, "pad_value": "#", "separators": [" "]}
    yield Case("Tokenizer", texts(["a b", "c"], ["", "d e f"]), **settings)
    yield Case("Tokenizer", texts(" ", ""), **settings)
    # The letters of the fourth line change their number of bytes with their case.
    lines = texts("The", "the end", "ÉTÉ", "İẞ ıȺ 🙂", "x")
    for action, locale in [("LOWER", "C"), ("LOWER", "C.UTF-8"), ("UPPER", "C.UTF-8")]:
        yield Case("StringNormalizer", lines, stopwords=["the", "été"], case_change_action=action, locale=locale)


def word_counts():
    pool = ["a", "bé", "c", "a", "bé", "c", "c", "long word", "a", "a", "bé", "a", "c", "c", "c"]
    words = RANDOM.choice(["a", "bé", "c", "long word", "long words", ""], (3, 40)).astype(object)
    numbers = {word: 1000**k - 5 for k, word in enumerate(sorted({*pool, *words.flat}))}
    for given, mode, shortest, skips in [(words, "TF", 1, 0), (words[0], "TFIDF", 2, 2), (words[:, :2], "IDF", 1, 5)]:
        settings = {"mode": mode, "min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skips}
        settings |= {
            "ngram_counts": [0, 3, 9],
            "ngram_indexes": [7, 0, 2, 1, 3, 6, 5, 4],
            "weights": uniform(8).tolist(),
        }
        yield Case("TfIdfVectorizer", fed(given), pool_strings=pool, **settings)
    yield Case(
        "TfIdfVectorizer", fed(np.vectorize(numbers.get)(words)), pool_int64s=[*map(numbers.get, pool)], **settings
    )


def number_texts():
    for dtype in [np.int8, np.uint16, np.int32, np.int64, np.uint64]:
        limits = np.iinfo(dtype)
        values = np.array([limits.min, limits.max, 0, 9, 10, 99, 100, limits.max // 7, limits.min // 3], dtype)
        yield Case("Cast", fed(values.reshape(3, 3)), to=TensorProto.STRING)
    yield Case("Cast", x("h", dtype=bool), to=TensorProto.STRING)
    edges = [0, -0.0, np.nan, np.inf, -np.inf, 1, 0.1, 1e-4, 1e-5, 1e7, 1e8, 99999999.5, 1.00390625, 123456785, 120]
    decimals = [
        float(f"{digits}5e{power}") for digits, power in itertools.product(range(31415926, 31415936), [-30, -8, 0, 9])
    ]
    for dtype in [np.float16, np.float32, np.float64]:
        anything = octets(2000 * np.dtype(dtype).itemsize).view(dtype)
        with np.errstate(all="ignore"):
            yield Case(
                "Cast", fed(np.concatenate([np.array(edges + decimals, dtype), anything])), to=TensorProto.STRING
            )
    normal = anything[(abs(anything) > 1e-300) & (abs(anything) < 1e300)]
    spelled = ["0", "-0", " 12 ", "+.5", "5.", "1e", "1E+2x", "00.00125", "inf", "-INFINITY", "NaN", "9007199254740993"]
    spelled += ["1" + "0" * 30, "0." + "0" * 30 + "7", "1234567890123456789.5", "1.5.2", "0e99999999999999"]
    for to in [TensorProto.DOUBLE, TensorProto.FLOAT]:
        yield Case("Cast", texts(*spelled, *map(repr, normal.tolist())), to=to, tolerance=0)
    whole = ["0", "\t-12 ", "+7up", "1.9", "1e2", "300", "0" * 30 + "5", str(2**63 - 1), str(-(2**63))]
    for to in [TensorProto.INT64, TensorProto.INT8, TensorProto.BOOL]:
        yield Case("Cast", texts(*whole), to=to)
    yield Case("Cast", texts(*whole, str(2**64 - 1)), to=TensorProto.UINT64)
    yield Case("Cast", texts("a", "bc"), to=TensorProto.STRING)
    yield Case("CastLike", x("h", dtype=np.int32), texts("like"))
    yield Case("CastLike", texts("1.5"), x(1))


FAMILIES = [
    quantized_lstm,
    quantized_attention,
    weight_only,
    experts,
    geometry,
    support_vectors,
    trees,
    tokens,
    word_counts,
    number_texts,
]
CASES = {f"{family.__name__}-{k}-{case.op}": case for family in FAMILIES for k, case in enumerate(family())}
