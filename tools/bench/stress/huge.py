"""Compile and run a generated model of 8 GB: python huge.py [FOLDER]

Needs twice the model's size free in FOLDER, and leaves nothing there. Fails if the compiler takes 1 GiB of anonymous
memory, or more than 3 times as long as copying the weights, or if the result differs from NumPy's.
"""

import contextlib
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import race
import synthetic

WIDTH, HIDDEN = 4096, 16384
# The last matrix alone is then 1.5 GiB, more than the compiler may hold.
CLASSES = 98304
CHUNK = 2**24
MAX_ANONYMOUS_BYTES, MAX_TIMES_COPY = 2**30, 3.0


def write_weights(path: Path, shapes: list[tuple[int, int]]) -> None:
    """Each chunk is another window on one pool of noise, which is quick and makes no two matrices equal."""
    random = np.random.default_rng(0)
    pool = random.standard_normal(2 * CHUNK, np.float32) / np.float32(2 * WIDTH**0.5)
    with path.open("wb") as file:
        for start in random.choice(CHUNK, sum(map(math.prod, shapes)) // CHUNK, replace=False):
            file.write(pool[start : start + CHUNK].data)


def write_model(path: Path, weights: Path, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
    """Residual blocks of two matrices, then a classifier. Returns the matrices, mapped."""
    graph, matrices, offset = synthetic.Builder(), [], 0
    for index, shape in enumerate(shapes):
        matrices.append(np.memmap(weights, np.float32, "r", offset, shape))
        tensor = onnx.TensorProto(name=f"w{index}", data_type=onnx.TensorProto.FLOAT, dims=shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": weights.name, "offset": offset, "length": matrices[-1].nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        graph.initializers.append(tensor)
        offset += matrices[-1].nbytes
    x, (*names, head) = "x", [tensor.name for tensor in graph.initializers]
    for up, down in zip(names[::2], names[1::2], strict=True):
        x = graph.node("Add", x, graph.node("MatMul", graph.node("Relu", graph.node("MatMul", x, up)), down))
    inputs = [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", WIDTH])]
    path.write_bytes(graph.model(inputs, graph.node("MatMul", x, head), ["batch", CLASSES]).SerializeToString())
    return list(matrices)


def expected(x: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    for up, down in zip(matrices[:-1:2], matrices[1::2], strict=True):
        x = x + np.maximum(x @ up, 0) @ down
    return np.asarray(x @ matrices[-1])


def watch(command: list[str]) -> tuple[float, int]:
    """The command's seconds, and the most memory that it held with no file behind it, sampled every 5 ms."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status))))
            time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def main() -> int:
    parser = race.threads_parser(__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("/var/tmp"), help="default: %(default)s")
    parser.add_argument("--blocks", type=int, default=12, help="of 0.5 GiB each; default: %(default)s")
    args = parser.parse_args()
    shapes = [(WIDTH, HIDDEN), (HIDDEN, WIDTH)] * args.blocks + [(WIDTH, CLASSES)]
    size = 4 * sum(map(math.prod, shapes))
    if shutil.disk_usage(args.folder).free < 2.1 * size:
        sys.exit(f"{args.folder}: needs {2.1 * size / 1e9:.0f} GB free")

    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        model, weights, copy, artifact = (Path(scratch) / name for name in ("m.onnx", "m.data", "copy", "m.so"))
        write_weights(weights, shapes)
        matrices = write_model(model, weights, shapes)
        # The copy and the compile then both start with nothing waiting to be written.
        os.sync()
        copy_seconds = race.time_command(["cp", "--reflink=never", str(weights), str(copy)])
        copy.unlink()
        compile_seconds, peak = watch(race.compile_command(model, artifact, args))
        x = np.random.default_rng(1).standard_normal((2, WIDTH), np.float32)
        error = race.relative_error(race.load_artifact(artifact, {"x": x}, args.threads)(), [expected(x, matrices)])

    ratio = compile_seconds / copy_seconds
    print(f"{size / 1e9:.2f} GB: compile {compile_seconds:.1f} s, copy {copy_seconds:.1f} s, {ratio:.2f}x")
    print(f"anonymous memory {peak / 2**20:.0f} MiB, relative error {error:.1e}")
    return int(peak >= MAX_ANONYMOUS_BYTES or ratio > MAX_TIMES_COPY or not error <= race.MAX_RELATIVE_ERROR)


if __name__ == "__main__":
    sys.exit(main())
