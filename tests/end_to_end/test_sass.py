"""What NVIDIA's assembler makes of the kernels, which is all that can be said of their speed without a GPU."""

import numpy as np
import onnx
import onnx.parser
import pytest

import sass
from helpers import build

ARCHITECTURES = ("sm_80", "sm_90")


def kernels_of(graph, weights, *flags):
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    options = ("--backend-option", "arch=" + ",".join(ARCHITECTURES), "--backend-option", "forbid_spills=1")
    found = list(sass.kernels(build(model, "model.so", "--target", "cuda", *options, *flags)))
    assert {kernel.architecture for kernel in found} == set(ARCHITECTURES)
    assert not any(kernel.spills() for kernel in found)
    return [kernel for kernel in found if kernel.name != "gpu_transfer"]


def random_weights(shape, element):
    return {"w": np.random.default_rng(0).integers(-127, 128, shape).astype(element)}


@pytest.mark.parametrize(
    ("graph", "shape", "element", "flags"),
    [
        ("(float[4096, 512] x) => (y) { y = MatMul(x, w) }", (512, 1024), np.float32, ["--precision", "bf16"]),
        ("(float16[8192, 256] x) => (y) { y = MatMul(x, w) }", (256, 4096), np.float16, []),
        ("(int8[4096, 512] x) => (y) { y = MatMulInteger(x, w) }", (512, 1024), np.int8, []),
        (
            "(float16[32, 128, 28, 28] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }",
            (128, 128, 3, 3),
            np.float16,
            [],
        ),
    ],
    ids=["bfloat16", "widest float16", "int8", "convolution"],
)
def test_a_large_product_has_at_most_4_instructions_for_each_multiply(graph, shape, element, flags):
    found = [k for k in kernels_of("product " + graph, random_weights(shape, element), *flags) if k.uses_tensor_cores()]
    assert len(found) == len(ARCHITECTURES)
    for kernel in found:
        assert kernel.instructions_per_multiply() <= 4, kernel.architecture
        assert sass.count(kernel.main_loop(), ("LDGSTS",)) > 0
        assert sass.count(kernel.main_loop(), ("BAR",)) == 1


@pytest.mark.parametrize(
    "graph",
    [
        "(float16[8, 12, 512, 64] q, float16[8, 12, 512, 64] k, float16[8, 12, 512, 64] v, float16[8, 1, 512, 512] m)"
        " => (y) { y = Attention(q, k, v, m) }",
        "(float16[1, 8, s, 128] q, float16[1, 2, t, 128] k, float16[1, 2, t, 128] v)"
        " => (y) { y = Attention<is_causal = 1>(q, k, v) }",
        "(float16[1, 8, s, 64] q, float16[1, 8, t, 64] k, float16[1, 8, t, 64] v, bool[s, t] m)"
        " => (y) { y = Attention(q, k, v, m) }",
    ],
    ids=["fixed with a bias", "open and causal", "open with a mask"],
)
def test_attention_has_at_most_10_instructions_for_each_multiply(graph):
    found = [kernel for kernel in kernels_of("attention " + graph, {}) if kernel.uses_tensor_cores()]
    assert {kernel.architecture for kernel in found} == set(ARCHITECTURES)
    for kernel in found:
        assert kernel.instructions_per_multiply() <= 10, (kernel.name, kernel.architecture)
        assert sass.count(kernel.main_loop(), ("STS",)) == 0, "the scores must stay in registers"


def test_the_hardware_converts_float16():
    for kernel in kernels_of("sum (float16[512, 512] a, float16[512, 512] b) => (y) { y = Add(a, b) }", {}):
        # Two loads and a store of eight elements each.
        assert sass.count(kernel.instructions, ("LDG.E.128", "STG.E.128")) == 3
        assert len(kernel.instructions) <= 96
