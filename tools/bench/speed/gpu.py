"""Check the CUDA path on a real GPU, and time it beside PyTorch: python gpu.py RELEASE_ARCHIVE

Runs the cases. Exports each model of the suite, and compares it with ONNX Runtime in float32 and in float16. Then times
BERT-base, ResNet-50 and SmolLM2 in float16 beside eager PyTorch and torch.compile, with inputs and outputs on the GPU.
It needs PyTorch, transformers, onnx, onnxscript and onnxruntime, but neither LLVM nor the network.

With --rehearse it goes through the same steps without a GPU: on OpenCL, with a few cases and one tiny model.
"""

import argparse
import ctypes
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
sys.path += [str(ROOT / "tools/python"), str(ROOT / "models")]

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

import export_suite  # noqa: E402
import onnx_compile  # noqa: E402
import race  # noqa: E402
from onnx_compile import _interface as c  # noqa: E402
from onnx_compile._library import Model  # noqa: E402

# After race.py, which turns its telemetry off.
import onnxruntime  # isort: skip  # noqa: E402

TIMED = ("bert_base", "resnet50", "smollm2_prefill", "smollm2_decode", "tiny")
MAX_ERROR = {"fp32": 1e-3, "fp16": 2e-2}
LEAST_SPEEDUP = 1.5
# Of the ten minutes in all.
SECONDS_TO_PREPARE = 480
SECONDS_TO_TIME = 20
DEVICE_TENSOR = 4

Run = Callable[[], object]


def tiny() -> export_suite.Workload:
    config = transformers.BertConfig(vocab_size=1000, hidden_size=48, num_hidden_layers=1, intermediate_size=64)
    return export_suite.plain(transformers.BertModel(config), export_suite.text(8), dynamo=False)


class InPlaceRun:
    """A session that reads and writes PyTorch's tensors where they are, through the C interface."""

    def __init__(self, library: Path, inputs: export_suite.Tensors, outputs: list[torch.Tensor]) -> None:
        self.model, self.session, self.failure = Model(str(library)), ctypes.c_void_p(), c.Failure()
        self.failure.check(self.model.api.create_session(self.model.handle, None, self.session, self.failure))
        self.tensors = inputs, outputs
        self.inputs = (c.Value * len(inputs))(*(self.describe(value, name) for name, value in inputs.items()))
        self.outputs = (c.Value * len(outputs))(*map(self.describe, outputs))

    @staticmethod
    def describe(tensor: torch.Tensor, input_name: str | None = None) -> c.Value:
        value = c.Value(ctypes.sizeof(c.Value), kind=DEVICE_TENSOR if tensor.is_cuda else 0)
        if input_name is None:
            value.buffer, value.capacity = tensor.data_ptr(), tensor.nbytes
        else:
            value.name, value.type = input_name.encode(), {torch.float32: 1, torch.int64: 7}[tensor.dtype]
            value.rank, value.shape = tensor.ndim, (ctypes.c_int64 * tensor.ndim)(*tensor.shape)
            value.data = tensor.data_ptr()
        return value

    def __call__(self) -> None:
        values = self.inputs, len(self.inputs), self.outputs, len(self.outputs)
        self.failure.check(self.model.api.run(self.session, *values, self.failure))


def milliseconds(run: Run) -> float:
    times: list[float] = []
    while len(times) < 10 or sum(times) < 1:
        start = time.perf_counter()
        run()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def check(precision: str, error: float) -> str:
    if not error <= MAX_ERROR[precision]:
        raise ValueError(f"the {precision} error is {error:.1e}")
    return f"{precision} error {error:.1e}"


def prepare(name: str, folder: Path, rehearse: bool, say: Callable[[str], None]) -> dict[str, Run]:
    """Exports and checks a model, and gives what is to be timed."""
    torch.manual_seed(0)
    workload = tiny() if rehearse else export_suite.SUITE[name]()
    export_suite.export(workload, folder)
    feeds = dict(np.load(folder / "inputs.npz"))
    expected = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"]).run(None, feeds)
    target, device = ("opencl", "cpu") if rehearse else ("cuda", "cuda")
    for precision in MAX_ERROR:
        options: dict[str, Any] = {"target": target, "no_fallback": True, "precision": precision}
        library = onnx_compile.compile(folder / "model.onnx", folder / f"{precision}.so", **options)
        session = onnx_compile.InferenceSession(library)
        # The first run launches each kernel, the second makes a graph, and the third replays it.
        errors = [race.relative_error(session.run(None, feeds), expected) for _ in range(3)]
        say(check(precision, float(np.max(errors))))
    if name not in TIMED:
        return {}

    inputs = {key: tensor.to(device) for key, tensor in workload.inputs.items()}
    outputs = [torch.zeros(array.shape, device=device) for array in expected]
    ours = InPlaceRun(library, inputs, outputs)
    for _ in range(3):
        ours()
    say("in place, " + check("fp16", race.relative_error([output.cpu().numpy() for output in outputs], expected)))

    eager = workload.module.to(device).half()
    halves = [tensor.half() if tensor.is_floating_point() else tensor for tensor in inputs.values()]
    compiled = torch.compile(eager, backend="eager") if rehearse else torch.compile(eager, mode="reduce-overhead")
    runs: dict[str, Run] = {"onnx-compile": ours, "eager": lambda: eager(*halves)}
    try:
        for _ in range(3):
            compiled(*halves)
        runs["torch.compile"] = lambda: compiled(*halves)
    except Exception as error:
        say(f"torch.compile failed: {error!r:.200}")
    return runs


def work(name: str, folder: Path, rehearse: bool, parent: Connection) -> None:
    """One model, in a process of its own. It is timed when the parent says that the machine is quiet."""
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        runs = prepare(name, folder, rehearse, lambda text: print(f"{name}: {text}", flush=True))
        parent.send("ready")
        parent.recv()
        parent.send({engine: milliseconds(run) for engine, run in runs.items()})


def receive(connection: Connection, deadline: float) -> Any:
    """None if the worker has died or is late."""
    try:
        return connection.recv() if connection.poll(max(0, deadline - time.monotonic())) else None
    except EOFError:
        return None


def start_cases(rehearse: bool) -> "subprocess.Popen[bytes]":
    folders = [ROOT / "tests/cases" / name for name in ("ordinary", "repeats", "reported")]
    flags = ["--flags=--target opencl", "--only", "softmax"] if rehearse else ["--flags=--target cuda"]
    command = [sys.executable, ROOT / "tests/conformance/check_cases.py", *folders, *flags]
    return subprocess.Popen(list(map(str, command)), process_group=0)


def run_all(scratch: Path, rehearse: bool) -> list[str]:
    """Returns what failed."""
    deadline = time.monotonic() + SECONDS_TO_PREPARE
    cases = start_cases(rehearse)
    spawner, workers, failed = multiprocessing.get_context("spawn"), {}, []
    for name in ["tiny"] if rehearse else export_suite.SUITE:
        ours, theirs = spawner.Pipe()
        process = spawner.Process(target=work, args=(name, scratch / name, rehearse, theirs))
        process.start()
        theirs.close()
        workers[name] = process, ours
    try:
        for name, (process, connection) in workers.items():
            if receive(connection, deadline) is None:
                failed.append(name)
                process.kill()
        try:
            cases.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            os.killpg(cases.pid, signal.SIGKILL)
        for name, (_, connection) in workers.items():
            if name not in failed:
                connection.send("go")
                if not report(name, receive(connection, time.monotonic() + SECONDS_TO_TIME), rehearse):
                    failed.append(f"{name}'s time")
    finally:
        for process, _ in workers.values():
            process.kill()
        if cases.poll() is None:
            os.killpg(cases.pid, signal.SIGKILL)
    return failed + ["the cases"] * (cases.wait() != 0)


def report(name: str, times: dict[str, float] | None, rehearse: bool) -> bool:
    if not times:
        return times is not None
    ours = times["onnx-compile"]
    print(f"{name:16}", *(f"{engine} {time:.3f} ms ({time / ours:.2f}x)" for engine, time in times.items()), sep="  ")
    return rehearse or times["eager"] >= LEAST_SPEEDUP * ours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archive", type=Path, help="what `tools/dev release` writes, or the program itself")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    if not args.rehearse and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --rehearse needs none")
    with tempfile.TemporaryDirectory() as scratch:
        program = args.archive.absolute()
        if program.name.endswith(".tar.xz"):
            subprocess.run(["tar", "-xf", program, "-C", scratch, "--strip-components=1"], check=True)
            program = Path(scratch, "bin/onnx-compile")
        os.environ.update(ONNX_COMPILE=str(program), HF_HUB_OFFLINE="1")
        # PyTorch comes with NVRTC, where the compiler looks for it.
        os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
        subprocess.run([program, "inspect", "--devices"], check=True)
        failed = run_all(Path(scratch), args.rehearse)
    print("failed: " + ", ".join(failed) if failed else "all passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
