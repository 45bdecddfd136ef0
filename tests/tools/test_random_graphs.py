"""Compiled random graphs against the interpreter and ONNX Runtime. RANDOM_GRAPHS=FIRST:END picks other seeds."""

import os

import numpy as np
import onnxruntime
import pytest

from helpers import cli, save
from random_steps import random_graph

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:32").split(":")))


def onnxruntime_outputs(graph, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])
    return dict(zip(graph.outputs, session.run(None, feeds), strict=True))


def verify(feeds, *flags):
    np.savez("in.npz", **feeds)
    cli("verify", "model.onnx", "--inputs", "in.npz", "--rtol", 1e-3, "--atol", 1e-4, *flags, stdout=None)


# Seed 149 chains reshapes of symbolic sizes, whose fused positions must not grow without bound.
@pytest.mark.parametrize("seed", sorted({*SEEDS, 149}))
def test_random_graph(seed):
    graph = random_graph(seed)
    save(graph.model())
    verify(graph.feeds[0])
    np.savez("expected.npz", **onnxruntime_outputs(graph, graph.feeds[1]))
    verify(graph.feeds[1], "--expected", "expected.npz")
