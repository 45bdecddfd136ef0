"""Artifacts that earlier releases wrote, for baseline x86-64. Never write them again: add a folder for a new format.

All have a product with WEIGHT. `dense` has version 1 of the C interface. `summing` has version 2, a file of weights,
and as its state all the rows that it was given, which it adds up. `noisy` has version 3, and also draws numbers.
`paged` has version 4, and adds up the rows of each of its sequences, in pages of two.
"""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import onnx_compile
from helpers import AFFINE, ROOT, build, cli

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the artifacts are for x86-64")

FORMATS = ROOT / "tests/tools/formats"
DENSE = FORMATS / "artifact-1/dense.so"
SUMMING = FORMATS / "artifact-1-weights-1/summing.so"
NOISY = FORMATS / "artifact-1-interface-3/noisy.so"
PAGED = FORMATS / "artifact-1-interface-4/paged.so"
WEIGHT = np.float32([[1, 2, 3], [4, 5, 6]])
ROW = np.float32([[10, -1]])


def test_python_runs_them():
    dense = onnx_compile.InferenceSession(DENSE)
    dense.reset_state()
    np.testing.assert_array_equal(dense.run(None, {"x": ROW})[0], ROW @ WEIGHT)
    summing = onnx_compile.InferenceSession(SUMMING)
    for rows in (1, 2):
        np.testing.assert_array_equal(summing.run(None, {"x": ROW})[0], rows * ROW @ WEIGHT)


def test_python_seeds_version_3():
    first, second = (onnx_compile.InferenceSession(NOISY, seed=7) for _ in range(2))
    noise = first.run(["noise"], {"x": ROW})[0]
    np.testing.assert_array_equal(second.run(["noise"], {"x": ROW})[0], noise)
    assert (first.run(["noise"], {"x": ROW})[0] != noise).all()


def test_python_runs_the_sequences_of_version_4():
    session = onnx_compile.PagedSession(PAGED, max_pages=3)
    first = session.new_sequence()
    session.run([first], None, {"x": np.stack([ROW] * 3, 1)})
    second = first.fork()
    second.rewind(2)
    feeds = {"x": np.stack([ROW, ROW])}
    np.testing.assert_array_equal(session.run([first, second], None, feeds)[0], [[4], [3]] * ROW @ WEIGHT)
    with pytest.raises(onnx_compile.OutOfPages):
        session.run([first, second], None, feeds)
    assert (first.length, second.length, session.page_size, session.pages_in_use) == (4, 3, 2, 3)
    assert "x86-64" in cli("inspect", PAGED).stdout


@pytest.mark.parametrize("artifact", [DENSE, SUMMING, NOISY], ids=lambda path: path.stem)
def test_the_commands_open_them(artifact):
    np.savez("inputs.npz", x=ROW)
    cli("run", artifact, "--inputs", "inputs.npz", "--outputs", "outputs.npz")
    np.testing.assert_array_equal(np.load("outputs.npz")["y"], ROW @ WEIGHT)
    assert "matmul" in cli("bench", artifact, "--inputs", "inputs.npz", "--profile", "--runs", 1).stdout
    assert "x86-64" in cli("inspect", artifact).stdout


@pytest.mark.parametrize("headers", [("dense", "affine"), ("affine", "dense")])
def test_a_program_of_version_1_uses_an_old_and_a_new_library(headers):
    for path in (DENSE, DENSE.with_suffix(".h")):
        shutil.copy(path, ".")
    build(AFFINE, "affine.so")
    Path("main.c").write_text(
        "".join(f'#include "{name}.h"\n' for name in headers)
        + """
        #include <dlfcn.h>
        int main(void) {
          const char* paths[] = {"./dense.so", "./affine.so"};
          for (int k = 0; k < 2; ++k) {
            onnxc_get_api_function get_api;
            *(void**)&get_api = dlsym(dlopen(paths[k], RTLD_NOW), "onnxc_get_api");
            const onnxc_api* api = get_api(ONNXC_INTERFACE_VERSION);
            const onnxc_model_options model_options = {sizeof model_options};
            const onnxc_session_options session_options = {sizeof session_options, 3};
            onnxc_model* model;
            onnxc_session* session;
            if (api->load(&model_options, &model, NULL)) return 1;
            if (api->create_session(model, &session_options, &session, NULL)) return 2;
            if (api->get_threads(session) != 3) return 3;
          }
          return 0;
        }\n"""
    )
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wundef", "-Werror"]
    subprocess.run(["clang-19", *flags, "main.c", "-ldl"], check=True)
    subprocess.run(["./a.out"], check=True)
