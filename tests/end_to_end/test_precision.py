"""The options of precision against NumPy, and quantized models against ONNX Runtime."""

import ctypes
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import emulated
import onnx_compile
from helpers import COMPILER, cli, save

WIDTH = 96
# A CPU with dot products of bfloat16 would round the activations too.
ONLY_WEIGHTS = ("--disable-pass", "round-products")


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def model_of(nodes, weights, feeds):
    inputs = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name=nodes[-1].output[0])], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run(model, feeds, *flags):
    """The output, and what the compiler said."""
    path = f"model{len(list(Path().glob('*.so')))}.so"
    said = cli(save(model), "-o", path, "--report", "report.json", *flags).stderr
    return onnx_compile.InferenceSession(path).run(None, feeds)[0], said


def weight_bytes():
    return json.loads(Path("report.json").read_text())["memory"]["weight_bytes"]


def product(weights, x):
    return model_of([helper.make_node("MatMul", ["x", "w"], ["y"], "fc")], {"w": weights}, {"x": x})


def layers(weights, x):
    """Blocks that the compiler turns into calls of one function."""
    nodes, value = [], "x"
    for k in range(len(weights) // 2):
        for part, name in enumerate(("up", "down")):
            out = f"/layers.{k}/{name}"
            nodes.append(helper.make_node("MatMul", [value, f"w{2 * k + part}"], [out], out))
            for step, operator in enumerate(("Tanh", "Neg", "Sin", "Neg")):
                value = f"{out}/{step}"
                nodes.append(helper.make_node(operator, [nodes[-1].output[0]], [value], value))
    return model_of(nodes, {f"w{k}": w for k, w in enumerate(weights)}, {"x": x})


def through_layers(weights, x):
    for w in weights:
        x = np.sin(np.tanh(x.astype(np.float64) @ w.astype(np.float64)))
    return x


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_weights_are_rounded_and_sums_are_not(precision, dtype):
    weights, x = [random(WIDTH, WIDTH, seed=k) / 8 for k in range(8)], random(9, WIDTH)
    y, said = run(layers(weights, x), {"x": x}, "--precision", precision, *ONLY_WEIGHTS)
    np.testing.assert_allclose(y, through_layers([w.astype(dtype) for w in weights], x), atol=2e-6)
    assert weight_bytes() < 0.51 * sum(w.nbytes for w in weights)
    assert "warning" not in said


@pytest.mark.parametrize(("pattern", "kept"), [(r"layers\.0/", {0, 1}), (r"s\.2/down", {5}), ("up$", {0, 2, 4, 6})])
def test_nodes_of_a_repeated_block_keep_their_precision(pattern, kept):
    weights, x = [random(WIDTH, WIDTH, seed=k) / 8 for k in range(8)], random(2, WIDTH)
    y, _ = run(layers(weights, x), {"x": x}, "--precision", "bf16", "--keep-fp32", pattern, *ONLY_WEIGHTS)
    rounded = [w if k in kept else w.astype(ml_dtypes.bfloat16) for k, w in enumerate(weights)]
    np.testing.assert_allclose(y, through_layers(rounded, x), atol=2e-6)


def test_options_that_do_nothing_or_are_wrong_say_so():
    x = random(1, 4)
    _, said = run(product(random(4, 4), x), {"x": x}, "--quantize-weights", "int8", "--keep-fp32", "absent")
    assert '"absent" matches no node' in said
    assert "no weights to quantize" in said
    assert "regular expression" in cli("model.onnx", "--precision", "fp16", "--keep-fp32", "(", status=2).stderr


def test_large_weights_are_clipped_and_infinities_kept():
    x = np.ones((1, 1), np.float32)
    y, said = run(product(np.float32([[1e6, -7e4, -np.inf, 65504, 0.5]]), x), {"x": x}, "--precision", "fp16")
    np.testing.assert_array_equal(y, [[65504, -65504, -np.inf, 65504, 0.5]])
    assert "2 weights beyond the range of float16" in said
    assert '"fc"' in said


def stored_weights(kind, block):
    """Weights of very different sizes whose last block is short, and what the option makes of them."""
    depth = 4 * block - 7
    weights = random(depth, WIDTH) * np.float32(10) ** np.linspace(-12, 12, WIDTH, dtype=np.float32)
    weights[:block, 3] = 0
    x = np.eye(depth, dtype=np.float32)
    return weights, run(product(weights, x), {"x": x}, "--quantize-weights", kind)[0]


def in_blocks(matrix, block):
    return np.pad(matrix.astype(np.float64), [(0, -len(matrix) % block), (0, 0)]).reshape(-1, block, matrix.shape[1])


def test_weights_of_eight_bits_are_within_half_a_step():
    weights, stored = (in_blocks(matrix, 64) for matrix in stored_weights("int8", 64))
    # The scale has 8 significant bits.
    assert (np.abs(stored - weights) <= 0.505 * np.abs(weights).max(1, keepdims=True) / 127).all()
    assert weight_bytes() <= weights.size * 8.25 / 8 + 64


@pytest.mark.parametrize("bits", [4, 5, 6])
def test_searched_scales_beat_those_of_the_largest_weights(bits):
    weights, stored = (in_blocks(matrix, 32) for matrix in stored_weights(f"int{bits}", 32))
    half = 2 ** (bits - 1)
    largest = np.take_along_axis(weights, np.abs(weights).argmax(1, keepdims=True), 1)
    step = np.where(largest == 0, 1, -largest / half).astype(ml_dtypes.bfloat16).astype(np.float64)
    plain = np.clip(np.round(weights / step), -half, half - 1) * step
    ours, theirs = ((((rounded - weights) / step) ** 2).sum(1) for rounded in (stored, plain))
    assert (ours <= theirs * 1.001).all()
    assert (np.abs(stored - weights) <= np.maximum(1.005 * np.abs(step), np.abs(plain - weights))).all()
    assert ours.sum() < 0.92 * theirs.sum()
    assert weight_bytes() <= weights.size * (bits + 0.5) / 8 + 64


@pytest.mark.parametrize("bits", [5, 6])
@pytest.mark.parametrize(
    ("flags", "rounds_rows"),
    [
        ([], True),
        (["--mcpu", "x86-64"], False),
        (["--mcpu", "x86-64-v3"], True),
        (["--target", "opencl", "--no-fallback", "--backend-option", "keep_small_clusters=1"], False),
        (["--target", "cuda", "--no-fallback", "--backend-option", "arch=sm_80"], False),
        (["--mcpu", "cortex-a53"], False),
        (["--mcpu", "neoverse-n1"], True),
    ],
    ids=["native", "sse", "avx2", "opencl", "cuda", "neon", "dotprod"],
)
def test_five_and_six_bits_on_every_target(flags, rounds_rows, bits):
    # Each block holds the lowest value, and so loses nothing.
    half, generator = 2 ** (bits - 1), np.random.default_rng(0)
    steps = generator.integers(-half, half, (70, 3, 32))
    steps[:, :, 5] = -half
    table = (steps * generator.choice([-0.5, 0.125, 1], (70, 3, 1))).reshape(70, 96)[:, :77].astype(np.float32)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
    tied (int64[n] ids, float[n, 77] x) => (float[n, 77] rows, float[n, 70] y) {
        [embed] rows = Gather(table, ids)
        y = Gemm<transB = 1>(x, table)
    }""")
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    flags = [*flags, "--quantize-nodes", f"embed=int{bits}", "--report", "report.json"]
    runs = [{"ids": generator.permutation(70)[:n], "x": random(n, 77)} for n in (1, 70)]
    if flags[1] in ("cortex-a53", "neoverse-n1"):
        results = emulated.run(emulated.build_runner("."), emulated.cross_compile(save(model), *flags), runs, flags[1])
    else:
        if "cuda" in flags:
            ctypes.CDLL(str(Path(COMPILER).parents[1] / "tests/mock_cuda/libcuda.so.1"))
        cli(save(model), *flags)
        session = onnx_compile.InferenceSession("model.so")
        results = [output for feeds in runs for output in session.run(None, feeds)]
    for feeds, rows, y in zip(runs, results[::2], results[1::2], strict=True):
        np.testing.assert_array_equal(rows, table[feeds["ids"]])
        expected = feeds["x"] @ table.T
        assert np.linalg.norm(y - expected) < (1e-2 if rounds_rows else 1e-6) * np.linalg.norm(expected)
    assert weight_bytes() <= 96 * 96 * (bits + 0.5) / 8 + 64


def test_nodes_of_a_repeated_block_get_their_own_bits():
    weights, x = [random(128, WIDTH) / 8, random(WIDTH, 128) / 8] * 4, random(2, 128)
    weights = [np.roll(w, k) for k, w in enumerate(weights)]
    options = {"quantize_weights": "int4", "quantize_nodes": {"up": "int6", r"s\.(?=1)./up": "int8", "2/up": "int5"}}
    Path("options.json").write_text(json.dumps(options))
    outlined, said = run(layers(weights, x), {"x": x}, "--config", "options.json")
    assert "warning" not in said
    assert abs(weight_bytes() - 128 * WIDTH * (6.5 + 8.25 + 5.5 + 6.5 + 4 * 4.5) / 8) <= 64
    flags = [f"--quantize-nodes={pattern}={kind}" for pattern, kind in options["quantize_nodes"].items()]
    flat, _ = run(layers(weights, x), {"x": x}, "--no-outline", "--quantize-weights", "int4", *flags)
    np.testing.assert_allclose(outlined, flat, atol=1e-5)


def test_wrong_bits_for_nodes_are_refused():
    x = random(1, 4)
    assert "matches no node" in run(product(random(4, 4), x), {"x": x}, "--quantize-nodes", "fc=int8")[1]
    for value, said in [("fc", "REGEX=TYPE"), ("=int8", "REGEX=TYPE"), ("fc=int7", "int6"), ("(=int8", "regular")]:
        assert said in cli("model.onnx", "--quantize-nodes", value, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "share", "error"),
    [([], 1, 1e-6), (["--precision", "fp16"], 0.5, 1e-3), (["--quantize-weights", "int8"], 0.26, 2e-2)],
)
def test_a_tied_embedding_is_stored_once(flags, share, error):
    table, ids = random(480, 64), np.int64([0, 479, -2])
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("MatMul", ["rows", "head"], ["y"]),
    ]
    y, _ = run(model_of(nodes, {"table": table, "head": table.T}, {"ids": ids}), {"ids": ids}, *flags)
    expected = table[ids] @ table.T
    assert np.linalg.norm(y - expected) < error * np.linalg.norm(expected)
    assert weight_bytes() <= share * table.nbytes + 64


def test_an_embedding_that_differs_in_one_element_is_not_tied():
    table, ids = random(100, 20), np.int64([99])
    head = table.T.copy()
    head[19, 99] += 1
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("MatMul", ["rows", "head"], ["y"]),
    ]
    y, _ = run(model_of(nodes, {"table": table, "head": head}, {"ids": ids}), {"ids": ids})
    np.testing.assert_allclose(y, table[ids] @ head, atol=1e-5)


def as_written(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def n_bits(rows, bits, zero_points, **attributes):
    generator, feeds = np.random.default_rng(0), {"x": random(rows, 250)}
    weights = {"b": generator.integers(0, 256, (WIDTH, 8, 4 * bits), np.uint8), "scales": random(WIDTH * 8) / 2**bits}
    if zero_points:
        weights["zeros"] = generator.integers(0, 256, WIDTH * bits, np.uint8)
    attributes |= {"K": 250, "N": WIDTH, "bits": bits, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **attributes)
    return model_of([node], weights, feeds), feeds


@pytest.mark.parametrize(("rows", "bits", "zero_points"), [(1, 4, True), (11, 4, False), (2, 8, True)])
def test_matmul_n_bits_stays_packed(rows, bits, zero_points):
    model, feeds = n_bits(rows, bits, zero_points)
    np.testing.assert_allclose(run(model, feeds)[0], as_written(model, feeds), atol=1e-4)
    assert weight_bytes() < 1.05 * sum(len(weight.raw_data) for weight in model.graph.initializer)


def dequantized_convolution(dtype):
    generator, limits, x = np.random.default_rng(0), np.iinfo(dtype), random(1, 18, 7, 6)
    weights = {
        "x_scale": np.float32(0.02),
        "x_zero": dtype(100),
        "w": generator.integers(limits.min, limits.max + 1, (20, 18, 3, 3), dtype),
        "w_scale": np.abs(random(20)) / 100,
        "w_zero": generator.integers(limits.min, limits.max + 1, 20, dtype),
    }
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "x_scale", "x_zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "x_scale", "x_zero"], ["input"]),
        helper.make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["kernel"], axis=0),
        helper.make_node("Conv", ["input", "kernel"], ["y"], pads=[1, 0, 1, 2]),
    ]
    return model_of(nodes, weights, {"x": x}), {"x": x}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_dequantized_convolutions_are_integer_products(dtype):
    model, feeds = dequantized_convolution(dtype)
    np.testing.assert_allclose(run(model, feeds)[0], as_written(model, feeds), atol=1e-4)
    assert "accumulator.i32" in cli("model.onnx", "--emit", "ir", "-o", "-").stdout


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-n1"])
def test_on_aarch64(cpu):
    runner = emulated.build_runner(".")

    def error(model, feeds, expected, *flags):
        (y,) = emulated.run(runner, emulated.cross_compile(save(model), "--mcpu", cpu, *flags), [feeds], cpu)
        return np.linalg.norm(y - expected) / np.linalg.norm(expected)

    model, feeds = dequantized_convolution(np.uint8)
    assert error(model, feeds, as_written(model, feeds)) < 1e-6
    exact = as_written(*n_bits(7, 4, zero_points=True))
    assert error(*n_bits(7, 4, zero_points=True, accuracy_level=4), exact) < (1e-2 if cpu == "neoverse-n1" else 1e-6)
    weights, x = random(WIDTH, WIDTH), random(1, WIDTH)
    assert error(product(weights, x), {"x": x}, x @ weights.astype(np.float16), "--precision", "fp16") < 1e-6


def test_inputs_and_outputs_change_their_types():
    weights, x = random(4, 5), random(2, 4)
    Path("io.yaml").write_text("- {IOName: x, Precision: float16}\n- {IOName: y, Precision: float16}\n")
    y, _ = run(product(weights, x), {"x": x.astype(np.float16)}, "--io-precision", "io.yaml")
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, x.astype(np.float16) @ weights, rtol=2**-11)
    Path("io.yaml").write_text("- {IOName: z, Precision: float16}\n")
    assert 'no input or output "z"' in cli("model.onnx", "--io-precision", "io.yaml", status=1).stderr
