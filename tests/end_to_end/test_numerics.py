"""Results that depend on how a sum is taken, what is folded, and where values are rounded. NumPy has the answers."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import onnx_compile
from helpers import build, cli

TARGETS = pytest.mark.parametrize("target", ["cpu", "opencl"])


def compiled(graph, *flags, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    session = onnx_compile.InferenceSession(build(model, "model.so", *flags))
    return lambda **feeds: session.run(None, feeds)[0]


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@TARGETS
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_hidden_keys_may_hold_anything(target, fill):
    run = compiled(
        """m (float[2, s, 16] q, float[2, t, 16] k, float[2, t, 8] v, bool[s, t] hidden) => (float[2, s, 8] y) {
            turned = Transpose<perm = [0, 2, 1]>(k)
            products = MatMul(q, turned)
            scores = Where(hidden, fill, products)
            weights = Softmax(scores)
            y = MatMul(weights, v)
        }""",
        *("--target", target),
        fill=np.float32(fill),
    )
    assert "fused_attention" in cli("model.onnx", "--emit", "ir", "-o", "-").stdout
    random = np.random.default_rng(0)
    for queries, keys in [(1, 9), (40, 130)]:
        q, k, v = (
            random.normal(size=(2, *shape)).astype(np.float32) for shape in [(queries, 16), (keys, 16), (keys, 8)]
        )
        hidden = np.broadcast_to(np.arange(keys) % 3 == 1, (queries, keys)).copy()
        expected = softmax(np.where(hidden, fill, q @ k.swapaxes(1, 2))) @ v
        k[:, 1], k[:, 4], k[:, 7] = np.nan, np.inf, 3e38
        np.testing.assert_allclose(run(q=q, k=k, v=v, hidden=hidden), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("op", "scale", "weight"), [("Div", 0, 1), ("Mul", np.inf, 1), ("Mul", 1e20, 1e20)])
@pytest.mark.parametrize("odd_layer", [0, 2])
def test_folded_scales_leave_weights_finite(op, scale, weight, odd_layer):
    layers = "".join(f"p{k} = MatMul(x{k}, w{k})\nq{k} = {op}(p{k}, s{k})\nx{k + 1} = Tanh(q{k})\n" for k in range(3))
    weights = {f"w{k}": np.float32([[1, 1], [1, -1]]) * np.float32(weight if k == odd_layer else 1) for k in range(3)}
    weights |= {f"s{k}": np.float32([2, scale if k == odd_layer else 3]) for k in range(3)}
    x = expected = np.float32([[0.3, 0.1]])
    with np.errstate(all="ignore"):
        for k in range(3):
            expected = np.tanh(
                {"Div": np.divide, "Mul": np.multiply}[op](expected @ weights[f"w{k}"], weights[f"s{k}"])
            )
    run = compiled(f"m (float[1, 2] x0) => (float[1, 2] x3) {{ {layers} }}", **weights)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(run(x0=x), expected, rtol=1e-4)


@pytest.mark.parametrize("flags", [(), ("--no-outline",)])
def test_float16_chains_survive_views_and_the_ends_of_blocks(flags):
    # The squares come last in a layer, so that they cross into the next call.
    layers = "".join(
        f"""t{k} = Transpose(square{k})
        m{k} = ReduceMean(t{k}, first)
        r{k} = Sqrt(m{k})
        c{k} = Transpose(r{k})
        n{k} = Div(x{k}, c{k})
        x{k + 1} = MatMul(n{k}, w{k})
        square{k + 1} = Mul(x{k + 1}, x{k + 1})\n"""
        for k in range(4)
    )
    random = np.random.default_rng(1)
    weights = {f"w{k}": random.normal(0, 300, (16, 16)).astype(np.float16) for k in range(4)}
    graph = f"m (float16[n, 16] x0) => (float16[n, 16] x4) {{ square0 = Mul(x0, x0)\n{layers} }}"
    x = random.normal(0, 900, (3, 16)).astype(np.float16)
    expected = x.astype(np.float64)
    for weight in weights.values():
        expected = expected / np.sqrt((expected**2).mean(-1, keepdims=True)) @ weight
    np.testing.assert_allclose(compiled(graph, *flags, first=[0], **weights)(x0=x), expected, atol=8)


def test_float16_attention_stays_fused():
    graph = """m (float16[2, s, 8] q, float16[2, 8, s] k, float16[2, s, 8] v, float16[s, s] bias)
            => (float16[2, s, 8] y) {
        products = MatMul(q, k)
        scaled = Mul(products, scale)
        scores = Add(scaled, bias)
        weights = Softmax(scores)
        undefined = IsNaN(weights)
        guarded = Where(undefined, zero, weights)
        y = MatMul(guarded, v)
    }"""
    run = compiled(graph, scale=np.float16(0.5), zero=np.float16(0))
    assert "fused_attention" in cli("model.onnx", "--emit", "ir", "-o", "-").stdout
    random = np.random.default_rng(3)
    q, k, v, bias = (np.float16(random.normal(size=shape)) for shape in [(2, 5, 8), (2, 8, 5), (2, 5, 8), (5, 5)])
    np.testing.assert_allclose(run(q=q, k=k, v=v, bias=bias), softmax(np.float64(q) @ k / 2 + bias) @ v, atol=3e-3)


def test_cast_to_float16_rounds_inside_a_chain():
    run = compiled("m (float[2] x) => (float16[2] y) { h = Cast<to = 10>(x)\ny = Sub(h, one) }", one=np.float16(1))
    np.testing.assert_array_equal(run(x=np.float32([1.0001, 1e5])), [0, np.inf])


def test_float16_chain_compares_as_it_is_stored():
    graph = """m (float16[n] x) => (bool[n] y) {
        scaled = Mul(x, third)
        top, at = TopK(scaled, five)
        least = ReduceMin(top)
        y = GreaterOrEqual(scaled, least)
    }"""
    run = compiled(graph, third=np.float16(1 / 3), five=[5])
    for count in range(6, 30):
        assert run(x=np.arange(count, dtype=np.float16)).sum() == 5


@TARGETS
@pytest.mark.parametrize("shape", ["1, 3000000, 1", "1, 1000000, 16", "a, b, c"])
def test_long_sums_stay_accurate(target, shape):
    run = compiled(f"m (float[{shape}] x) => (float[] y) {{ y = ReduceSum(x, axis) }}", "--target", target, axis=[1])
    x = np.full([int(size) for size in shape.replace("a, b, c", "2, 999999, 3").split(",")], 0.1, np.float32)
    np.testing.assert_allclose(run(x=x), x.sum(1, np.float64, keepdims=True), rtol=1e-5)
    x[:, 5] = np.inf
    assert (run(x=x) == np.inf).all()


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 8), (12, 8)])
@pytest.mark.parametrize("is_weight", [False, True])
def test_deep_products_stay_accurate(rows, columns, is_weight):
    depth = 500_000
    x, w = np.full((rows, depth), 0.1, np.float32), np.ones((depth, columns), np.float32)
    second = "" if is_weight else f", float[{depth}, {columns}] w"
    run = compiled(
        f"m (float[{rows}, {depth}] x{second}) => (float[] y) {{ y = MatMul(x, w) }}", **{"w": w} if is_weight else {}
    )
    np.testing.assert_allclose(run(x=x, **{} if is_weight else {"w": w}), x.astype(np.float64) @ w, rtol=5e-5)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integer_means_are_exact(dtype):
    name, limits = np.dtype(dtype).name, np.iinfo(dtype)
    run = compiled(f"m ({name}[n, k] x) => ({name}[n, 1] y) {{ y = ReduceMean(x, axis) }}", axis=[1])
    random = np.random.default_rng(2)
    for low, high in [(limits.min, limits.max), (limits.max - 9, limits.max), (max(limits.min, -9), 9)]:
        x = random.integers(low, high, (200, 3), dtype, endpoint=True)
        sums = [sum(row) for row in x.tolist()]
        assert run(x=x).ravel().tolist() == [total // 3 if total >= 0 else -(-total // 3) for total in sums]
