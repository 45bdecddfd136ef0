import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

import synthetic
from helpers import COMPILER, ROOT, cli, describe, factor_of, files_here, save, scaling


def batch(*arguments, status=0, **options):
    cli("batch", *arguments, "-o", "out", "--report", "report.json", status=status, **options)
    return json.loads(Path("report.json").read_text())["jobs"]


def statuses(jobs):
    return [job["status"] for job in jobs]


def export(count):
    for factor in range(1, count + 1):
        save(scaling(factor), f"in/m{factor:02}/model.onnx")


def factors(folder="out"):
    return [factor_of(path) for path in sorted(Path(folder).glob("m*/model.so"))]


def test_a_folder_is_mirrored_and_bad_models_stop_nothing():
    export(2)
    Path("in/a <bad>\x01.onnx").write_bytes(b"\x08")
    Path("in/._resource.onnx").write_bytes(b"\0")
    jobs = batch("in", "missing.onnx", "--verify", "--junit", "reports/junit.xml", status=1)
    assert statuses(jobs) == ["failed", "compiled", "compiled", "failed"]
    assert [job["verified"] for job in jobs] == [False, True, True, False]
    assert "missing.onnx: cannot open" in jobs[3]["message"]
    assert factors() == [1, 2]
    assert describe("out/m02/model.so")["name"] == "m02_model"
    cases = ElementTree.parse("reports/junit.xml").findall(".//testcase")
    assert [case.find("failure") is not None for case in cases] == [True, False, False, True]
    assert cases[0].get("name") == "in/a <bad>\\x01.onnx"


def test_a_rerun_does_only_what_changed():
    export(3)
    batch("in")
    save(scaling(7), "in/m01/model.onnx")
    os.remove("out/m03/model.h")
    assert statuses(batch("in")) == ["compiled", "up-to-date", "compiled"]
    assert factors() == [7, 2, 3]


@pytest.mark.parametrize("name", ["manifest-1.yaml", "manifest-1.json"])
def test_released_manifests(name):
    save(scaling(2), "project/plain.onnx")
    save(scaling(3), "project/exports/a/model.onnx")
    jobs = batch(shutil.copy(ROOT / "tests/tools/formats" / name, "project"))
    assert [(job["output"], job["name"], describe(job["output"])["properties"]["options"]) for job in jobs] == [
        ("out/plain.so", "plain", "--dim batch=2"),
        ("out/wide/plain.so", "wide", "--dim batch=8"),
        ("out/a/model.so", "a_model", "--dim batch=2 --no-outline"),
    ]
    assert factor_of("out/a/model.so") == 3


def test_a_manifest_can_prefer_size():
    export(1)
    Path("jobs.yml").write_text("models:\n- {model: in/m01/model.onnx, prefer_size: true}\n")
    batch("jobs.yml")
    assert describe("out/model.so")["properties"]["options"] == "--prefer-size"


def test_flags_win_and_a_missing_file_fails_only_its_job():
    export(2)
    Path("jobs.yml").write_text(
        "x-big: &big {dim: {batch: 64}, no_outline: true}\nmodels:\n"
        "- {<<: *big, model: in/m01/model.onnx}\n- {model: in/m02/model.onnx, output: b, init_ops: gone.json}\n"
    )
    jobs = batch("jobs.yml", "--dim", "batch=2", status=1)
    assert describe("out/model.so")["properties"]["options"] == "--dim batch=2 --no-outline"
    assert "gone.json" in jobs[1]["message"]
    assert statuses(batch("jobs.yml", "--dry-run", status=1)) == ["not-run", "failed"]


@pytest.mark.parametrize(
    ("arguments", "manifest", "status", "mention"),
    [
        (["in/m01/model.onnx", "in/m02/model.onnx"], "", 2, "would both write out/model.so"),
        (["in", "--junit", "in/m01/model.onnx"], "", 2, "overwrite"),
        (["in", "--target", "tpu"], "", 2, "tpu"),
        (["in", "--shard", "3/2"], "", 2, "K/N"),
        (["in", "--memory-limit", "lots"], "", 2, "lots"),
        (["jobs.yaml"], "models: [in, {model: in, emit: static}]", 2, "would both write out/m01/model.h"),
        (["jobs.yaml"], "version: 2\nmodels: [in]", 1, "line 1: this onnx-compile reads manifests up to version 1"),
        (["jobs.yaml"], "models:\n- model: in\n  presicion: fp16", 1, 'line 3: there is no option "presicion"'),
        (["jobs.yaml"], "models: []", 1, "no model"),
    ],
)
def test_what_is_wrong_with_the_whole_batch_is_refused_first(arguments, manifest, status, mention):
    export(2)
    Path("jobs.yaml").write_text(manifest)
    assert mention in cli("batch", *arguments, "-o", "out", status=status).stderr
    assert files_here() == ["in", "jobs.yaml"]


def test_shards_cover_the_batch_once():
    export(5)
    shards = [[job["model"] for job in batch("in", "--dry-run", "--shard", f"{k}/3")] for k in (1, 2, 3)]
    assert [len(shard) for shard in shards] == [2, 2, 1]
    assert sorted(model for shard in shards for model in shard) == [job["model"] for job in batch("in", "--dry-run")]
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("flags", "status"), [(["--timeout", 0.001], "timeout"), (["--memory-limit", 1], "out-of-memory")]
)
def test_limits(flags, status):
    (job,) = batch(save(synthetic.transformer(2)), *flags, status=1)
    assert job["status"] == status
    assert flags[0] in job["message"]
    assert os.listdir("out") == []


def test_a_write_that_fails_leaves_no_output():
    limit = (10_000, 10_000)
    (job,) = batch(save(scaling(2)), status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert "too large" in job["message"]
    assert os.listdir("out") == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_batch_is_resumed(stop):
    export(3)
    # With its pipe full, the batch cannot get past saying that the first job is done.
    ours, theirs = os.pipe()
    os.write(theirs, b" " * fcntl.fcntl(theirs, fcntl.F_GETPIPE_SZ))
    command = [COMPILER, "batch", "in", "-o", "out", "-j", "1"]
    as_in_a_terminal = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with open(ours) as stderr, subprocess.Popen(command, stderr=theirs, **as_in_a_terminal) as process:
        os.close(theirs)
        while process.poll() is None and not list(Path("out").glob(".onnx-compile/*.outputs")):
            time.sleep(0.01)
        process.send_signal(stop)
        assert ("interrupted" in stderr.read()) == (stop == signal.SIGINT)
        assert process.wait() == -stop
    rerun = statuses(batch("in"))
    assert (rerun[0], rerun[-1]) == ("up-to-date", "compiled")
    assert factors() == [1, 2, 3]


def test_two_batches_share_a_cache():
    export(4)
    runs = [subprocess.Popen([COMPILER, "batch", "in", "-o", out, "--cache-dir", "cache", "-q"]) for out in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert factors("a") == factors("b") == [1, 2, 3, 4]
