import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import distributed
import pytest

import onnx_compile.dask
from helpers import COMPILER, factor_of, save, scaling


@pytest.fixture(scope="module")
def client():
    """A scheduler and two worker processes on loopback, without dashboards."""
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **loopback
        ) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


def test_the_command_line(client):
    save(scaling(2), "a.onnx")
    command = [sys.executable, "-m", "onnx_compile.dask", "a.onnx", "gone.onnx", "-o", "out", "--dim", "batch=2"]
    command += ["--scheduler", client.scheduler.address, "--report", "report.json", "--program", COMPILER]
    assert subprocess.run(command, env={"PYTHONPATH": os.pathsep.join(sys.path)}, check=False).returncode == 1
    assert [job["status"] for job in json.loads(Path("report.json").read_text())["jobs"]] == ["compiled", "failed"]
    assert factor_of("out/a.so") == 2


def test_a_worker_is_killed_in_the_middle_of_a_job(client):
    for factor in range(1, 7):
        save(scaling(factor), f"m{factor}.onnx")
    Path("jobs.json").write_text(json.dumps({"version": 1, "models": [f"m{factor}.onnx" for factor in range(1, 7)]}))
    # The first worker to start the third job dies of it.
    program = Path("program").absolute()
    program.write_text(
        f'#!/bin/sh\ncase "$*" in *" 3/6") mkdir once && echo $PPID > killed && kill -{signal.SIGKILL:d} $PPID '
        f'&& exit;; esac\nexec "{COMPILER}" "$@"\n'
    )
    program.chmod(0o755)
    workers = client.run(os.getpid).values()
    report = onnx_compile.dask.batch(client, "jobs.json", "out", ["--verify"], program=str(program))
    assert int(Path("killed").read_text()) in workers
    assert report["failed"] == 0
    assert [factor_of(job["output"]) for job in report["jobs"] if job["verified"]] == [1, 2, 3, 4, 5, 6]


def test_a_wrong_batch_starts_no_task(client):
    with pytest.raises(onnx_compile.Error, match="would both write"):
        onnx_compile.dask.batch(client, ["a/model.onnx", "b/model.onnx"], "out", program=COMPILER)
