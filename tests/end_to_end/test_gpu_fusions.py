"""What a GPU makes of whole models: few kernels for a decoder's layer, and int8 on the tensor cores."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import stateful_models as models
import synthetic
from helpers import build, save
from test_cuda import driver, normal, session_of  # noqa: F401
from test_stateful_exports import run, steps


@pytest.mark.parametrize(
    ("spelling", "most"), [(models.Llama, 6), (models.GroupQueryLlama, 7), (models.QEfficientLlama, 7)]
)
def test_a_layer_takes_at_most_7_kernels(spelling, most):
    # With one token, a run on OpenCL has no kernels to choose among, so it makes every launch of the program.
    flags = ["--target", "opencl", "--retain-state", "--state-capacity", 64, "--dim", "batch_size=1,seq_len=1"]
    build(spelling().build(), "model.so", "--report", "report.json", *flags)
    functions = json.loads(Path("report.json").read_text())["functions"]
    (layer,) = (function for function in functions if function["call_sites"] == models.LAYERS)
    assert layer["launches"] <= most


def test_one_more_layer_is_6_more_launches_on_cuda(driver, monkeypatch, tmp_path):  # noqa: F811
    launches = []
    for layers in (2, 3):
        monkeypatch.setattr(models, "LAYERS", layers)
        monkeypatch.setattr(models, "SLOTS", [(layer, kind) for layer in range(layers) for kind in ("key", "value")])
        (tmp_path / str(layers)).mkdir()
        monkeypatch.chdir(tmp_path / str(layers))
        session = session_of(models.Llama().build(), "--retain-state", "--precision", "fp16")
        before = driver()
        run(session, next(steps([1])))
        launches.append((driver() - before)["cuLaunchKernel"])
    assert launches[1] - launches[0] == 6


def test_a_quantized_cnn_runs_on_the_integer_tensor_cores():
    feeds = normal(0, image=(2, 3, 20, 27))

    class Calibration(CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    source = save(synthetic.resnet(blocks=2), "float.onnx")
    quantize_static(source, "int8.onnx", Calibration(), per_channel=True, activation_type=QuantType.QUInt8)
    as_written = onnxruntime.SessionOptions()
    as_written.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession("int8.onnx", as_written).run(None, feeds)
    (actual,) = session_of(onnx.load("int8.onnx"), "--dim", "batch=2,height=20,width=27").run(None, feeds)
    # The reference sums in floats, so a value may round to the neighbouring one of its 255 steps.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1.01 * np.ptp(expected) / 255)
    assert b"s32.s8.s8.s32" in Path("model.so").read_bytes()
