"""IREE as a peer. It compiles slowly, so each module is kept, with what it cost or why there is none."""

import importlib.metadata
import json
import re
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import race

# With its default of 32 KiB, IREE refuses models for the size of their own kernels' stack frames.
STACK_BYTES = 2**20
FLAGS = [
    f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
]


class Build(NamedTuple):
    cpu_seconds: float
    refusal: str | None


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_tool(tool: str, arguments: list[str | Path], cpu_limit: int) -> str | None:
    """Why the tool failed, if it did."""

    def set_limits() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = [Path(sys.executable).with_name(tool), *arguments]
    start = cpu_seconds_of_children()
    done = subprocess.run(command, preexec_fn=set_limits, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == 0:
        return None
    if done.returncode == -signal.SIGXCPU or cpu_seconds_of_children() - start >= cpu_limit - 1:
        return f"`{tool}` had not finished after {cpu_limit} s of CPU time"
    message = re.search(r"(?:error|Error): (.{1,100})", done.stderr)
    return f"`{tool}` failed" + (f" with `{message[1].replace('`', ' ').strip()}`" if message else "")


def build(model: Path, module: Path, cpu_limit: int) -> Build:
    """Compiles `model` to `module`, unless the record beside that is of the same file, IREE and flags."""
    record, status = module.with_suffix(".json"), model.stat()
    key = [importlib.metadata.version("iree-base-compiler"), FLAGS, cpu_limit, status.st_size, status.st_mtime_ns]
    if record.exists() and (kept := json.loads(record.read_text()))["key"] == key:
        return Build(*kept["build"])
    module.parent.mkdir(parents=True, exist_ok=True)
    start = cpu_seconds_of_children()
    with tempfile.TemporaryDirectory() as scratch:
        imported = Path(scratch) / "model.mlir"
        refusal = run_tool("iree-import-onnx", [model, "-o", imported], cpu_limit) or run_tool(
            "iree-compile", [imported, *FLAGS, "-o", module], cpu_limit
        )
    result = Build(cpu_seconds_of_children() - start, refusal)
    record.write_text(json.dumps({"key": key, "build": result}))
    return result


def load(module: Path, feeds: race.Feeds, threads: int) -> race.Engine:
    """`feeds` must be in the order of the model's inputs."""
    from iree import runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={threads}", f"--task_worker_stack_size={2 * STACK_BYTES}")
    config = runtime.Config("local-task")
    loaded = runtime.load_vm_module(runtime.VmModule.mmap(config.vm_instance, str(module)), config)
    (entry,) = (name for name in loaded.vm_module.function_names if "$" not in name and not name.startswith("__"))
    function = loaded[entry]
    # Outside the timed call, because the binding copies inputs and the other engines read them in place.
    inputs = [runtime.asdevicearray(config.device, value) for value in feeds.values()]

    def run() -> list[np.ndarray]:
        results = function(*inputs)
        return [result.to_host() for result in (results if isinstance(results, tuple) else [results])]

    return run
