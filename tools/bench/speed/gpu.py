"""Check the CUDA path on a real GPU, and time it beside PyTorch: python gpu.py RELEASE_ARCHIVE

Runs the cases, under compute-sanitizer if it is there. Exports each model of the suite, and compares it with ONNX
Runtime in float32 and in float16. Then times BERT-base and ResNet-50 at batch 1 and 32, SmolLM2's prompt and step, and
its generation with retained state, in float16. The peers are eager PyTorch, torch.compile, and ONNX Runtime's CUDA
provider if it is installed. After each time comes the profile of our kernels.
It needs PyTorch, transformers, onnx, onnxscript and onnxruntime, but neither LLVM nor the network.

With --rehearse it goes through these steps without a GPU: on OpenCL, with one case, two tiny models and no sanitizer.
"""

import argparse
import json
import multiprocessing
import os
import shlex
import shutil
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
import gpu_engines as engines  # noqa: E402
import onnx_compile  # noqa: E402
import race  # noqa: E402
from export_suite import SUITE, Workload  # noqa: E402
from gpu_engines import Run  # noqa: E402

# After race.py, which turns its telemetry off.
import onnxruntime  # isort: skip  # noqa: E402

MAX_ERROR = {"fp32": 1e-3, "fp16": 2e-2}
# The models that are timed, and how many times as fast as each peer they must be.
ONE_ROW = {"eager": 1.5, "torch.compile": 1.0}
LEAST_SPEEDUPS = {
    **dict.fromkeys(["bert_base", "resnet50", "smollm2_prefill", "smollm2_decode", "smollm2_generation"], ONE_ROW),
    **{name: {"torch.compile": 0.7} for name in ("bert_base_32", "resnet50_32")},
    **{name: {"torch.compile": 0.0} for name in ("tiny", "tiny_generation")},
}
PROMPT_TOKENS, NEW_TOKENS = 128, 64
PROFILED_KERNELS = 12
# Counted from the start, and within ten minutes.
SECONDS_TO_PREPARE, SECONDS_IN_ALL = 450, 580


def batch_of_32(workload: Workload) -> Workload:
    workload.inputs = {name: torch.cat([tensor] * 32) for name, tensor in workload.inputs.items()}
    return workload


def open_decoder(config: transformers.LlamaConfig) -> Workload:
    """It is traced with several new tokens, so that one export reads prompts and decodes."""
    workload = export_suite.decoder_step(config, transformers.LlamaForCausalLM(config), past=5)
    workload.inputs |= {name: torch.from_numpy(a) for name, a in engines.step_feeds(np.array([[5, 6, 7]]), 5).items()}
    axes = {"input_ids": {1: "new"}, "attention_mask": {1: "total"}, "position_ids": {1: "new"}}
    workload.dynamic_axes = {name: axes.get(name, {2: "past"}) for name in workload.inputs}
    workload.dynamic_axes |= {name: {1: "new"} if name == "logits" else {2: "total"} for name in workload.outputs}
    workload.dynamo = False
    return workload


TINY = {
    "vocab_size": 1000,
    "hidden_size": 48,
    "num_hidden_layers": 1,
    "intermediate_size": 64,
    "num_attention_heads": 3,
}
REHEARSED: dict[str, Callable[[], Workload]] = {
    "tiny": lambda: batch_of_32(
        export_suite.plain(transformers.BertModel(transformers.BertConfig(**TINY)), export_suite.text(8), dynamo=False)
    ),
    "tiny_generation": lambda: open_decoder(transformers.LlamaConfig(**TINY)),
}
WORKLOADS: dict[str, Callable[[], Workload]] = {
    **SUITE,
    "bert_base_32": lambda: batch_of_32(SUITE["bert_base"]()),
    "resnet50_32": lambda: batch_of_32(SUITE["resnet50"]()),
    "smollm2_generation": lambda: open_decoder(export_suite.smollm2_config()),
}


def milliseconds(run: Run) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1:
        start = time.perf_counter()
        run()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


class Trial:
    """Exports and checks a model, and holds what is to be timed."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.model = name, folder, folder / "model.onnx"
        self.target, self.device = ("opencl", "cpu") if name in REHEARSED else ("cuda", "cuda")
        self.runs: dict[str, Run] = {}
        self.profile_flags: list[str] = []
        torch.manual_seed(0)
        self.workload = (WORKLOADS | REHEARSED)[name]()
        export_suite.export(self.workload, folder)
        self.feeds = dict(np.load(folder / "inputs.npz"))
        if name.endswith("generation"):
            self.prepare_generation()
        else:
            self.prepare_run()

    def say(self, text: str) -> None:
        print(f"{self.name}: {text}", flush=True)

    def check(self, precision: str, results: list[np.ndarray], expected: list[np.ndarray]) -> None:
        error = race.relative_error(results, expected)
        self.say(f"{precision} error {error:.1e}")
        if not error <= MAX_ERROR[precision]:
            raise ValueError(f"the {precision} error is too large")

    def compile(self, precision: str, *flags: str) -> Path:
        options: dict[str, Any] = {"target": self.target, "no_fallback": True, "precision": precision}
        return onnx_compile.compile(self.model, self.folder / f"{precision}.so", flags=flags, **options)

    def torch_compile(self, module: Any) -> Any:
        return torch.compile(module, **({"mode": "reduce-overhead"} if self.device == "cuda" else {"backend": "eager"}))

    def add(self, engine: str, start: Callable[[], Run]) -> None:
        """Warms an engine up. A peer that fails is left out."""
        try:
            run = start()
            for _ in range(3):
                run()
            self.runs[engine] = run
        except Exception as error:
            if engine == "onnx-compile":
                raise
            self.say(f"{engine} failed: {error!r:.200}")

    def add_onnxruntime(self, start: Callable[[engines.OnnxRuntime], Run]) -> None:
        if f"{self.device.upper()}ExecutionProvider" in onnxruntime.get_available_providers():
            self.add("onnxruntime", lambda: start(engines.OnnxRuntime(self.model, self.device, narrow=True)))

    def prepare_run(self) -> None:
        expected = onnxruntime.InferenceSession(self.model, providers=["CPUExecutionProvider"]).run(None, self.feeds)
        for precision in MAX_ERROR:
            library = self.compile(precision)
            session = onnx_compile.InferenceSession(library)
            # The first run launches each kernel, the second makes a graph, and the third replays it.
            self.check(precision, [result for _ in range(3) for result in session.run(None, self.feeds)], expected * 3)
        if self.name not in LEAST_SPEEDUPS:
            return
        inputs = {key: tensor.to(self.device) for key, tensor in self.workload.inputs.items()}
        outputs = [torch.zeros(array.shape, device=self.device) for array in expected]
        self.add("onnx-compile", lambda: engines.InPlaceRun(library, inputs, outputs))
        self.check("fp16", [output.cpu().numpy() for output in outputs], expected)

        eager = self.workload.module.to(self.device).half()
        compiled = self.torch_compile(eager)
        halves = [tensor.half() if tensor.is_floating_point() else tensor for tensor in inputs.values()]
        self.add("eager", lambda: lambda: eager(*halves))
        self.add("torch.compile", lambda: lambda: compiled(*halves))
        self.add_onnxruntime(lambda peer: peer.run(self.feeds))

    def prepare_generation(self) -> None:
        length, count = (PROMPT_TOKENS, NEW_TOKENS) if self.device == "cuda" else (8, 6)
        text = np.random.default_rng(0).integers(5, 1000, (1, length + count))
        empty_cache = {name: array[:, :, :0] for name, array in self.feeds.items() if name.startswith("past")}

        def logits(step: engines.Step) -> list[np.ndarray]:
            """Every engine reads the same text here, since a near tie could make greedy ones part."""
            return [step(text[:, :length], 0), *(step(text[:, k : k + 1], k) for k in range(length, length + count))]

        expected = logits(engines.OnnxRuntime(self.model, "cpu", narrow=False).step(empty_cache))
        flags = "--retain-state", f"--state-capacity={length + count}", "--last-position=logits"
        for precision in MAX_ERROR:
            ours = engines.retained_step(self.compile(precision, *flags))
            self.check(precision, logits(ours), expected)

        def generation(step: engines.Step) -> Run:
            return engines.generation(step, text[:, :length], count)

        eager = self.workload.module.model.to(self.device).half()
        self.add("onnx-compile", lambda: generation(ours))
        self.add("eager", lambda: generation(engines.torch_step(eager, eager, length + count)))
        self.add(
            "torch.compile", lambda: generation(engines.torch_step(eager, self.torch_compile(eager), length + count))
        )
        self.add_onnxruntime(lambda peer: generation(peer.step(empty_cache)))
        step: dict[str, Any] = engines.step_feeds(text[:, :1], length)
        np.savez(self.folder / "inputs.npz", **step)
        self.profile_flags = [f"--state-length={length}"]

    def profile(self) -> str:
        """The slowest kernels of one float16 run, or decoding step. Each time includes a launch and a wait."""
        command = [
            os.environ["ONNX_COMPILE"],
            "bench",
            "fp16.so",
            "--inputs=inputs.npz",
            "--profile",
            "--runs=5",
            "--json",
        ]
        rows = json.loads(subprocess.check_output([*command, *self.profile_flags], cwd=self.folder))["profile"]
        return "\n".join(
            f"  {row['kernel']:22} {row['calls']:4.0f} calls {1e6 * row['seconds']:9.1f} us"
            f" {row['flops'] / row['seconds'] / 1e12:7.2f} TFLOP/s {row['bytes'] / row['seconds'] / 1e9:7.1f} GB/s"
            f"  {', '.join(row['nodes']):.50}"
            for row in sorted(rows, key=lambda row: -row["seconds"])[:PROFILED_KERNELS]
        )


def work(name: str, folder: Path, parent: Connection) -> None:
    """One model, in a process of its own. It is timed when the parent says that the machine is quiet."""
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        trial = Trial(name, folder)
        parent.send("ready")
        parent.recv()
        parent.send({engine: milliseconds(run) for engine, run in trial.runs.items()})
        parent.send(trial.profile())


def receive(connection: Connection, deadline: float) -> Any:
    """None if the worker has died or is late."""
    try:
        return connection.recv() if connection.poll(max(0, deadline - time.monotonic())) else None
    except EOFError:
        return None


def sanitized_program(scratch: Path) -> str:
    """A stand-in for the program that runs models under compute-sanitizer, or the program itself if there is none."""
    program = os.environ["ONNX_COMPILE"]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    print(f"compute-sanitizer: {sanitizer or 'not found'}", flush=True)
    if sanitizer is None:
        return program
    call = f'{shlex.quote(program)} "$@"'
    # Looking for a kernel in a module that lacks it is an error of the driver's interface, and no fault.
    options = "--error-exitcode 99 --report-api-errors no"
    checks = (f"{shlex.quote(sanitizer)} --tool {tool} {options} {call} >&2" for tool in ("memcheck", "racecheck"))
    script = scratch / "sanitized"
    script.write_text(f'#!/bin/sh\n[ "$1" = run ] || exec {call}\n{" && ".join(checks)}\n')
    script.chmod(0o755)
    return str(script)


def start_cases(scratch: Path, rehearse: bool) -> "subprocess.Popen[bytes]":
    folders = [ROOT / "tests/cases" / name for name in ("ordinary", "repeats", "reported")]
    flags = ["--flags=--target opencl", "--only", "log_softmax"] if rehearse else ["--flags=--target cuda"]
    if not rehearse:
        flags += ["--compiler", sanitized_program(scratch)]
    command = [sys.executable, ROOT / "tests/conformance/check_cases.py", *folders, *flags]
    return subprocess.Popen(list(map(str, command)), process_group=0)


def run_all(scratch: Path, rehearse: bool) -> list[str]:
    """Returns what failed."""
    deadline, end = (time.monotonic() + seconds for seconds in (SECONDS_TO_PREPARE, SECONDS_IN_ALL))
    cases = start_cases(scratch, rehearse)
    spawner, workers, failed = multiprocessing.get_context("spawn"), {}, []
    for name in REHEARSED if rehearse else WORKLOADS:
        ours, theirs = spawner.Pipe()
        process = spawner.Process(target=work, args=(name, scratch / name, theirs))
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
            if name in LEAST_SPEEDUPS and name not in failed:
                connection.send("go")
                if not report(name, receive(connection, end)):
                    failed.append(f"{name}'s time")
                if profile := receive(connection, end):
                    print(profile, flush=True)
                else:
                    failed.append(f"{name}'s profile")
    finally:
        for process, _ in workers.values():
            process.kill()
        if cases.poll() is None:
            os.killpg(cases.pid, signal.SIGKILL)
    return failed + ["the cases"] * (cases.wait() != 0)


def report(name: str, times: dict[str, float] | None) -> bool:
    """Whether the times are good enough. A peer that is needed and has none fails."""
    if times is None:
        return False
    ours = times["onnx-compile"]
    print(f"{name:18}", *(f"{engine} {time:.3f} ms ({time / ours:.2f}x)" for engine, time in times.items()), sep="  ")
    return all(times.get(peer, -1) >= least * ours for peer, least in LEAST_SPEEDUPS[name].items())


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
