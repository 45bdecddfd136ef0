"""Wide, long and nested graphs: right, and compiled to few kernels. tools/bench/stress/compile_time.py times them."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import large_graphs
import onnx_compile
from helpers import build, cli, save


def checked_report(model, *all_feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    reference = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session = onnx_compile.InferenceSession(build(model, "model.so", "--report", "report.json"))
    for feeds in all_feeds:
        expected = reference.run(None, feeds)[0]
        np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-4, atol=1e-5, strict=True)
    return json.loads(Path("report.json").read_text())


@pytest.mark.parametrize(
    ("name", "size", "most_kernels", "most_launches"),
    [
        ("wide_concat", 200, 1, 1),
        ("open_concat", 40, 1, 1),
        ("columns", 200, 7, 7),
        ("live_ifs", 30, 6, 100),
        ("summed_ifs", 12, 16, 300),
        ("stacked_ifs", 40, 4, 4),
        ("nested_appends", 20, 6, 100),
        ("nested_pads", 20, 6, 100),
        ("nested_lists", 20, 60, 200),
        ("gathered_steps", 100, 14, 301),
        ("sliced_steps", 100, 14, 501),
        ("open_sum", 60, 8, 30),
        ("broadcast_chain", 30, 8, 8),
        ("long_chain", 600, 6, 6),
    ],
)
def test_few_kernels(name, size, most_kernels, most_launches):
    report = checked_report(*large_graphs.FAMILIES[name].make(size))
    assert len(report["kernels"]) <= most_kernels
    assert report["launches"] <= most_launches


def test_steps_that_slice_share_a_function():
    report = checked_report(*large_graphs.sliced_steps(40))
    assert max(function["call_sites"] for function in report["functions"]) >= 39


@pytest.mark.parametrize("make", [large_graphs.live_ifs, large_graphs.summed_ifs, large_graphs.stacked_ifs])
def test_every_if_may_go_either_way(make):
    model, feeds = make(6)
    checked_report(model, *({name: large_graphs.floats(rows, 4) for name in feeds} for rows in (1, 3)))


def test_too_many_open_ranks_are_refused():
    lines = [f"mean = Mean({large_graphs.names('s', 30)})", "y = Reshape(mean, flat)"]
    model, _ = large_graphs.with_squeezes([f"n{k}" for k in range(30)], [], lines)
    assert "ranks depend on the run at once" in cli(save(model), status=1).stderr
