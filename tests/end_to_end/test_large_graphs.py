"""Wide, long and nested graphs: right, and compiled to few kernels. tools/bench/stress/compile_time.py times them."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import large_graphs
import onnx_compile
from helpers import build, cli, save


def checked_report(model, *all_feeds, flags=()):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    reference = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session = onnx_compile.InferenceSession(build(model, "model.so", "--report", "report.json", *flags))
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
        ("broadcast_chain", 70, 12, 20),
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


def test_steps_share_kernels_along_an_open_axis():
    lines = [
        f"x{k} = Gather<axis = 1>(x, at{k})  p{k} = MatMul(h{k}, r)  h{k + 1} = Add(x{k}, p{k})" for k in range(40)
    ]
    constants = {f"at{k}": np.array(k) for k in range(40)} | {"r": large_graphs.floats(8, 8) / 8}
    model = large_graphs.model("float[n, t, 8] x, float[n, 8] h0", "float[n, 8] h40", lines, **constants)
    feeds = {"x": large_graphs.floats(3, 41, 8), "h0": large_graphs.floats(3, 8)}
    assert len(checked_report(model, feeds)["kernels"]) <= 14
    with pytest.raises(onnx_compile.Error, match=r"x39.*out of range"):
        onnx_compile.InferenceSession("model.so").run(None, {**feeds, "x": large_graphs.floats(3, 39, 8)})


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_kernels_that_differ_in_offsets_and_constants_are_shared(target):
    lines = [f"g{k} = Gather(x, at{k})  m{k} = Mul(g{k}, s{k})  c{k} = Softmax(m{k})" for k in range(40)]
    lines.append(f"y = Concat<axis = 1>({large_graphs.names('c', 40)})")
    constants = {f"at{k}": np.array(k) for k in range(40)} | {f"s{k}": np.float32(k / 7 - 3.1) for k in range(40)}
    model = large_graphs.model("float[40, n, 5] x", "float[n, 200] y", lines, **constants)
    report = checked_report(model, {"x": large_graphs.floats(40, 3, 5)}, flags=["--target", target])
    assert len(report["kernels"]) <= 12


@pytest.mark.parametrize("make", [large_graphs.live_ifs, large_graphs.summed_ifs, large_graphs.stacked_ifs])
def test_every_if_may_go_either_way(make):
    model, feeds = make(6)
    checked_report(model, *({name: large_graphs.floats(rows, 4) for name in feeds} for rows in (1, 3)))


def test_ifs_whose_results_are_outputs_take_the_declared_rank():
    model, feeds = large_graphs.with_squeezes([f"n{k}" for k in range(30)], [2] * 30, ["y = Reshape(s0, flat)"])
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(f"s{k}", onnx.TensorProto.FLOAT, [None, 4]) for k in range(30)
    )
    session = onnx_compile.InferenceSession(build(model))
    np.testing.assert_array_equal(session.run(None, feeds)[1:], list(feeds.values()))
    with pytest.raises(onnx_compile.Error, match="must not depend on data"):
        session.run(None, {**feeds, "x7": large_graphs.floats(1, 4)})


def test_nested_loops_over_a_list_are_not_all_unrolled():
    model, _ = large_graphs.nested_lists(20)
    del model.graph.input[1:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(2), name) for name in ("trips", "once"))
    build(model, "model.so", "--report", "report.json")
    assert json.loads(Path("report.json").read_text())["launches"] < 1000


@pytest.mark.parametrize("spread", [0, 3])
def test_long_zero_points_keep_a_block_on_the_integer_kernels(spread):
    """Whether or not the calls agree on them."""
    rng, columns, lines = np.random.default_rng(0), 1100, []
    constants = {"s": np.float32(0.05), "z": np.uint8(128)}
    for k in range(3):
        for name, shape in ((f"up{k}", (16, columns)), (f"down{k}", (columns, 16))):
            constants[name] = rng.integers(-60, 60, shape, np.int8)
            constants[f"{name}_zero"] = rng.integers(-spread, spread + 1, shape[1], np.int8)
        lines.append(f"""a{k} = QuantizeLinear(x{k}, s, z)  b{k} = MatMulInteger(a{k}, up{k}, z, up{k}_zero)
            c{k} = Cast<to = 1>(b{k})  d{k} = Mul(c{k}, small)  e{k} = QuantizeLinear(d{k}, s, z)
            f{k} = MatMulInteger(e{k}, down{k}, z, down{k}_zero)  g{k} = Cast<to = 1>(f{k})
            h{k} = Mul(g{k}, small)  x{k + 1} = Add(h{k}, x{k})""")
    model = large_graphs.model("float[n, 16] x0", "float[n, 16] x3", lines, small=np.float32(2**-13), **constants)
    report = checked_report(model, {"x0": large_graphs.floats(5, 16)})
    assert max(function["call_sites"] for function in report["functions"]) == 3
    text = cli("model.onnx", "--emit", "ir", "-o", "-").stdout
    assert text.count("packed_matmul(") == 2
    assert text.count("accumulator.i32") >= 2


def test_too_many_open_ranks_are_refused():
    lines = [f"mean = Mean({large_graphs.names('s', 30)})", "y = Reshape(mean, flat)"]
    model, _ = large_graphs.with_squeezes([f"n{k}" for k in range(30)], [], lines)
    assert "ranks depend on the run at once" in cli(save(model), status=1).stderr
