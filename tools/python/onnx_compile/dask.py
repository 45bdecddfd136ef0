"""Runs `onnx-compile batch` on a Dask cluster, with a task for each job.

The models, the output folder and any cache must have the same paths on this machine and on every worker.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

try:
    import distributed
except ImportError as error:
    raise ImportError("onnx_compile.dask needs Dask: pip install 'onnx-compile[dask]'") from error

from ._compile import find_program
from ._errors import Error

Json = dict[str, Any]

# Every task would write the same file, or be given two shards.
_REFUSED_FLAGS = ("--report", "--junit", "--shard", "--dry-run")


def _run(program: str | None, arguments: Sequence[str], folder: str) -> Json:
    """The report of one batch command. Raises Error if the command gave none."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command = [program or find_program(), "batch", "--quiet", "--report", str(report), *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode < 0 or not report.exists():
            raise Error(done.stderr.strip().removeprefix("error: ") or f"onnx-compile ended with {done.returncode}")
        result: Json = json.loads(report.read_text(encoding="utf-8"))
        return result


def _run_job(program: str | None, arguments: Sequence[str], folder: str, index: int, count: int, output: str) -> Json:
    jobs: list[Json] = _run(program, ["--jobs", "1", *arguments, "--shard", f"{index + 1}/{count}"], folder)["jobs"]
    if [job["output"] for job in jobs] != [output]:
        raise Error("the worker sees other models than the client did")
    return jobs[0]


def batch(
    client: distributed.Client,
    inputs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    flags: Sequence[str] = (),
    *,
    retries: int = 2,
    program: str | None = None,
    on_result: Callable[[Json], None] | None = None,
) -> Json:
    """Compiles models, folders or manifests into the folder `output`, and gives what `batch --report` writes.

    A model that fails is in the report; Error is raised only for what is wrong with the whole batch. A job whose worker
    dies, or whose command is killed, is tried again. `program` is the path of onnx-compile, if it is not the usual one.
    """
    start = time.monotonic()
    for flag in flags:
        if flag.partition("=")[0] in _REFUSED_FLAGS:
            raise Error(f"{flag} cannot be passed to the workers")
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    arguments = [*(os.fspath(path) for path in paths), "--output", os.fspath(output), *flags]
    folder = os.getcwd()
    report = _run(program, [*arguments, "--dry-run"], folder)
    jobs = report["jobs"]
    cluster: Any = client
    futures = {
        cluster.submit(
            _run_job, program, arguments, folder, index, len(jobs), job["output"], retries=retries, pure=False
        ): job
        for index, job in enumerate(jobs)
    }
    for future in distributed.as_completed(futures):  # type: ignore[no-untyped-call]
        job = futures[future]
        try:
            job.update(future.result())
        except Exception as error:  # Whatever a worker raised, or its death too many times over.
            job.update(status="crashed", failed=True, message=f"error: {job['model']}: {error}")
        if on_result:
            on_result(job)
    report.update(failed=sum(job["failed"] for job in jobs), seconds=time.monotonic() - start)
    return report


def _show(job: Json) -> None:
    print(f"{job['status']} {job['model']}\n{job['message']}".rstrip(), file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m onnx_compile.dask",
        description=__doc__,
        epilog="Other flags go to `onnx-compile batch`; put them after the inputs.",
        allow_abbrev=False,
    )
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="models, folders or manifests")
    parser.add_argument("-o", "--output", required=True, metavar="DIR")
    parser.add_argument("--scheduler", required=True, metavar="ADDRESS", help="such as tcp://head:8786")
    parser.add_argument("--retries", type=int, default=2, metavar="N")
    parser.add_argument("--program", metavar="PATH", help="of onnx-compile, here and on the workers")
    parser.add_argument("--report", type=Path, metavar="FILE.json")
    given, flags = parser.parse_known_args()
    try:
        with distributed.Client(given.scheduler) as client:  # type: ignore[no-untyped-call]
            report = batch(
                client, given.inputs, given.output, flags, retries=given.retries, program=given.program, on_result=_show
            )
        if given.report:
            partial = given.report.with_name(f".{given.report.name}.{os.getpid()}")
            partial.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
            partial.replace(given.report)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"{len(report['jobs']) - report['failed']} done, {report['failed']} failed")
    return 1 if report["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
