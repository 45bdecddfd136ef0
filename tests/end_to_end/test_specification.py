"""What ONNX Runtime lacks, against ONNX's reference implementation or NumPy: the newest opsets, and the oldest."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnx_compile
from helpers import build, cli, save
from operator_cases import RANDOM, Case, fed, floats, ints, weights, x

# The elements and the bytes of a block.
GGUF_FORMATS = {
    **{"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24)},
    **{"q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144)},
    **{"q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136)},
    **{"tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)},
}


def attention():
    queries, keys = x("n", 4, "h", 8), x("n", 2, "w", 8)
    for settings in [{"left_window_size": 1}, {"left_window_size": 2, "right_window_size": 1, "softcap": 0.5}]:
        yield Case("Attention", queries, keys, keys, opset=25, **settings)
    merged = {"opset": 25, "q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1}
    inputs = (x(3, "h", 32), x(3, 12, 16), x(3, 12, 16))
    lengths = fed(ints(12, 3, 0))
    yield Case("Attention", *inputs, None, None, None, lengths, left_window_size=3, **merged)
    yield Case("Attention", *inputs, x(3, 1, "h", 12, dtype=bool), **merged)
    # With a soft cap, the reference gives mode 1 for mode 0, against the specification.
    for mode in range(4):
        outputs = ["y", "k", "v", "stage"]
        cache = x(3, 2, 2, 8)
        yield Case(
            "Attention",
            *inputs,
            x("h", 11),
            cache,
            cache,
            outputs=outputs,
            softcap=0.5 * mode,
            qk_matmul_output_mode=mode,
            **merged,
        )


def packed():
    for name, (elements, size) in GGUF_FORMATS.items():
        blocks = RANDOM.integers(0, 256, 6 * size, np.uint8)
        yield Case("DequantizePacked", fed(blocks), format=f"gguf:{name}", shape=[3, 2 * elements], opset=29)
    codes = RANDOM.integers(0, 5, (2, 59, 3), np.uint8)
    grouping = {"axis": 1, "radix": 5, "group_size": 27, "opset": 29}
    yield (packing := Case("Pack", fed(codes), output_type=TensorProto.UINT32, **grouping))
    yield Case(
        "Unpack", fed(ReferenceEvaluator(packing.model).run(None, packing.feeds[0])[0]), fed(np.array(59)), **grouping
    )


def numbers():
    for dtype in [np.int8, np.int64, np.uint64]:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        data, updates = ints(high, low, 5, 7, dtype=dtype), ints(high, high - 1, low, low + 1, low, 0, dtype=dtype)
        yield Case(
            "ScatterElements",
            fed(data),
            fed(ints(0, 0, 1, 1, 2, 2)),
            fed(updates),
            reduction="mean",
            opset=29,
            tolerance=0,
        )
    yield Case("LogCumSumExp", x("n", "h", 3), axis=1, opset=29)
    yield Case("LogCumSumExp", fed(np.linspace(-500, 500, 70, dtype=np.float32)), opset=29)
    yield Case("Gemm", x("n", 5, "h"), weights(5, 3), weights(3), transA=1, opset=29)
    yield Case(
        "GroupedMatMul",
        x(3, 20),
        weights(4, 17, 20),
        fed(ints([3, 0], [1, 1], [2, 3])),
        weights(4, 17),
        transB=1,
        opset=29,
    )


CASES = {
    f"{family.__name__}-{k}-{case.op}": case
    for family in (attention, packed, numbers)
    for k, case in enumerate(family())
}


def run(model, feeds):
    return onnx_compile.InferenceSession(build(model)).run(None, feeds)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_operator_agrees_with_the_reference(case):
    session = onnx_compile.InferenceSession(build(case.model))
    for feeds in case.feeds:
        for actual, expected in zip(
            session.run(None, feeds), ReferenceEvaluator(case.model).run(None, feeds), strict=True
        ):
            if case.tolerance:
                np.testing.assert_allclose(actual, expected, rtol=case.tolerance, atol=case.tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def test_attention_is_one_kernel_that_hides_only_the_nans_of_hidden_keys():
    query, key, value = weights(1, 1, 3, 4), weights(1, 1, 2, 4), weights(1, 1, 2, 4)
    key[..., 1, :] = np.nan
    mask = np.array([[True, False], [False, False], [True, True]])
    case = Case("Attention", fed(query), fed(key), fed(value), fed(mask), opset=23)
    (y,) = run(case.model, case.feeds[0])
    np.testing.assert_allclose(y[0, 0], [value[0, 0, 0], np.zeros(4), np.full(4, np.nan)], rtol=1e-6)
    assert "fused_attention" in cli(save(case.model), "--emit", "ir", "-o", "-").stdout


@pytest.mark.parametrize("name", ["q4_0", "q5_0", "q8_0"])
def test_a_product_reads_packed_weights_as_blocks(name):
    model = onnx.parser.parse_model(f"""<ir_version: 14, opset_import: ["" : 29]>
        layer (float[n, 1024] x) => (float[n, 1024] y) {{
            w = DequantizePacked<format = "gguf:{name}", shape = [1024, 1024]>(blocks)
            y = Gemm<transB = 1>(x, w)
        }}""")
    elements, size = GGUF_FORMATS[name]
    model.graph.initializer.append(numpy_helper.from_array(np.ones(1024**2 // elements * size, np.uint8), "blocks"))
    main = cli(save(model), "--emit", "ir", "-o", "-").stdout.partition("func @main(")[2]
    assert re.findall(r"= (\w+)\(", main) == ["packed_matmul"]


def early_opsets():
    a, channels, rows = weights(2, 3, 4, 5), weights(3), weights(3, 4)
    along_channels = channels[:, None, None]
    yield Case("Sub", fed(a), rows, broadcast=1, axis=1, consumed_inputs=[0, 0], opset=1), a - rows[:, :, None]
    yield Case("Greater", fed(a), channels, broadcast=1, axis=1, opset=6), a > along_channels
    yield Case("Mul", fed(a), a[0, 0], broadcast=1, opset=6), a * a[0, 0]
    yield Case("PRelu", fed(a), channels, opset=6), np.where(a < 0, a * along_channels, a)
    yield Case("Cast", fed(a * 9), to="INT32", opset=1), (a * 9).astype(np.int32)
    yield Case("Reshape", fed(a), shape=[0, -1], opset=1), a.reshape(2, 60)
    yield Case("Concat", fed(a), a, opset=1), np.concatenate([a, a], 1)
    yield Case("Split", fed(a), floats(1, 4), axis=3, outputs=2, opset=1), a[..., :1]
    yield Case("Tile", fed(a), np.float32(3), np.float32(2), opset=1), np.tile(a, (1, 1, 3, 1))
    yield (
        Case("Pad", fed(rows), paddings=[0, 1, 2, 0], value=7.0, opset=1),
        np.pad(rows, [(0, 2), (1, 0)], constant_values=7),
    )
    yield Case("Upsample", fed(a), height_scale=2.0, width_scale=3.0, opset=1), a.repeat(2, 2).repeat(3, 3)
    yield Case("GlobalLpPool", fed(a), p=1.0, opset=1), np.abs(a).sum((2, 3), keepdims=True)
    statistics = (channels, 0 * channels, 0 * channels, 1 + 0 * channels)
    yield Case("BatchNormalization", fed(a), *statistics, is_test=1, epsilon=0.0, opset=6), a * along_channels
    standard = (a - a.mean((0, 2, 3), keepdims=True)) / a.std((0, 2, 3), keepdims=True)
    yield Case("BatchNormalization", fed(a), *statistics, is_test=0, epsilon=0.0, opset=6), standard * along_channels


@pytest.mark.parametrize(("case", "expected"), list(early_opsets()), ids=lambda value: getattr(value, "op", ""))
def test_early_opsets(case, expected):
    np.testing.assert_allclose(run(case.model, case.feeds[0])[0], expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn])
def test_six_bit_floats_are_converted_and_stored(dtype, tmp_path):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    every = np.arange(1, 64, dtype=np.uint8).view(dtype)
    model = onnx.parser.parse_model(f"""<ir_version: 14, opset_import: ["" : 28]>
        six (float[n] x, float scale) => (float[] narrow, float[63] wide) {{
            narrow = Cast<to = {code}>(x)
            wide = DequantizeLinear(every, scale)
        }}""")
    model.graph.initializer.append(numpy_helper.from_array(every, "every"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("narrow", code, ["n"]))
    samples = np.linspace(-40, 40, 2561, dtype=np.float32)
    narrow, wide = run(model, {"x": samples, "scale": np.array(2, np.float32)})
    np.testing.assert_array_equal(narrow.view(np.uint8), samples.astype(dtype).view(np.uint8))
    np.testing.assert_array_equal(wide, every.astype(np.float32) * 2)
    cli("outline", save(model), "-o", tmp_path / "copy.onnx")
    assert onnx.load(tmp_path / "copy.onnx").graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
