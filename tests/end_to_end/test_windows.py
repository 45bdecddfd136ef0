"""DLLs for Windows, under wine."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import emulated
import onnx_compile
import synthetic
from helpers import AFFINE, LOOKUP, cli, describe, save, scaling

WINDOWS = ("--mtriple", "x86_64-windows")
ONES = [{"x": np.ones((2, 48), np.float32)}]
# It has the DLL's threads sleep and wake, and unwinds the stack from a call that the runtime makes.
PROGRAM = """
#include <windows.h>
#include "twice.h"
#include "model.h"

static void unwind(void* reached, size_t launch, int64_t start, int64_t end) {
  void* frames[32];
  const char* system = (const char*)GetProcAddress(GetModuleHandleA("ntdll"), "RtlUserThreadStart");
  const int count = CaptureStackBackTrace(0, 32, frames, NULL);
  for (int k = 0; k < count; ++k) *(int*)reached |= (size_t)((const char*)frames[k] - system) < 512;
}

int wmain(void) {
  static float x[4096 * 48], y[4096 * 48];
  const int64_t shape[] = {4096, 48};
  const onnxc_session_options options = {sizeof options, 3};
  onnxc_value input = onnxc_input("x", ONNXC_FLOAT32, 2, shape, x), output = onnxc_output("y", y, sizeof y);
  onnxc_model* model;
  onnxc_session* session;
  int reached = 0;
  if (model_get_info()->output_count != 2) return 1;
  if (twice_load(NULL, &model, NULL) || twice_create_session(model, &options, &session, NULL)) return 2;
  twice_set_profiling(session, 1, NULL);
  twice_set_trace(session, unwind, &reached, NULL);
  for (int run = 1; run < 4; ++run) {
    Sleep(10);
    for (int k = 0; k < 4096 * 48; ++k) x[k] = (float)(run + k);
    if (twice_run(session, &input, 1, &output, 1, NULL)) return 3;
    for (int k = 0; k < 4096 * 48; ++k) if (y[k] != 2 * x[k]) return 4;
  }
  twice_free_session(session);
  twice_free_model(model);
  return reached ? 0 : 5;
}
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """The command that runs a DLL."""
    with emulated.wine_server():
        yield ["wine", emulated.build_for_windows(tmp_path_factory.mktemp("runner") / "run.exe", emulated.RUNNER)]


def build(model, *flags, path="model.dll"):
    cli(save(model), "-o", path, *WINDOWS, *flags)
    return Path(path).absolute()


@pytest.mark.parametrize("case", emulated.sample_of_cases(9), ids=lambda case: case.name)
def test_case(wine, case):
    emulated.check_case(case, Path("model.dll").absolute(), "x86_64-windows", wine)


def test_several_cpus_in_one_file(wine):
    model, feeds = synthetic.transformer(2, width=60, heads=3), synthetic.transformer_feeds(3, 33)
    (expected,) = onnxruntime.InferenceSession(save(model)).run(None, feeds)
    for cpus in ("x86-64", "x86-64-v4,x86-64-v3,x86-64"):
        (found,) = emulated.run_with(wine, build(model, "--mcpu", cpus), [feeds], threads=3)
        assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)


def test_functions_of_doubles_are_accurate(wine):
    emulated.check_functions_of_doubles(wine, lambda model: build(model, "--mcpu", "x86-64"))


def test_a_program_links_two_import_libraries(wine):
    build(scaling(2), path="twice.dll")
    build(AFFINE)
    Path("main.c").write_text(PROGRAM)
    emulated.build_for_windows("main.exe", "main.c", "twice.lib", "model.lib")
    assert subprocess.run(["wine", "main.exe"], env=os.environ | emulated.WINE, check=False).returncode == 0


def test_weights_beside_a_library_with_a_unicode_path(wine):
    os.mkdir("модели 模型")
    library = build(scaling(3), "--weights", "external", path="модели 模型/größe.dll")
    assert set(emulated.run_with(wine, library, ONES)[0].flat) == {3}
    weights = library.with_suffix(".weights")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(RuntimeError, match=r"模型\\größe.weights: the file is cut off"):
        emulated.run_with(wine, library, ONES)
    weights.unlink()
    with pytest.raises(RuntimeError, match=r"cannot open the model's weights: .*\(error 2\)"):
        emulated.run_with(wine, library, ONES)


def test_messages_have_whole_numbers(wine):
    feeds = {"x": np.ones((1 << 40, 0), np.float32), "shift": np.ones(3, np.float32)}
    with pytest.raises(RuntimeError, match=re.escape("got float32 [1099511627776, 0]")):
        emulated.run_with(wine, build(AFFINE), [feeds])


def test_the_files_are_reproducible_and_import_only_from_the_system():
    library = build(scaling(2))
    os.mkdir("again")
    build(scaling(2), "-j", "1", path="again/model.dll")
    for name in ("model.dll", "model.lib", "model.h"):
        assert Path(name).read_bytes() == Path("again", name).read_bytes()
    listing = subprocess.run(["objdump", "-p", library], capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"DLL Name: (.*)", listing)) == {"kernel32.dll", "ntdll.dll", "ucrtbase.dll"}


def test_linux_inspects_a_dll_and_does_not_run_it():
    library = build(LOOKUP)
    cli("model.onnx", "-o", "model.so")
    for key in ("name", "kind", "inputs", "outputs"):
        assert describe(library)[key] == describe("model.so")[key]
    assert "for Windows" in cli("bench", library, status=1).stderr
    with pytest.raises(onnx_compile.Error, match="for Windows"):
        onnx_compile.InferenceSession(library)
    library.write_bytes(library.read_bytes()[:-1])
    assert "cut off" in cli("inspect", library, status=1).stderr


def test_a_manifest_makes_a_model_for_every_system_and_the_cache_serves_each():
    save(scaling(2))
    entries = [
        {"model": "model.onnx", "mtriple": triple} for triple in ("x86_64-linux-gnu", "x86_64-windows", "wasm32")
    ]
    Path("all.json").write_text(json.dumps(entries))

    def uses_of_cache():
        cli("batch", "all.json", "-o", "out", "--cache-dir", "cache", "--report", "report.json")
        return [job["cache"] for job in json.loads(Path("report.json").read_text())["jobs"]]

    assert uses_of_cache() == ["miss"] * 3
    made = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert sorted(made) == [f"model.{extension}" for extension in ("d.mts", "dll", "h", "lib", "mjs", "so", "wasm")]
    assert uses_of_cache() == ["up-to-date"] * 3
    os.remove("out/model.lib")
    os.remove("out/model.mjs")
    assert uses_of_cache() == ["up-to-date", "code", "code"]
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == made


@pytest.mark.parametrize("flags", ["--target cuda", "--emit static"])
def test_what_is_not_supported_is_a_usage_error(flags):
    assert f"{flags} is not supported for Windows" in cli(save(AFFINE), *WINDOWS, *flags.split(), status=2).stderr
