"""The instructions that 8-bit products take on each CPU, and what an artifact then demands of it."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import emulated
from helpers import COMPILER, build, cli, save, scaling


def model_of(nodes, x_shape, weights):
    graph = helper.make_graph(
        nodes,
        "integers",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(np.uint8)), x_shape)],
        [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes if node.output[0].startswith("y")],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def product(weights, zero_point):
    node = helper.make_node("MatMulInteger", ["x", "w", "x_zero", "w_zero"], ["y"])
    constants = {"w": weights, "x_zero": np.uint8(3), "w_zero": weights.dtype.type(zero_point)}
    return model_of([node], ["rows", len(weights)], constants)


def exact_product(x, weights, zero_point):
    return (x.astype(np.int64) - 3) @ (weights.astype(np.int64) - zero_point)


def extreme_weights(dtype, low, high, shape=(70, 37)):
    """The first two columns, against a row of 255, give the largest sums of either sign."""
    weights = np.random.default_rng(0).integers(low, high, shape, endpoint=True).astype(dtype)
    weights[:, :2] = low, high
    return weights


def extreme_rows(count, depth=70):
    x = np.random.default_rng(count).integers(0, 256, (count, depth), np.uint8)
    x[0] = 255
    return x


def run_on(cpu, x):
    np.savez("inputs.npz", x=x)
    command = ["qemu-x86_64", "-cpu", cpu, COMPILER, "run", "model.so", "--inputs", "inputs.npz"]
    subprocess.run([*command, "--outputs", "outputs.npz"], check=True, capture_output=True)
    return np.load("outputs.npz")["y"]


def run_here(x):
    np.savez("inputs.npz", x=x)
    cli("run", "model.so", "--inputs", "inputs.npz", "--outputs", "outputs.npz")
    return np.load("outputs.npz")["y"]


@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize(
    ("dtype", "low", "high", "zero_point", "fits"),
    [
        (np.int8, -64, 64, 0, True),
        (np.int8, -65, 64, 0, False),
        (np.int8, -64, 65, 5, False),
        (np.uint8, 0, 128, 64, True),
        (np.uint8, 0, 127, 255, True),
        (np.uint8, 0, 127, 0, True),
        (np.uint8, 64, 192, 120, True),
        (np.uint8, 0, 129, 64, False),
    ],
)
def test_pmaddubsw_takes_only_weights_that_cannot_saturate_it(cpu, dtype, low, high, zero_point, fits):
    weights = extreme_weights(dtype, low, high)
    build(product(weights, zero_point), "model.so", "--mcpu", cpu)
    assert ("pmaddubsw" in cli("model.onnx", "--mcpu", cpu, "--emit", "asm", "-o", "-").stdout) == fits
    for x in map(extreme_rows, (1, 23)):
        np.testing.assert_array_equal(run_here(x), exact_product(x, weights, zero_point))


@pytest.mark.parametrize("last_high", [64, 127])
def test_every_call_of_a_repeated_block_must_fit_seven_bits(last_high):
    layers = [extreme_weights(np.int8, -64, high, (32, 32)) for high in (*[64] * 11, last_high)]
    nodes, name = [], "x"
    for k in range(len(layers)):
        nodes += [
            helper.make_node("MatMulInteger", [name, f"w{k}"], [f"sums{k}"]),
            # Layers differ in turn, so a block holds two products, which keeps it from being inlined.
            helper.make_node("Abs" if k % 2 else "Neg", [f"sums{k}"], [f"sizes{k}"]),
            helper.make_node("Mod", [f"sizes{k}", "modulus"], [f"rest{k}"]),
            helper.make_node("Cast", [f"rest{k}"], [name := "y" if k + 1 == len(layers) else f"bytes{k}"], to=2),
        ]
    weights = {f"w{k}": layer for k, layer in enumerate(layers)} | {"modulus": np.int32(251)}
    summary = cli(save(model_of(nodes, [9, 32], weights)), "-o", "model.so", "--mcpu", "x86-64-v3", "--explain")
    printed = summary.stdout + summary.stderr
    assert (printed.count("runs on integers"), printed.count("fit 7 bits")) == (2, 2 if last_high == 64 else 1)
    expected = x = extreme_rows(9, 32)
    for k, layer in enumerate(layers):
        expected = (np.abs if k % 2 else np.negative)(expected.astype(np.int64) @ layer) % 251
    np.testing.assert_array_equal(run_here(x), expected)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return emulated.build_runner(tmp_path_factory.mktemp("runner"))


# Panels of 12, 16 and 8 columns, with odd and even counts of words, and a sum in slices.
@pytest.mark.parametrize("shape", [(70, 36), (28, 32), (147, 7), (2300, 25)])
def test_smmla_on_matrices(runner, shape):
    weights = extreme_weights(np.int8, -128, 127, shape)
    artifact = emulated.cross_compile(save(product(weights, 5)), "--mcpu", "neoverse-v1")
    flags = ["--mtriple", "aarch64-linux-gnu", "--mcpu", "neoverse-v1", "--emit", "asm", "-o", "-"]
    assert "smmla" in cli("model.onnx", *flags).stdout
    all_rows = [extreme_rows(count, shape[0]) for count in (1, 2, 3, 4, 5, 6, 7, 8, 29)]
    found = emulated.run(runner, artifact, [{"x": x} for x in all_rows], "max")
    for x, y in zip(all_rows, found, strict=True):
        np.testing.assert_array_equal(y, exact_product(x, weights, 5))
    with pytest.raises(RuntimeError, match="lacks instructions that the model needs: i8mm;"):
        emulated.run(runner, artifact, [{"x": all_rows[0]}], "neoverse-n1")


def test_smmla_on_a_padded_convolution(runner):
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 256, (1, 68, 7, 9), np.uint8), random.integers(-128, 128, (20, 68, 3, 3), np.int8)
    node = helper.make_node("ConvInteger", ["x", "w", "x_zero"], ["y"], pads=[1, 1, 1, 1])
    model = model_of([node], x.shape, {"w": weights, "x_zero": np.uint8(3)})
    (y,) = emulated.run(runner, emulated.cross_compile(save(model), "--mcpu", "neoverse-v1"), [{"x": x}], "max")
    padded = np.pad(x.astype(np.int64) - 3, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    np.testing.assert_array_equal(y, np.einsum("nchwij,mcij->nmhw", windows, weights))


def test_floats_for_a_new_arm_core_run_on_an_old_one(runner):
    artifact = emulated.cross_compile(save(scaling(2)), "--mcpu", "neoverse-v1")
    (y,) = emulated.run(runner, artifact, [{"x": np.ones((3, 48), np.float32)}], "cortex-a53")
    np.testing.assert_array_equal(y, np.full((3, 48), 2))


@pytest.mark.parametrize(("cpu", "used"), [("alderlake", "avxvnni"), ("sapphirerapids", "avx512vnni")])
def test_vnni_is_demanded_only_where_it_is_used(cpu, used):
    def demanded(model):
        build(model, "model.so", "--mcpu", cpu, "--report", "report.json")
        return {
            feature
            for feature in json.loads(Path("report.json").read_text())["target"]["features"]
            if "vnni" in feature
        }

    assert demanded(product(extreme_weights(np.int8, -128, 127), 0)) == {used}
    assert demanded(scaling(2)) == set()


def test_floats_for_a_cpu_with_vnni_run_on_one_without():
    build(scaling(2), "model.so", "--mcpu", "alderlake")
    np.testing.assert_array_equal(run_on("Haswell", np.ones((3, 48), np.float32)), np.full((3, 48), 2))
