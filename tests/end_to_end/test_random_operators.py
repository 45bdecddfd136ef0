"""Random operators: their distributions, and when their numbers are fresh and when they repeat."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import onnx.parser
import pytest

import onnx_compile
from helpers import build, cli, save

each_target = pytest.mark.parametrize("target", ["cpu", "opencl"])
COUNT = 20_000

NOISE = """noise () => (float[16] free, float[16] twin, float[16] seeded) {
    free = RandomUniform<shape = [16]>()
    twin = RandomUniform<shape = [16]>()
    seeded = RandomUniform<shape = [16], seed = 5.0>()
}"""

# Large enough that its calls share their code. What it draws depends on no argument.
NESTED = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
nested (float[64] x, int64 trips) => (float[64] a, float[64] b, float[?, 64] each, float[?, 64] seeded) {
    a, b = local.Twice(x)
    each, seeded = Loop(trips, "") <body = body (int64 trip, bool go) => (bool on, float[64] c, float[64] s) {
        on = Identity(go)
        c = local.Noisy(x)
        s = RandomUniform<shape = [64], seed = 1.0>()
    }>
}
<domain: "local", opset_import: ["" : 21, "local" : 1]>
Twice (x) => (a, b) {
    a = local.Noisy(x)
    b = local.Noisy(x)
}
<domain: "local", opset_import: ["" : 21]>
Noisy (x) => (y) {
    v0 = RandomNormal<shape = [64]>()
    STEPS
    y = Add(x, v16)
}""".replace("STEPS", "\n".join(f"v{k + 1} = {'Sinh' if k % 2 else 'Tanh'}(v{k})" for k in range(16)))


def session_of(model, *flags, **options):
    return onnx_compile.InferenceSession(build(model, "model.so", *flags), **options)


def assert_all_differ(draws):
    for a, b in combinations(draws, 2):
        assert np.mean(a == b) < 0.1


def assert_share(observed, probability, count=COUNT):
    """Within five standard deviations."""
    assert np.all(np.abs(observed - probability) <= 5 * np.sqrt(probability * (1 - probability) / count))


@each_target
def test_each_run_is_fresh_and_a_seed_repeats_the_series(target):
    first = session_of(NOISE, "--target", target, seed=7)
    series = np.array([first.run(None, {}) for _ in range(3)])
    assert_all_differ(series.reshape(-1, 16))
    first.set_seed(7)
    np.testing.assert_array_equal([first.run(None, {}) for _ in range(3)], series)
    others = [onnx_compile.InferenceSession("model.so", seed=seed).run(None, {}) for seed in (8, None, None)]
    assert_all_differ([series[0, 0], *(free for free, _, _ in others)])
    np.testing.assert_array_equal([seeded for _, _, seeded in others], [series[0, 2]] * 3)


def test_the_run_command_takes_the_same_seed():
    expected = session_of(NOISE, seed=7).run(["free"], {})[0]

    def draw(*flags):
        cli("run", "model.so", "--outputs", "out.npz", *flags)
        return np.load("out.npz")["free"]

    np.testing.assert_array_equal(draw("--seed", 7), expected)
    assert_all_differ([expected, draw(), draw()])
    with pytest.raises(onnx_compile.InvalidArgument, match="seed cannot be -1"):
        onnx_compile.InferenceSession("model.so", seed=-1)


def test_threads_and_forked_processes_draw_their_own():
    session = session_of(NOISE, threads=1)
    with ThreadPoolExecutor(4) as pool:
        assert_all_differ(list(pool.map(lambda _: session.run(["seeded"], {})[0], range(40))))
    if (child := os.fork()) == 0:
        try:
            np.save("child.npy", session.run(["free"], {})[0])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert_all_differ([np.load("child.npy"), session.run(["free"], {})[0]])


@each_target
def test_each_call_and_each_trip_is_fresh(target):
    session = session_of(onnx.parser.parse_model(NESTED), "--target", target, seed=0)
    feeds = {"x": np.zeros(64, np.float32), "trips": np.array(3)}
    assert_all_differ(np.vstack(session.run(None, feeds) + session.run(None, feeds)))
    np.savez("inputs.npz", **feeds)
    cli("verify", "model.onnx", "--inputs", "inputs.npz", "--target", target)


@pytest.mark.parametrize("noise", ["RandomNormalLike(zero)", "Bernoulli(half)", "Dropout(half, ratio, training)"])
def test_repeated_blocks_draw_their_own_whether_outlined_or_not(noise):
    lines = ["zero = Sub(x0, x0)", "half = Add(zero, ratio)"]
    for k in range(4):
        lines += [f"n{k} = {noise}", f"v{k}_0 = Add(x{k}, n{k})"]
        lines += [f"v{k}_{j + 1} = {op}(v{k}_{j})" for j, op in enumerate(["Sin", "Exp", "Tanh", "Neg", "Cos"] * 2)]
        lines += [f"x{k + 1} = Softmax(v{k}_10)", f"drawn{k} = Identity(n{k})"]
    outputs = ", ".join(f"float[256] {name}" for name in ["x4", "drawn0", "drawn1", "drawn2", "drawn3"])
    model = (
        f"blocks (float[256] x0) => ({outputs}) <float ratio = {{0.5}}, bool training = {{1}}> {{ {' '.join(lines)} }}"
    )
    feeds = {"x0": np.zeros(256, np.float32)}
    outlined, flat = (session_of(model, *flags, seed=3).run(None, feeds) for flags in ([], ["--no-outline"]))
    np.testing.assert_allclose(outlined, flat, atol=1e-5)
    assert all(np.mean(a == b) < 0.7 for a, b in combinations(outlined[1:], 2))


@each_target
def test_uniform_normal_and_bernoulli_have_their_distributions(target):
    model = """draws (float[n] p) => (float[n] u, double[n] wide, float[n] g, bool[n] b) {
        u = RandomUniformLike<low = -1.0, high = 3.0>(p)
        wide = RandomUniformLike<dtype = 11>(p)
        g = RandomNormalLike<mean = 2.0, scale = 3.0>(p)
        b = Bernoulli<dtype = 9>(p)
    }"""
    p = np.float32([0, 0.1, 0.75, 1])
    u, wide, g, b = session_of(model, "--target", target, seed=1).run(None, {"p": np.repeat(p, COUNT)})
    assert_share(np.histogram(u, 8, (-1, 3))[0] / u.size, 1 / 8, u.size)
    assert_share(np.histogram(wide, 8, (0, 1))[0] / u.size, 1 / 8, u.size)
    assert_share(np.mean(g[:, None] < [-4, -1, 2, 5], 0), np.array([0.02275, 0.15866, 0.5, 0.84134]), g.size)
    assert_share(b.reshape(4, -1).mean(1), p)
    assert abs(np.corrcoef(u[1:], u[:-1])[0, 1]) < 0.02
    assert abs(np.corrcoef(u, g)[0, 1]) < 0.02


@each_target
@pytest.mark.parametrize("samples", [1, COUNT // 2])
def test_multinomial_draws_by_the_softmax(samples, target):
    model = f"""pick (float[rows, classes] logits) => (int64[rows, {samples}] picked) {{
        picked = Multinomial<sample_size = {samples}, dtype = 7>(logits)
    }}"""
    shares = np.array([[0, 0.1, 0, 0.6, 0.3, 0], [0.5, 0, 0, 0, 0, 0.5]])
    with np.errstate(divide="ignore"):
        logits = np.repeat(np.log(shares) + 1000, COUNT // samples, 0).astype(np.float32)
    session = session_of(model, "--target", target, seed=2)
    picked = session.run(None, {"logits": logits})[0].reshape(2, COUNT)
    assert_share(np.array([np.bincount(row, minlength=6) for row in picked]) / COUNT, shares)
    assert not session.run(None, {"logits": logits[:, 3:4]})[0].any()


@each_target
def test_dropout_follows_its_inputs_at_run_time(target):
    model = """drop (float[n] x, float ratio, bool training) => (float[n] y, bool[n] mask) {
        y, mask = Dropout<seed = 3>(x, ratio, training)
    }"""
    session, x = session_of(model, "--target", target), np.arange(1, COUNT + 1, dtype=np.float32)

    def run(ratio, training):
        return session.run(None, {"x": x, "ratio": np.array(ratio, np.float32), "training": np.array(training)})

    y, mask = run(0.75, True)
    assert_share(mask.mean(), 0.25)
    np.testing.assert_array_equal(y, 4 * x * mask)
    for y, mask in (run(0.75, False), run(0, True), run(7, False)):
        np.testing.assert_array_equal(y, x)
        assert mask.all()
    with pytest.raises(onnx_compile.Error, match="below 1"):
        run(1, True)


def test_dropout_that_is_off_draws_nothing():
    model = """drop (float[n] x) => (float[n] y) <float ratio = {0.5}, bool training = {0}> {
        y = Dropout(x, ratio, training)
    }"""
    assert "run_key" not in cli(save(model), "--emit", "ir", "-o", "-").stdout
