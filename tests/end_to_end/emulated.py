"""Runs artifacts for other machines through run_artifact.c or .mjs: under QEMU, under wine and in node."""

import contextlib
import io
import json
import math
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from check_cases import assert_close, read_value
from helpers import ROOT, cli

SYSTEM = Path("/usr/aarch64-linux-gnu")
RUNNER = ROOT / "tests/end_to_end/run_artifact.c"
NODE = ["node", RUNNER.with_suffix(".mjs")]
SEQUENCE, MAPS, ABSENT = 1, 2, 3
# Making the prefix takes wine some seconds, so it is kept. It needs neither Mono nor Gecko.
WINE = {
    "WINEPREFIX": str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "onnx-compile-dev/wine"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
    "LC_ALL": "C.UTF-8",
}


def build_runner(folder):
    runner = Path(folder) / "run_artifact"
    # Without GCC's start files, the C library is all that it takes.
    libraries = [SYSTEM / "lib" / name for name in ("Scrt1.o", "crti.o", "libc.so.6", "crtn.o")]
    flags = ["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-isystem", SYSTEM / "include", "-I", ROOT]
    subprocess.run(["clang-19", *flags, RUNNER, *libraries, "-o", runner], check=True)
    return runner


def build_for_windows(program, *inputs):
    """A C program whose entry is wmain."""
    subprocess.run(
        ["x86_64-w64-mingw32-gcc", "-Wall", "-Werror", "-municode", "-I", ROOT, *inputs, "-o", program], check=True
    )
    return program


@contextlib.contextmanager
def wine_server():
    """Otherwise each program would start a server and its services, and they would hold its pipes open."""
    quiet = {"env": os.environ | WINE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": False}
    Path(WINE["WINEPREFIX"]).mkdir(parents=True, exist_ok=True)
    subprocess.run(["wineserver", "--persistent"], **quiet)
    try:
        subprocess.run(["wineboot"], **quiet)
        yield
    finally:
        subprocess.run(["wineserver", "--kill"], **quiet)


def cross_compile(model, *flags):
    cli(model, "-o", "arm.so", "--mtriple", "aarch64-linux-gnu", *flags)
    return Path("arm.so").absolute()


def numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def counted(data):
    return numbers(len(data)) + data


def encode_value(array):
    if array is None:
        return numbers(-ABSENT, 0)
    if isinstance(array, list):
        return numbers(-SEQUENCE, len(array)) + b"".join(map(encode_value, array))
    text = array.dtype.kind in "OU"
    element = TensorProto.STRING if text else helper.np_dtype_to_tensor_dtype(array.dtype)
    data = b"".join(counted(item.encode()) for item in array.flat) if text else counted(array.tobytes())
    return numbers(element, array.ndim, *array.shape) + data


def encode(name, value):
    return counted(name.encode()) + encode_value(value)


def decode(stream):
    def number():
        return struct.unpack("<q", stream.read(8))[0]

    element = number()
    if element < 0:
        items = [decode(stream) for _ in range(number())]
        return None if -element == ABSENT else items
    shape = [number() for _ in range(number())]
    if element == TensorProto.STRING:
        return np.array([stream.read(number()).decode() for _ in range(math.prod(shape))], object).reshape(shape)
    return np.frombuffer(stream.read(number()), helper.tensor_dtype_to_np_dtype(element)).reshape(shape)


def encode_runs(all_feeds):
    return b"".join(numbers(len(feeds)) + b"".join(map(encode, feeds, feeds.values())) for feeds in all_feeds)


def decode_all(data):
    stream = io.BytesIO(data)
    outputs = []
    while stream.tell() < len(data):
        outputs.append(decode(stream))
    return outputs


def tensors(data_set, kind):
    """The "input" or "output" tensors of a case's data set."""
    count = len(list(data_set.glob(f"{kind}_*.pb")))
    return [onnx.load_tensor(data_set / f"{kind}_{k}.pb") for k in range(count)]


def case_feeds(case):
    data_sets = sorted(case.glob("test_data_set_*"))
    return [{t.name: onnx.numpy_helper.to_array(t) for t in tensors(data_set, "input")} for data_set in data_sets]


def run_with(command, artifact, all_feeds, threads=2, timed_runs=0):
    """The outputs of all runs, one after the other."""
    command = [*command, artifact, str(threads), str(timed_runs)]
    done = subprocess.run(
        command, input=encode_runs(all_feeds), capture_output=True, env=os.environ | WINE, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode())
    return decode_all(done.stdout)


def run(runner, artifact, all_feeds, cpu="cortex-a53"):
    """Under QEMU. The default CPU has no extension beyond NEON."""
    return run_with(["qemu-aarch64", "-cpu", cpu, "-L", SYSTEM, runner], artifact, all_feeds)


def sample_of_cases(step):
    """Every so many cases of each folder, or all of them if ONNX_COMPILE_ALL_CASES is set."""
    folders = [sorted((ROOT / "tests/cases" / name).iterdir()) for name in ("reported", "repeats", "exports")]
    return [case for folder in folders for case in folder[:: 1 if os.environ.get("ONNX_COMPILE_ALL_CASES") else step]]


def check_case(case, artifact, triple, *commands):
    facts = json.loads((case / "case.json").read_text())
    model = case / facts.get("model", "model.onnx")
    graph = onnx.load(model, load_external_data=False).graph
    inputs = [port for port in graph.input if port.name not in {weight.name for weight in graph.initializer}]
    all_feeds, expected = [], []
    for folder in sorted(case.glob("test_data_set_*")):
        all_feeds.append({port.name: read_value(folder / f"input_{k}.pb", port.type) for k, port in enumerate(inputs)})
        expected += [read_value(folder / f"output_{k}.pb", port.type) for k, port in enumerate(graph.output)]
    assert expected
    cli(model, "-o", artifact, "--mtriple", triple)
    for command in commands:
        assert_close(run_with(command, artifact, all_feeds), expected, facts.get("rtol", 1e-3), facts.get("atol", 1e-5))


def check_functions_of_doubles(command, build):
    """Kernels call the target's C library for these. NumPy's are within a few units of the last place."""
    functions = {"Exp": np.exp, "Log": np.log, "Tanh": np.tanh, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan}
    functions |= {"Atan": np.arctan, "Sinh": np.sinh, "Asinh": np.arcsinh, "Floor": np.floor, "Round": np.rint}
    outputs = ", ".join(f"double[n] y{name}" for name in [*functions, "Pow", "Mod"])
    nodes = "\n".join(f"y{name} = {name}(x)" for name in functions)
    model = f"m (double[n] x) => ({outputs}) {{ {nodes}\n yPow = Pow(x, yAtan)\n yMod = Mod<fmod = 1>(x, yAtan) }}"
    x = np.geomspace(1e-9, 700, 101)
    *found, powers, remainders = run_with(command, build(model), [{"x": x}])
    np.testing.assert_allclose(found, [function(x) for function in functions.values()], rtol=1e-14)
    angles = found[list(functions).index("Atan")]
    np.testing.assert_allclose([powers, remainders], [x**angles, np.fmod(x, angles)], rtol=1e-14)
