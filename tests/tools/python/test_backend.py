import subprocess
import sys
import unittest

import numpy as np
import onnx
import onnx.backend.test
import pytest

import onnx_compile
from helpers import AFFINE, COMPILER, ROOT, affine_feeds, affine_outputs, save
from onnx_compile import backend


@pytest.fixture(autouse=True)
def built_compiler(monkeypatch):
    monkeypatch.setenv("ONNX_COMPILE", COMPILER)


def test_inputs_and_outputs_go_by_position_and_by_name():
    feeds = affine_feeds()
    prepared = backend.prepare(onnx.load(save(AFFINE)))
    np.testing.assert_array_equal(prepared.run(feeds)["product"], affine_outputs(feeds)["product"])
    np.testing.assert_array_equal(prepared.run(list(feeds.values()))[0], affine_outputs(feeds)["sum"])
    with pytest.raises(onnx_compile.InvalidArgument, match="shift"):
        prepared.run(feeds["x"])


def test_a_file_compiles_with_flags():
    prepared = backend.prepare(save(AFFINE), flags=["--dim", "batch=2"], threads=1)
    assert prepared.session.get_inputs()[0].shape == [2, 3]


def test_a_node_runs_in_its_opset():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"], axis=1), np.zeros((1, 2, 4), np.float32)
    assert backend.run_node(node, [x])[0].max() == 1 / 2
    assert backend.run_node(node, [x], opset_version=11)[0].max() == 1 / 8


def test_refusals_say_why():
    with pytest.raises(onnx_compile.Error, match="Fancy"):
        backend.prepare(save("g (float[1] x) => (float[1] y) { y = custom.Fancy(x) }"))
    with pytest.raises(onnx_compile.InvalidArgument, match="CUDA"):
        backend.prepare(save(AFFINE), "CUDA")


@pytest.mark.filterwarnings("ignore")
def test_the_runner_of_onnx_accepts_it():
    tests = onnx.backend.test.BackendTest(backend).tests
    result = unittest.TestResult()
    unittest.TestSuite(tests(f"test_{name}_cpu") for name in ("add_bcast", "top_k", "clip", "if")).run(result)
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (4, [], [], [])


def test_the_package_itself_does_not_import_onnx():
    script = "import sys, onnx_compile; print('onnx' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], env={"PYTHONPATH": ROOT / "tools/python"})
    assert printed == b"False\n"
