"""Products that round both operands, for --precision int16 and bf16, against NumPy and ONNX Runtime."""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import emulated
import onnx_compile
import synthetic
from helpers import cli, save

INT16 = ("--precision", "int16")
HOST_FLAGS = Path("/proc/cpuinfo").read_text().split()
# Each has another row of the table of microkernels.
CPUS = [
    "native",
    "x86-64",
    *(cpu for cpu, flag in [("x86-64-v3", "avx2"), ("x86-64-v4", "avx512bw")] if flag in HOST_FLAGS),
]
# That of rounding both operands of a product to float16.
FLOAT16_ERROR = 2.9e-4


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def with_weights(text, **weights):
    model = onnx.load(save(text))
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return save(model)


def product(weights):
    depth, columns = weights.shape
    return with_weights(f"m (float[n, {depth}] x) => (float[n, {columns}] y) {{ [fc] y = MatMul(x, w) }}", w=weights)


def compiled(model, *flags):
    """Returns a function from feeds to outputs, which checks that the threads change no bit."""
    path = f"model{len(list(Path().glob('*.so')))}.so"
    cli(model, "-o", path, "--report", "report.json", *flags)
    alone, shared = (onnx_compile.InferenceSession(path, threads=threads) for threads in (1, 5))

    def run(**feeds):
        outputs = alone.run(None, feeds)
        assert [y.tobytes() for y in outputs] == [y.tobytes() for y in shared.run(None, feeds)]
        return outputs

    return run


def report():
    return json.loads(Path("report.json").read_text())


def remarks(kind):
    return [r["message"] for r in report()["remarks"] if r["pass"] == "round-products" and r["kind"] == kind]


def error(got, expected):
    assert got.shape == expected.shape
    return np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))


def assert_rounded(run, model, limit=FLOAT16_ERROR, **feeds):
    """Each output is as near ONNX Runtime's as 16 bits give, and no nearer."""
    for got, expected in zip(run(**feeds), onnxruntime.InferenceSession(model).run(None, feeds), strict=True):
        assert 1e-5 < error(got, expected) < limit


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("depth", "columns"), [(75, 301), (128, 160), (601, 777), (3333, 200)])
def test_matrix_products_of_any_number_of_rows(cpu, depth, columns):
    weights = random(depth, columns)
    model = product(weights)
    run = compiled(model, *INT16, "--mcpu", cpu)
    assert report()["memory"]["weight_bytes"] < 0.6 * weights.nbytes
    for rows in (1, 2, 7, 29, 150):
        assert_rounded(run, model, x=random(rows, depth))
    assert run(x=random(0, depth))[0].shape == (0, columns)


def test_many_threads_share_the_rows_of_few_panels():
    cli(product(random(3000, 96)), "-o", "model.so", *INT16)
    feeds = {"x": random(100, 3000)}
    alone, shared = (onnx_compile.InferenceSession("model.so", threads=n).run(None, feeds) for n in (1, 24))
    np.testing.assert_array_equal(shared, alone)


def test_fixed_rows_with_epilogues_pairs_views_and_batches():
    text = """m (float[77, 100] x, float[3, 40, 130] b, int64[3] chosen)
        => (float[77, 150] short, float[77, 150] gated, float[77, 90] joined, float[3, 40, 70] batched,
            float[3, 40, 70] experts) {
        sums = MatMul(x, w0)
        short = Relu(sums)
        negated = Neg(x)
        gate = MatMul(negated, w1)
        up = MatMul(negated, w2)
        open = Sigmoid(gate)
        gated = Mul(open, up)
        both = Concat<axis = 1>(x, x, x)
        joined = MatMul(both, w3)
        batched = MatMul(b, w4)
        matrices = Gather(w5, chosen)
        experts = MatMul(b, matrices)
    }"""
    shapes = [(100, 150)] * 3 + [(300, 90), (3, 130, 70), (5, 130, 70)]
    model = with_weights(text, **{f"w{k}": random(*shape, seed=k) / 10 for k, shape in enumerate(shapes)})
    feeds = {"x": random(77, 100), "b": random(3, 40, 130), "chosen": np.int64([4, 0, -2])}
    assert_rounded(compiled(model, *INT16), model, **feeds)


@pytest.mark.parametrize("cpu", ["native", "x86-64"])
@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 70, 9, 11), (190, 70, 3, 3), "pads = [1, 1, 1, 1], strides = [2, 2]"),
        ((1, 3, 45, 38), (192, 3, 7, 7), "pads = [3, 3, 3, 3], strides = [2, 2]"),
        ((1, 100, 12, 12), (384, 50, 3, 2), "group = 2, strides = [1, 2], dilations = [2, 1], pads = [2, 0, 2, 1]"),
        ((3, 300, 50), (200, 300, 3), "pads = [1, 1], strides = [2]"),
        ((1, 96, 10, 10), (250, 96, 1, 1), "strides = [1, 1]"),
    ],
)
def test_convolutions(cpu, image, weights, attributes):
    result = ", ".join("abcd"[: len(image)])
    model = with_weights(
        f"m (float{list(image)} x) => (float[{result}] y) {{ y = Conv<{attributes}>(x, w) }}", w=random(*weights)
    )
    assert_rounded(compiled(model, *INT16, "--mcpu", cpu), model, x=random(*image))


def attention(depth, keys_across):
    keys = f"{depth}, t" if keys_across else f"t, {depth}"
    return save(f"""m (float[1, 4, s, {depth}] q, float[1, 2, {keys}] k, float[1, 2, t, 37] v, float[s, t] bias)
        => (float[1, 4, s, 37] y) {{
        keys = Transpose<perm = {[0, 1, 3, 2] if keys_across else [0, 1, 2, 3]}>(k)
        y = Attention(q, keys, v, bias)
    }}""")


def attention_feeds(queries, keys, depth, keys_across=False, window=1000):
    age = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    k = random(1, 2, depth, keys) if keys_across else random(1, 2, keys, depth)
    bias = np.where((age >= 0) & (age < window), 0, -1e9).astype(np.float32)
    return {"q": random(1, 4, queries, depth), "k": k, "v": random(1, 2, keys, 37), "bias": bias}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("depth", "keys_across"), [(64, False), (41, False), (41, True)])
def test_both_products_of_attention(cpu, depth, keys_across):
    model = attention(depth, keys_across)
    run = compiled(model, *INT16, "--mcpu", cpu)
    for queries, keys, window in [(7, 7, 9), (50, 97, 99), (301, 333, 45)]:
        assert_rounded(run, model, **attention_feeds(queries, keys, depth, keys_across, window))


def test_sequences_of_unequal_lengths():
    model, feeds = save(synthetic.transformer(2, width=128, heads=2)), synthetic.transformer_feeds(4, 130)
    feeds["attention_mask"] = np.int64(np.arange(130) < np.int64([[130], [33], [101], [8]]))
    (got,) = compiled(model, *INT16, "--skip-padding", "attention_mask")(**feeds)
    (expected,) = onnxruntime.InferenceSession(model).run(None, feeds)
    assert 1e-5 < error(got, expected * feeds["attention_mask"][..., None]) < 2 * FLOAT16_ERROR


@pytest.mark.parametrize("name", ["q", "k", "v"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_attention_keeps_what_is_not_finite(name, poison):
    model, feeds = attention(64, False), attention_feeds(40, 120, 64)
    feeds[name][0, 1, 5, 3] = poison
    (got,), (plain,) = compiled(model, *INT16)(**feeds), compiled(model)(**feeds)
    assert not np.isfinite(got[~np.isfinite(plain)]).any()
    assert not np.isfinite(plain).all()
    assert error(got[np.isfinite(got)], plain[np.isfinite(got)]) < FLOAT16_ERROR


@pytest.mark.parametrize("cpu", CPUS)
def test_sums_cannot_overflow_and_any_magnitude_will_do(cpu):
    # Equal vectors reach the bound of Cauchy and Schwarz, whether they are flat or have a peak or two.
    patterns = np.float32(
        [np.ones(512), -np.ones(512), np.arange(512) == 3, np.arange(512) % 256 < 2, *random(188, 512)]
    )
    run = compiled(product(patterns.T.copy()), *INT16, "--mcpu", cpu)
    scales = np.float32([1, 1e-28, 1e-21, 1e-17, 1e17, 1e20, 1e34])
    x = (scales[:, None, None] * patterns[:6]).reshape(-1, 512)
    expected = x.astype(np.float64) @ patterns.T
    for rows in (run(x=x)[0], [run(x=row[None])[0][0] for row in x]):
        for got, row in zip(rows, expected, strict=True):
            assert 0 < error(got, row) < 1e-3
    assert not run(x=np.zeros((9, 512), np.float32))[0].any()


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spoils_its_row_or_column_and_no_other(cpu, poison):
    weights, x = random(300, 192), random(20, 300)
    weights[299, 7] = x[4, 0] = x[11, 299] = poison
    x[11, :299] = 0
    run = compiled(product(weights), *INT16, "--mcpu", cpu)
    spoiled = np.zeros((20, 192), bool)
    spoiled[[4, 11]] = spoiled[:, 7] = True
    np.testing.assert_array_equal(~np.isfinite(run(x=x)[0]), spoiled)
    assert not np.isfinite(run(x=x[4:5])[0]).any()


def test_float32_stays_where_it_is_faster_or_asked_for():
    text = """m (float[1, 128, 40, 40] x) => (float[1, 128, 40, 40] y) {
        [depthwise] a = Conv<group = 128, pads = [1, 1, 1, 1]>(x, taps)
        [square] b = Conv<pads = [1, 1, 1, 1]>(a, window)
        [pointwise] y = Conv(b, mix)
    }"""
    model = with_weights(text, taps=random(128, 1, 3, 3), window=random(128, 128, 3, 3), mix=random(128, 128, 1, 1))
    x = random(1, 128, 40, 40)
    (exact,) = compiled(model, "--mcpu", "x86-64")(x=x)
    (kept,) = compiled(model, *INT16, "--mcpu", "x86-64", "--keep-fp32", "pointwise")(x=x)
    reasons = [message.split("because ")[1] for message in remarks("missed")]
    assert reasons == ["at its size that is faster", "Winograd's method is faster", "--keep-fp32 names it"]
    np.testing.assert_array_equal(kept, exact)
    assert_rounded(compiled(model, *INT16, "--mcpu", "x86-64"), model, x=x)


def test_a_filter_bank_keeps_its_quiet_bands():
    bank = np.float32(np.abs(np.arange(257)[:, None] - 3 * np.arange(80)) < 3)
    spectrum = np.float32(np.exp(-np.arange(257) / 10) * np.abs(random(40, 257)))
    np.testing.assert_allclose(compiled(product(bank), *INT16)(x=spectrum)[0], spectrum @ bank, rtol=1e-5)


def test_attention_can_be_exempt():
    model = save("m (float[1, 2, 50, 32] q) => (float[1, 2, 50, 32] y) { [mix] y = Attention(q, q, q) }")
    q = random(1, 2, 50, 32)
    np.testing.assert_array_equal(compiled(model, *INT16, "--keep-fp32", "mix")(q=q), compiled(model)(q=q))
    assert "warning" not in cli(model, *INT16, "--keep-fp32", "mix").stderr


@pytest.mark.parametrize(("precision", "limit"), [("int16", FLOAT16_ERROR), ("bf16", 4e-3)])
def test_a_tied_embedding_is_stored_once(precision, limit):
    table = random(480, 301)
    text = """m (int64[n] ids) => (float[n, 301] rows, float[n, 480] y) {
        rows = Gather(table, ids)
        y = MatMul(rows, head)
    }"""
    model = with_weights(text, table=table, head=table.T.copy())
    assert_rounded(compiled(model, "--precision", precision), model, limit, ids=np.int64([0, 479, -2, 50]))
    assert report()["memory"]["weight_bytes"] < 0.6 * table.nbytes


def test_float16_models_take_the_integers_unasked_and_lose_nothing():
    text = """m (float16[n, 200] x) => (float16[n, 200] y) {
        a = Tanh(x)
        b = MatMul(a, up)
        c = Tanh(b)
        y = MatMul(c, down)
    }"""
    up, down, x = np.float16(random(200, 400) / 14), np.float16(random(400, 200) / 20), np.float16(random(50, 200))
    exact = np.tanh(np.tanh(np.float64(x)) @ up) @ down
    model = with_weights(text, up=up, down=down)
    (rounded,) = compiled(model)(x=x)
    assert remarks("applied")
    (plain,) = compiled(model, "--disable-pass", "round-products")(x=x)
    assert error(rounded, exact) < error(plain, exact)


def test_verify_the_cache_and_gpus():
    model = product(random(300, 200))
    for precision in ("int16", "bf16"):
        assert "agrees" in cli("verify", model, "--precision", precision).stdout
    x = random(9, 300)
    (plain,), (rounded,) = (compiled(model, "--cache-dir", "cache", *flags)(x=x) for flags in [(), INT16])
    assert 1e-5 < error(rounded, plain) < FLOAT16_ERROR
    assert "is for CPUs" in cli(model, *INT16, "--target", "opencl", status=2).stderr


def as_bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


@pytest.mark.skipif("avx512_bf16" not in HOST_FLAGS, reason="needs AVX-512 BF16")
def test_bfloat16_dot_products_round_both_operands():
    weights = random(301, 200)
    run = compiled(product(weights), "--precision", "bf16")
    for x in (random(1, 301), random(30, 301)):
        assert error(run(x=x)[0], as_bfloat16(x) @ as_bfloat16(weights)) < 1e-6
    text = (
        "m (float[1, 33, 9, 9] x) => (float[1, 96, 5, 5] y) { y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) }"
    )
    x, weights = random(1, 33, 9, 9), random(96, 33, 3, 3)
    (got,) = compiled(with_weights(text, w=weights), "--precision", "bf16")(x=x)
    exact = onnxruntime.InferenceSession(with_weights(text, w=np.float32(as_bfloat16(weights))))
    assert error(got, exact.run(None, {"x": np.float32(as_bfloat16(x))})[0]) < 1e-6


def test_on_aarch64():
    runner, weights = emulated.build_runner("."), random(301, 500)
    model, inputs = product(weights), [random(1, 301), random(19, 301)]
    feeds = [{"x": x} for x in inputs]
    for x, y in zip(inputs, emulated.run(runner, emulated.cross_compile(model, *INT16), feeds), strict=True):
        assert 1e-5 < error(y, x @ weights) < FLOAT16_ERROR
    artifact = emulated.cross_compile(model, "--precision", "bf16", "--mcpu", "neoverse-v1")
    for x, y in zip(inputs, emulated.run(runner, artifact, feeds, "max"), strict=True):
        assert error(y, as_bfloat16(x) @ as_bfloat16(weights)) < 1e-5


@pytest.mark.parametrize(
    ("flags", "instruction", "count"),
    [
        ("--precision int16 --mcpu x86-64-v3", "vpmaddwd", 10),
        ("--precision int16 --mcpu alderlake", "vpdpwssd", 12),
        ("--precision int16 --mcpu icelake-server", "vpdpwssd", 24),
        ("--precision int16 --mtriple aarch64-linux-gnu", "smlal", 42),
        ("--precision bf16 --mcpu znver4", "vdpbf16ps", 24),
        ("--precision bf16 --mtriple aarch64-linux-gnu --mcpu neoverse-v1", "bfdot", 24),
    ],
)
def test_the_microkernel_keeps_its_tile_in_registers(flags, instruction, count):
    triple = [] if "--mtriple" in flags else ["--mtriple", "x86_64-linux-gnu"]
    cli(product(random(512, 480)), *flags.split(), *triple, "--emit", "asm", "-o", "model.s")
    blocks = re.split(r"^\S+:", Path("model.s").read_text(), flags=re.MULTILINE)
    loop = max(blocks, key=lambda block: block.count(instruction))
    assert loop.count(instruction) == 4 * count
    assert not re.search(r"\b[qd]\d+, \[sp|\(%rsp\), %[yz]mm|[yz]mm\d+, -?\d*\(%rsp\)", loop)
