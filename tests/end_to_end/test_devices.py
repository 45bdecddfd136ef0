"""The GPU targets as a user meets them. CUDA libraries run on a stand-in for the driver, which interprets their PTX."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import onnx_compile
from helpers import COMPILER, ROOT, build, cli, files_here, save

LAYER = """
layer (float[batch, 3] x) => (float[batch, 3] y) <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 10}, int64 axis = {1}> {
    ["/product"] product = MatMul(x, w)
    ["/sums"] sums = CumSum(product, axis)
    ["/sine"] y = Sin(sums)
}
"""
WITH_MOCK = {**os.environ, "LD_LIBRARY_PATH": str(Path(COMPILER).parents[1] / "tests/mock_cuda")}
INVALID_ARGUMENT, UNSUPPORTED = 1, 4
X = np.float32([[0.25, 0.5, -0.75], [1, 0, 0.5]])
Y = np.sin(np.cumsum(X @ np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 10]]), axis=1))


def reasons(*flags):
    """Why each node is on the CPU, in a library that gives the right result."""
    library = build(LAYER, "model.so", "--target", "opencl", "--report", "report.json", *flags)
    np.testing.assert_allclose(onnx_compile.InferenceSession(library).run(None, {"x": X})[0], Y, atol=1e-5)
    placement = json.loads(Path("report.json").read_text())["placement"]
    return {node: entry["reason"] for entry in placement for node in entry["nodes"] if not entry["on_device"]}


def cycles_program(folder, *flags):
    library = build(LAYER, folder / "model.so", *flags)
    command = ["cc", ROOT / "tests/end_to_end/device_cycles.c", f"-I{folder}", library, "-ldl", "-o", folder / "cycles"]
    subprocess.run(command, check=True)

    def run(cycles=1, device_id=0, status=0, env=WITH_MOCK):
        command = [folder / "cycles", str(cycles), str(device_id)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr if status else {name: int(count) for name, count in map(str.split, done.stdout.splitlines())}

    return run


@pytest.fixture(scope="module")
def cuda_cycles(tmp_path_factory):
    options = ["--backend-option", "arch=sm_80,sm_90", "--backend-option", "forbid_spills=1"]
    return cycles_program(tmp_path_factory.mktemp("cuda"), "--target", "cuda", "--no-fallback", *options)


def test_a_small_model_stays_on_the_device():
    assert reasons("--no-fallback") == {}


def test_a_small_cluster_follows_a_node_to_the_cpu():
    forced = ["--backend-option", "on_cpu=/su*"]
    assert reasons(*forced, "--backend-option", "keep_small_clusters=1").keys() == {"/sums"}
    assert "copies" in reasons(*forced)["/sine"]


def test_no_fallback_names_the_node():
    flags = ["--target", "opencl", "--no-fallback", "--backend-option", "on_cpu=/sums"]
    assert '"/sums"' in cli(save(LAYER), *flags, status=1).stderr
    assert files_here() == ["model.onnx"]


@pytest.mark.parametrize(
    ("target", "option", "mention"),
    [
        ("opencl", "arch=sm_90", "keep_small_clusters"),
        ("cuda", "colour=red", "arch"),
        ("cuda", "arch=hopper", "sm_90"),
        ("cuda", "arch=sm_80,", "sm_90"),
        ("cuda", "arch=sm_13", "sm_80"),
        ("cuda", "forbid_spills=perhaps", "0 or 1"),
    ],
)
def test_wrong_options(target, option, mention):
    assert mention in cli(save(LAYER), "--target", target, "--backend-option", option, status=2).stderr


def test_without_nvrtc_only_source_can_be_written():
    without = {**os.environ, "ONNX_COMPILE_NVRTC": "/nowhere/libnvrtc.so"}
    assert "pip install" in cli(save(LAYER), "--target", "cuda", status=1, env=without).stderr
    assert files_here() == ["model.onnx"]
    assert "__global__" in cli("model.onnx", "--target", "cuda", "--emit", "source", "-o", "-", env=without).stdout


def test_devices_are_listed():
    listing = cli("inspect", "--devices", env=WITH_MOCK).stdout
    assert re.search(r"cuda:1 +Mock 90 +sm_90", listing)
    assert "opencl:0" in listing


def test_the_default_architecture_is_the_devices():
    cli(save(LAYER), "--target", "cuda:1", env=WITH_MOCK)
    assert b"compute_90" in Path("model.so").read_bytes()
    no_device = {**WITH_MOCK, "CUDA_VISIBLE_DEVICES": ""}
    cli("model.onnx", "--target", "cuda", "--backend-option", "arch=native", status=1, env=no_device)


def test_a_thousand_cuda_cycles_leak_nothing(cuda_cycles):
    counts = cuda_cycles(1000)
    assert (counts["live"], counts["depth"]) == (0, 0)
    # A leak of the allocator's smallest block would make 28,800 bytes.
    assert counts["growth"] < 10_000
    assert counts["cuGraphLaunch"] >= 2000


def test_a_cuda_device_is_chosen_at_load(cuda_cycles):
    assert cuda_cycles(device_id=1)["live"] == 0
    assert "device 4" in cuda_cycles(device_id=4, status=INVALID_ARGUMENT)
    assert "no CUDA device" in cuda_cycles(status=UNSUPPORTED, env={**WITH_MOCK, "CUDA_VISIBLE_DEVICES": ""})


def test_a_broken_cuda_driver_is_an_error(cuda_cycles):
    Path("libcuda.so.1").write_text("not a library")
    assert "NVIDIA's driver" in cuda_cycles(status=UNSUPPORTED, env={"LD_LIBRARY_PATH": os.getcwd()})


def test_opencl_models_are_freed_in_any_order(tmp_path):
    run = cycles_program(tmp_path, "--target", "opencl")
    run(6)
    assert "device 99" in run(device_id=99, status=INVALID_ARGUMENT)
    os.mkdir("none")
    no_platforms = {"OCL_ICD_VENDORS": os.path.abspath("none")}
    assert "no OpenCL device" in run(status=UNSUPPORTED, env=no_platforms)


@pytest.mark.parametrize("on_cpu", ["nothing", "/sine"])
def test_buffers_and_a_queue_of_the_caller(on_cpu):
    options = ["--backend-option", f"on_cpu={on_cpu}", "--backend-option", "keep_small_clusters=1"]
    library = build(LAYER, "model.so", "--target", "opencl", *options).absolute()
    subprocess.run(["cc", ROOT / "tests/end_to_end/device_buffers.c", "-I.", library, "-lOpenCL"], check=True)
    result = subprocess.check_output(["./a.out"], input=X.tobytes())
    np.testing.assert_allclose(np.frombuffer(result, np.float32), Y.ravel(), atol=1e-5)
