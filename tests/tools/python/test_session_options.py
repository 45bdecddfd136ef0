"""Where a session differs from ONNX Runtime's, or does more."""

import logging
import os
import pickle
import queue
import re
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import onnx_compile as ort
from helpers import AFFINE, COMPILER, ROOT, affine_feeds, affine_outputs, build, cli, save
from onnx_compile import InvalidArgument, _cpus, _opening

FEEDS = affine_feeds()
CPU, CUDA, OURS = "CPUExecutionProvider", "CUDAExecutionProvider", "OnnxCompileExecutionProvider"
NOISE = "noise () => (float[4] y) { y = RandomUniform<shape = [4]>() }"


def python(program, **variables):
    env = os.environ | {"PYTHONPATH": f"{ROOT}/tools/python:{ROOT}/tests/end_to_end", **variables}
    return subprocess.check_output([sys.executable, *program], env=env, text=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda options: options.add_initializer("w", None),
        lambda options: options.add_external_initializers(["w"], [None]),
        lambda options: options.register_custom_ops_library("libops.so"),
        lambda options: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda options: options.add_session_config_entry("ep.context_enable", "1"),
        lambda options: options.add_session_config_entry("session.disable_cpu_ep_fallback", "1"),
        lambda options: setattr(options, "optimized_model_filepath", "optimized.onnx"),
        lambda options: ort.RunOptions().add_active_adapter(None),
        lambda options: ort.RunOptions().add_run_config_entry("unknown", "1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(use):
    options = ort.SessionOptions()
    with pytest.raises(InvalidArgument):
        use(options)
        ort.InferenceSession(save(AFFINE), options)


def test_onnx_runtimes_own_options_are_refused(affine):
    with pytest.raises(TypeError, match=r"onnx_compile\.SessionOptions"):
        ort.InferenceSession(affine, onnxruntime.SessionOptions())
    with pytest.raises(TypeError, match=r"onnx_compile\.RunOptions"):
        ort.InferenceSession(affine).run(None, FEEDS, onnxruntime.RunOptions())


def test_an_initializer_cannot_be_overridden():
    session = ort.InferenceSession(save("m (float x, float b) => (float y) <float b = {2}> { y = Add(x, b) }"))
    assert session.get_overridable_initializers() == []
    with pytest.raises(InvalidArgument, match="compiled as a constant"):
        session.run(None, {"x": 1, "b": 3})


def test_a_library_takes_the_same_calls(affine):
    options = ort.SessionOptions(intra_op_num_threads=3)
    for session in (ort.InferenceSession(bytes(affine), options, CPU), ort.InferenceSession(path=affine, threads=3)):
        assert (session.get_providers(), session.get_modelmeta().graph_name) == ([CPU], "affine")
        assert session._idle[0].threads == 3
    with pytest.raises(InvalidArgument, match="compiled already"):
        ort.InferenceSession(affine, compile_options={"precision": "int16"})


@pytest.mark.parametrize("key", ["device", "device_id"])
def test_our_provider_gives_a_compiled_library_its_device(affine, key):
    with mock.patch.object(_opening, "Model", side_effect=LookupError) as load, pytest.raises(LookupError):
        ort.InferenceSession(affine, providers=[(OURS, {key: "3"})])
    assert load.call_args.args[1] == 3


def test_opening_a_library_imports_nothing_for_compiling(affine):
    script = "import sys, onnx_compile; onnx_compile.InferenceSession(sys.argv[1]); print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(Path(ort.__file__).parents[1])}
    modules = subprocess.check_output([sys.executable, "-c", script, affine], env=environment, text=True).split()
    assert not {"onnx_compile._cache", "concurrent.futures"} & set(modules)


def test_our_provider_takes_compile_options():
    options = {"dim": "batch=2", "no_outline": "1", "disable_pass": "fuse-bands;winograd", "device_id": 0}
    session = ort.InferenceSession(save(AFFINE), providers=[(OURS, options)])
    assert (session.get_providers(), session.get_inputs()[0].shape) == ([OURS, CPU], [2, 3])
    assert_array_equal(session.run(["sum"], FEEDS)[0], affine_outputs(FEEDS)["sum"])


def test_the_compilers_warnings_are_logged_at_each_open(caplog):
    model = save("m (float[64, 64] x, float[64, 64] w) => (float[64, 64] y) { y = MatMul(x, w) }")
    flags = ["--disable-pass=pack-contractions", "--disable-pass=direct-products"]
    for severity in (-1, 2, 3):
        ort.InferenceSession(model, ort.SessionOptions(log_severity_level=severity), flags=flags)
    assert [(record.levelno, "generic path" in record.message) for record in caplog.records] == [
        (logging.WARNING, True)
    ] * 2


def test_the_modules_seed_serves_later_sessions(monkeypatch):
    monkeypatch.setattr(ort.InferenceSession, "_default_seed", None)
    library = build(NOISE)
    ort.set_seed(5)
    session, twin = ort.InferenceSession(library), ort.InferenceSession(library, seed=5)
    binding, y = session.io_binding(), np.zeros(4, np.float32)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    for _ in range(3):
        session.run_with_iobinding(binding)
        assert_array_equal(y, twin.run(None, {})[0])


def test_bound_outputs_outlive_later_runs(affine):
    session = ort.InferenceSession(affine)
    binding, kept = session.io_binding(), []
    binding.bind_output("sum")
    for batch in (5000, 5000, 5000, 0, 3):
        feeds = affine_feeds(batch) | {"shift": np.full(3, len(kept), np.float32)}
        binding.bind_cpu_input("x", np.asfortranarray(feeds["x"]))
        binding.bind_cpu_input("shift", feeds["shift"])
        session.run_with_iobinding(binding)
        kept.append((binding.get_outputs()[0], affine_outputs(feeds)["sum"]))
    for value, expected in kept:
        assert_array_equal(value.numpy(), expected)


def test_dlpack_carries_bfloat16_and_lets_go_of_its_source():
    array = np.array([1, -2.5], ml_dtypes.bfloat16)
    alive = weakref.ref(array)
    value = ort.OrtValue.from_dlpack(ort.OrtValue.ortvalue_from_numpy(array))
    del array
    assert (value.data_type(), value.numpy().tolist(), alive() is None) == ("tensor(bfloat16)", [1, -2.5], False)
    del value
    assert alive() is None
    ort.OrtValue.from_dlpack(capsule := np.zeros(1).__dlpack__())
    with pytest.raises(InvalidArgument, match="unused"):
        ort.OrtValue.from_dlpack(capsule)


def test_a_callback_that_fails_is_logged(affine, caplog):
    session, results = ort.InferenceSession(affine), queue.SimpleQueue()
    session.run_async(None, FEEDS, lambda *_: 1 / 0, None)
    session.run_async(None, FEEDS, lambda outputs, *_: results.put(outputs), None)
    session._workers.shutdown()
    assert_array_equal(results.get_nowait(), list(affine_outputs(FEEDS).values()))
    assert "ZeroDivisionError" in caplog.text


class Picklable(ort.InferenceSession):
    """As InsightFace has one."""

    def __getstate__(self):
        return self._model_path

    def __setstate__(self, path):
        self.__init__(path)


def test_a_subclass_may_be_pickled(affine):
    assert len(pickle.loads(pickle.dumps(Picklable(affine))).run(None, FEEDS)) == 2


@pytest.mark.parametrize(
    ("groups", "files", "runs"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "550000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("5:memory:/m\n4:cpu,cpuacct:/absent", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 32),
    ],
)
def test_overlapping_runs_respect_the_quota(affine, monkeypatch, groups, files, runs):
    for name, text in {"groups": groups, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(_cpus, "_GROUPS", Path("groups"))
    monkeypatch.setattr(_cpus, "_HIERARCHY", Path())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert ort.InferenceSession(affine, threads=2)._tickets.qsize() == runs


def test_opening_a_library_needs_only_numpy(affine):
    program = f"""
import sys, numpy
before = set(sys.modules)
import onnx_compile
onnx_compile.InferenceSession({str(affine)!r})
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
"""
    others = python(["-c", program], ONNX_COMPILE="/nowhere").split()
    assert [name for name in others if not name.startswith("_sysconfigdata")] == ["onnx_compile"]


@pytest.mark.parametrize(
    "substitute", ["onnx_compile.patch_onnxruntime()", "sys.modules['onnxruntime'] = onnx_compile"]
)
def test_a_library_that_imports_onnxruntime(affine, substitute):
    program = f"""
import sys, onnx_compile
{substitute}
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
options = SessionOptions()
options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
print(InferenceSession({str(affine)!r}, options).get_modelmeta().graph_name)
"""
    assert python(["-c", program]) == "affine\n"


def test_the_version_is_the_programs():
    assert re.findall(r"[\d.]{3,}", cli("--version").stdout) == [ort.__version__]


def test_tensors_on_a_cuda_device():
    save(AFFINE)
    mock = str(Path(COMPILER).parents[1] / "tests/mock_cuda")
    assert python([Path(__file__).with_name("on_cuda.py")], LD_LIBRARY_PATH=mock) == "done\n"
