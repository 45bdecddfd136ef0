"""Compiles for AArch64, and runs the result under QEMU with run_artifact.c."""

import io
import math
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from helpers import ROOT, cli

SYSTEM = Path("/usr/aarch64-linux-gnu")


def build_runner(folder):
    runner = Path(folder) / "run_artifact"
    # Without GCC's start files, the C library is all that it takes.
    libraries = [SYSTEM / "lib" / name for name in ("Scrt1.o", "crti.o", "libc.so.6", "crtn.o")]
    flags = ["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-isystem", SYSTEM / "include", "-I", ROOT]
    subprocess.run(["clang-19", *flags, ROOT / "tests/end_to_end/run_artifact.c", *libraries, "-o", runner], check=True)
    return runner


def cross_compile(model, *flags):
    cli(model, "-o", "arm.so", "--mtriple", "aarch64-linux-gnu", *flags)
    return Path("arm.so").absolute()


def numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def counted(data):
    return numbers(len(data)) + data


def encode(name, array):
    text = array.dtype.kind in "OU"
    element = TensorProto.STRING if text else helper.np_dtype_to_tensor_dtype(array.dtype)
    data = b"".join(counted(item.encode()) for item in array.flat) if text else counted(array.tobytes())
    return counted(name.encode()) + numbers(element, array.ndim, *array.shape) + data


def decode(stream):
    def number():
        return struct.unpack("<q", stream.read(8))[0]

    element = number()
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


def run(runner, artifact, all_feeds, cpu="cortex-a53"):
    """The outputs of all runs, one after the other. The default CPU has no extension beyond NEON."""
    command = ["qemu-aarch64", "-cpu", cpu, "-L", SYSTEM, runner, artifact, "2"]
    done = subprocess.run(command, input=encode_runs(all_feeds), capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode())
    return decode_all(done.stdout)
