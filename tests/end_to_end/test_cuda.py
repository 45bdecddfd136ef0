"""Whole CUDA libraries against ONNX Runtime, on the stand-in for the driver that interprets their PTX."""

import ctypes
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import onnx_compile
import stateful_models
import synthetic
from helpers import AFFINE, COMPILER, LOOKUP, affine_feeds, affine_outputs, build, save
from test_stateful_exports import GROWING, fed_back, reference, run, steps

CUDA = ["--target", "cuda", "--backend-option", "arch=sm_80", "--no-fallback"]
# The flags, and the largest error relative to the largest result. Narrow types have 11 and 8 bits.
PRECISIONS = {
    "float32": ([], 2e-5),
    "float16": (["--precision", "fp16"], 5e-3),
    "bfloat16": (["--precision", "bf16"], 4e-2),
    "int8": (["--quantize-weights", "int8"], 4e-2),
}
PLAIN_CALLS = [
    "cuLaunchKernel",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyDtoDAsync_v2",
    "cuMemsetD8Async",
]
COUNTED = [*PLAIN_CALLS, "cuGraphInstantiateWithFlags", "cuGraphLaunch", "cuStreamSynchronize"]
ONE_REPLAY = {"cuGraphLaunch": 1, "cuStreamSynchronize": 1}


@pytest.fixture(scope="module", autouse=True)
def driver():
    """Once it is loaded, libraries find it by its name."""
    library = ctypes.CDLL(str(Path(COMPILER).parents[1] / "tests/mock_cuda/libcuda.so.1"))
    library.mock_cuda_count.restype = ctypes.c_int64
    return lambda names=COUNTED: Counter({name: library.mock_cuda_count(name.encode()) for name in names})


def session_of(model, *flags):
    return onnx_compile.InferenceSession(build(model, "model.so", *CUDA, *flags))


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


def assert_agreement(model, all_feeds, precision, *more_flags):
    flags, tolerance = PRECISIONS[precision]
    session, peer = session_of(model, *flags, *more_flags), onnxruntime.InferenceSession(save(model))
    for feeds in all_feeds:
        for actual, expected in zip(session.run(None, feeds), peer.run(None, feeds), strict=True):
            assert_close(actual, expected, tolerance)


def normal(seed, **shapes):
    random = np.random.default_rng(seed)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def test_bert_with_open_sizes():
    all_feeds = [synthetic.transformer_feeds(*size) for size in [(2, 19), (2, 21), (1, 3), (1, 70)]]
    assert_agreement(synthetic.transformer(2, width=64), all_feeds, "float16")


# Open sizes give each product several kernels, and NVRTC takes most of the time of these tests.
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_bert(precision):
    all_feeds = [synthetic.transformer_feeds(2, 19)] * 3
    assert_agreement(synthetic.transformer(2, width=64), all_feeds, precision, "--dim", "batch=2,sequence=19")


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_cnn(precision):
    all_feeds = [normal(seed, image=(2, 3, 20, 27)) for seed in range(2)]
    assert_agreement(synthetic.resnet(blocks=2), all_feeds, precision, "--dim", "batch=2,height=20,width=27")


@pytest.mark.parametrize(("seed", "precision"), list(enumerate(PRECISIONS)))
def test_random_products_and_attention(seed, precision):
    random, graph = np.random.default_rng(seed), synthetic.Builder(seed)
    depth, heads, head = int(random.integers(100, 300)), int(random.integers(1, 4)), 8 * int(random.integers(2, 9))
    query, key, value = (
        graph.node("MatMul", source, graph.weight(depth, heads * head, spread=depth**-0.5)) for source in "xmm"
    )
    mixed = graph.node("Attention", query, key, value, q_num_heads=heads, kv_num_heads=heads, is_causal=seed % 2)
    inputs = [stateful_models.tensor(name, [1, f"{name}_rows", depth]) for name in "xm"]
    outputs = [stateful_models.tensor(name, [1, "x_rows", heads * head]) for name in (query, mixed)]
    proto = helper.make_graph(graph.nodes, "attention", inputs, outputs, graph.initializers)
    model = helper.make_model(proto, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    sizes = [(1, random.integers(100, 200)), random.integers(2, 17, 2), random.integers(65, 150, 2)]
    assert_agreement(model, [normal(seed, x=(1, x, depth), m=(1, m, depth)) for x, m in sizes], precision)


@pytest.mark.parametrize(
    ("spelling", "precision"),
    [("concat", "float32"), ("group_query", "float16"), ("merged", "int8")],
)
def test_decoding_replays_one_graph(driver, spelling, precision):
    flags, tolerance = PRECISIONS[precision]
    model, all_feeds = GROWING[spelling](), list(steps([21] + [1] * 20))
    session = session_of(model, "--retain-state", "--state-capacity", 64, "--dim", "batch_size=1", *flags)
    calls = []
    for feeds, expected in zip(all_feeds, fed_back(reference(model), all_feeds), strict=True):
        before = driver()
        (logits,) = run(session, feeds)
        calls.append(driver() - before)
        assert_close(logits, expected, tolerance)
    assert sum(step["cuGraphInstantiateWithFlags"] for step in calls) <= 2
    assert [
        {name: count for name, count in step.items() if name != "cuGraphInstantiateWithFlags"} for step in calls[3:]
    ] == [ONE_REPLAY] * 18


def test_a_cache_that_is_fed_back_takes_one_wait(driver):
    model, all_feeds = stateful_models.Llama().build(), list(steps([1] * 6))
    logits = fed_back(session_of(model, "--dim", "batch_size=1,seq_len=1"), all_feeds)
    for expected in fed_back(reference(model), all_feeds):
        before = driver()
        assert_close(next(logits), expected, PRECISIONS["float32"][1])
    assert driver() - before == ONE_REPLAY


def test_transfers_of_every_size_and_alignment_in_one_graph(driver):
    session = session_of(
        """doubling (uint8[n] x) => (uint8[n] last, uint8[3, n] all) <int64 trips = {3}> {
            last, all = Loop(trips, "", x) <body = step (int64 trip, bool go, uint8[n] a) => (bool on, b, c) {
                on = Identity(go)
                b = Add(a, a)
                c = Identity(b)
            }>
        }"""
    )
    random, before = np.random.default_rng(0), driver()
    for n in [20_000, *range(1, 35), 4095, 4096, 4097, 12_345]:
        x = random.integers(0, 256, n, np.uint8)
        last, stacked = session.run(None, {"x": x})
        np.testing.assert_array_equal([*stacked, last], [2 * x, 4 * x, 8 * x, 8 * x])
    assert (driver() - before)["cuGraphLaunch"] >= 36


def test_the_device_library_reduces_huge_angles():
    """It calls a function with a table, local memory and integers of 128 bits."""
    x = np.array([0.5, -3e9, 1e22, 7e250])
    (y,) = session_of("sine (double[4] x) => (double[4] y) { y = Sin(x) }").run(None, {"x": x})
    np.testing.assert_allclose(y, np.sin(x), rtol=1e-14)


def test_a_kernel_that_fails_in_a_replay_is_reported_once():
    session = session_of(LOOKUP)
    for index in ([0], [1, 2], [2, 1, 0], [1, 3], [0, 0]):
        if 3 in index:
            with pytest.raises(onnx_compile.Error, match="out of range"):
                session.run(None, {"index": np.int64(index)})
        else:
            assert session.run(None, {"index": np.int64(index)})[0].tolist() == [10 * (k + 1) for k in index]


@pytest.mark.parametrize("device_id", [2, 3], ids=["cubin refused", "jetson"])
def test_the_ptx_serves_where_the_cubin_does_not(device_id):
    session = onnx_compile.InferenceSession(build(AFFINE, "model.so", *CUDA), device_id=device_id)
    np.testing.assert_array_equal(session.run(None, affine_feeds()), list(affine_outputs(affine_feeds()).values()))
