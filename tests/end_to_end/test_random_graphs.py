"""Compiled random graphs against the interpreter and ONNX Runtime. RANDOM_GRAPHS=FIRST:END picks other seeds."""

import os

import numpy as np
import onnxruntime
import pytest

import onnx_compile
import random_families as families
from helpers import build, cli, save
from random_steps import random_graph

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:32").split(":")))
FEWER_SEEDS = SEEDS[: max(len(SEEDS) // 4, 1)]


def onnxruntime_outputs(graph, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])
    return dict(zip(graph.outputs, session.run(None, feeds), strict=True))


def verify(feeds, *flags):
    np.savez("in.npz", **feeds)
    cli("verify", "model.onnx", "--inputs", "in.npz", "--rtol", 1e-3, "--atol", 1e-4, *flags, stdout=None)


def assert_agrees(graph):
    save(graph.model())
    verify(graph.feeds[0])
    np.savez("expected.npz", **onnxruntime_outputs(graph, graph.feeds[1]))
    verify(graph.feeds[1], "--expected", "expected.npz")


# Seed 149 chains reshapes of symbolic sizes, whose fused positions must not grow without bound.
@pytest.mark.parametrize("seed", sorted({*SEEDS, 149}))
def test_random_graph(seed):
    assert_agrees(random_graph(seed))


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.parametrize("family", [families.quantized, families.open_sizes])
def test_random_graph_of_a_family(family, seed):
    assert_agrees(family(seed))


@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_random_graph_in_float16_is_near_float32(seed):
    graph = families.rounded_to_float16(seed)
    save(graph.model())
    expected = onnxruntime_outputs(graph, graph.feeds[1])
    model, feeds = families.in_float16(graph.model(), graph.feeds[1])
    results = onnx_compile.InferenceSession(build(model)).run(None, feeds)
    for result, wanted in zip(results, expected.values(), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-2, atol=1e-2 * max(1, np.abs(wanted).max()))


# ONNX Runtime drops a NaN in some maxima, so only the interpreter can judge.
@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_passes_neither_lose_nor_spread_a_nan(seed):
    graph = families.with_nans(seed)
    save(graph.model())
    verify(graph.feeds[1])


@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_random_long_sum(seed):
    graph, expected = families.long_sum(seed)
    session = onnx_compile.InferenceSession(build(graph.model()))
    for feeds, wanted in zip(graph.feeds, expected, strict=True):
        np.testing.assert_allclose(session.run(None, feeds)[0], wanted, rtol=1e-5)
