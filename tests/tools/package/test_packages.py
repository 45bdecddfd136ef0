import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_compile
from helpers import AFFINE, COMPILER, LOOKUP, ROOT, affine_feeds, affine_outputs, files_here, save

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(onnx_compile REQUIRED)
onnx_compile_add_model(my-table MODEL lookup.onnx {} OPTIONS --dim n=1)
add_executable(user main.c)
target_link_libraries(user PRIVATE my-table)
"""
MAIN = """
#include "my_table.h"
int main(void) {
  const int64_t one = 1;
  float found = 0;
  onnxc_value input = onnxc_input("index", ONNXC_INT64, 1, &one, &one), output = onnxc_output("found", &found, 4);
  onnxc_model* model = NULL;
  onnxc_session* session = NULL;
  my_table_load(NULL, &model, NULL);
  my_table_create_session(model, NULL, &session, NULL);
  my_table_run(session, &input, 1, &output, 1, NULL);
  return (int)found;
}
"""


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def with_this_compiler(monkeypatch):
    monkeypatch.setenv("ONNX_COMPILE", COMPILER)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed here")
    run("cmake", "--install", Path(COMPILER).parents[1], "--component", "program", "--prefix", folder)
    return folder


def test_compile_names_the_output_after_the_model():
    os.mkdir("models")
    library = onnx_compile.compile(save(AFFINE, "models/-affine.onnx"))
    assert library == Path("-affine.so").absolute()
    results = onnx_compile.InferenceSession(library).run(None, affine_feeds())
    np.testing.assert_array_equal(results, list(affine_outputs(affine_feeds()).values()))


@pytest.mark.parametrize("pins", [{"dim": {"batch": 5}}, {"shapes": {"x": (5, 3)}}, {"flags": ["--dim", "batch=5"]}])
def test_compile_takes_a_proto_and_options(pins):
    model = onnx.load(save(AFFINE))
    library = onnx_compile.compile(model, "out.so", no_outline=True, disable_pass=["fuse"], name=None, **pins)
    assert onnx_compile.InferenceSession(library).get_inputs()[0].shape == [5, 3]
    assert files_here() == ["model.onnx", "out.h", "out.so"]


def test_compile_raises_the_programs_message(monkeypatch):
    with pytest.raises(onnx_compile.Error, match=r"missing\.onnx"):
        onnx_compile.compile("missing.onnx")
    with pytest.raises(onnx_compile.InvalidArgument, match="no-such-option"):
        onnx_compile.compile(save(AFFINE), no_such_option=1)
    with pytest.raises(onnx_compile.InvalidArgument, match="not bytes"):
        onnx_compile.compile(b"model")
    monkeypatch.setenv("ONNX_COMPILE", "no-such-program")
    with pytest.raises(onnx_compile.Error, match="no-such-program"):
        onnx_compile.compile("model.onnx")


def test_the_embedding_example(prefix):
    run("cmake", "-S", ROOT / "examples/embedding", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "out")
    assert run("out/embedding") == "4 threads read the digit 0\n"


@pytest.mark.parametrize(("generator", "kind"), [("Ninja", "SHARED"), ("Unix Makefiles", "")])
def test_a_model_is_compiled_again_when_its_external_data_change(prefix, generator, kind):
    model = onnx.load(save(LOOKUP))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([10, 20, 30]), "table"))
    onnx.save(model, "lookup.onnx", save_as_external_data=True, location="the table", size_threshold=0)
    Path("CMakeLists.txt").write_text(PROJECT.format(kind))
    Path("main.c").write_text(MAIN)
    run("cmake", "-B", "out", "-G", generator, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "out")
    assert subprocess.call(["out/user"]) == 20
    assert "Compiling the model" not in run("cmake", "--build", "out")
    np.float32([1, 2, 3]).tofile("the table")
    run("cmake", "--build", "out")
    assert subprocess.call(["out/user"]) == 2


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs Debian's package database")
def test_a_missing_package_gives_the_command_that_installs_it():
    shutil.copy(ROOT / "cmake/Prerequisites.cmake", ".")
    Path("packages.txt").write_text("# A comment.\ndpkg\nlibno-such-thing-dev\n")
    done = subprocess.run(["cmake", "-DSKBUILD=2", "-P", "Prerequisites.cmake"], capture_output=True, check=False)
    assert done.returncode == 1
    assert b"apt-get install libno-such-thing-dev\n" in done.stderr


def test_cmake_makes_a_dll_for_a_project_for_windows(prefix):
    save(LOOKUP, "lookup.onnx")
    Path("main.c").write_text(MAIN)
    Path("CMakeLists.txt").write_text(PROJECT.format(""))
    windows = ["-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc"]
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", *windows)
    run("cmake", "--build", "out")
    assert "DLL Name: my_table.dll" in run("objdump", "-p", "out/user.exe")


def test_cmake_makes_a_module_in_a_project_without_a_compiler(prefix):
    save(LOOKUP, "lookup.onnx")
    project = PROJECT.replace("user C", "user NONE").format("OPTIONS --mtriple wasm32").partition("add_executable")[0]
    Path("CMakeLists.txt").write_text(project)
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "out")
    made = {path.name for path in Path("out/onnx_compile/my-table").iterdir()}
    assert {"my_table.wasm", "my_table.mjs", "my_table.d.mts"} <= made
