"""Runs in a process that has the stand-in for NVIDIA's driver, beside AFFINE as model.onnx."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onnx_compile as ort
from helpers import affine_feeds, affine_outputs

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
FEEDS = affine_feeds()
EXPECTED = affine_outputs(FEEDS)


def on_device(array, device_id=1):
    return ort.OrtValue.ortvalue_from_numpy(array, "cuda", device_id)


def check_values():
    value = on_device(FEEDS["x"])
    shared = ort.OrtValue.from_dlpack(value)
    assert (shared.device_name(), shared.__dlpack_device__(), shared.data_ptr()) == ("cuda", (2, 1), value.data_ptr())
    del value
    assert_array_equal(shared.numpy(), FEEDS["x"], strict=True)
    for step, place in enumerate((np.asarray, on_device, lambda array: on_device(array, 0))):
        shared.update_inplace(place(FEEDS["x"] + step))
        assert_array_equal(shared.numpy(), FEEDS["x"] + step)
    with pytest.raises(ort.InvalidArgument, match="no CUDA device 7"):
        on_device(FEEDS["x"], 7)


def check_binding(session):
    binding, x = session.io_binding(), on_device(FEEDS["x"])
    binding.bind_input("x", "cuda", 1, np.float32, x.shape(), x.data_ptr())
    binding.bind_ortvalue_input("shift", on_device(FEEDS["shift"], 0))
    binding.bind_output("sum", "cuda", 1)
    binding.bind_ortvalue_output("product", product := on_device(np.zeros((2, 3), np.float32)))
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cuda"]
    assert_array_equal(binding.copy_outputs_to_cpu()[0], EXPECTED["sum"])
    assert_array_equal(product.numpy(), EXPECTED["product"])
    assert_array_equal(session.run(["sum"], FEEDS | {"x": x})[0], EXPECTED["sum"])
    binding.bind_ortvalue_output("sum", x)
    session.run_with_iobinding(binding)
    assert_array_equal(x.numpy(), EXPECTED["sum"])
    assert_array_equal(product.numpy(), EXPECTED["product"])


def check_providers():
    assert (ort.get_available_providers()[0], ort.get_device()) == (CUDA, "GPU")
    with pytest.warns(UserWarning, match="no CUDA device 7"):
        session = ort.InferenceSession("model.onnx", providers=[(CUDA, {"device_id": 7})])
    assert session.get_providers() == [CPU]
    check_binding(session)
    session.disable_fallback()
    with pytest.raises(ort.Error, match="no CUDA device 7"):
        session.set_providers([CUDA], [{"device_id": 7}])
    session.set_providers([CUDA, CPU], [{"device_id": "1", "arena_extend_strategy": "kNextPowerOfTwo"}, {}])
    assert (session.get_providers(), session.get_provider_options()[CUDA]["device_id"]) == ([CUDA, CPU], "1")
    check_binding(session)


warnings.simplefilter("error")
check_values()
check_providers()
print("done")
