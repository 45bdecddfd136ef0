"""Sessions on ONNX models, whose libraries are in the user's cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_compile
from helpers import COMPILER, ROOT, cli, files_here, save, scaling
from onnx_compile import Error, InferenceSession, InvalidArgument, _cache

ONES = {"x": np.ones((2, 48), np.float32)}


@pytest.fixture(autouse=True)
def model(in_empty_folder, monkeypatch):
    monkeypatch.setattr(_cache, "_SETTLED_NANOSECONDS", 0)
    save(scaling(2))


@pytest.fixture
def compiles(monkeypatch):
    """What the compiler's own cache did, for each time that it was started."""
    uses = []

    def compile_and_note(*arguments, report, **options):
        onnx_compile.compile(*arguments, report=report, **options)
        uses.append(json.loads(report.read_text())["cache"])

    monkeypatch.setattr(_cache, "compile", compile_and_note)
    return uses


def factor(model="model.onnx", **options):
    return InferenceSession(model, threads=1, **options).run(None, ONES)[0][0, 0]


def entries():
    return sorted(Path(os.environ["XDG_CACHE_HOME"]).glob("onnx-compile/libraries/*"))


@pytest.mark.parametrize("read", [str, Path.read_bytes])
def test_a_second_open_starts_no_compiler(compiles, read):
    assert [factor(read(Path("model.onnx"))) for _ in range(2)] == [2, 2]
    assert (compiles, len(entries()), files_here()) == (["miss"], 1, ["model.onnx"])


def test_other_bytes_are_another_model():
    assert [factor(scaling(amount).SerializeToString()) for amount in (2, 3, 2)] == [2, 3, 2]


def test_a_copy_over_the_model_is_only_hashed(compiles):
    factor()
    os.replace(shutil.copy("model.onnx", "copy"), "model.onnx")
    assert [factor(), factor()] == [2, 2]
    assert compiles == ["miss", "up-to-date"]


@pytest.mark.parametrize("external", [False, True])
def test_changed_weights_of_the_same_size_and_time_are_seen(external):
    onnx.save(scaling(2), "model.onnx", save_as_external_data=external, location="weights")
    changed = Path("weights" if external else "model.onnx")
    before, older = changed.stat(), InferenceSession("model.onnx")
    changed.write_bytes(changed.read_bytes().replace(np.float32(2).tobytes(), np.float32(3).tobytes()))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (factor(), older.run(None, ONES)[0][0, 0]) == (3, 2)


def test_a_file_that_is_still_young_is_not_trusted(compiles, monkeypatch):
    monkeypatch.setattr(_cache, "_SETTLED_NANOSECONDS", 10**15)
    assert [factor(), factor(), compiles] == [2, 2, ["miss", "up-to-date"]]


def test_options_and_their_files_choose_the_library():
    def batch(**options):
        return InferenceSession("model.onnx", **options).get_inputs()[0].shape[0]

    assert [batch(), batch(flags=["--dim", "batch=3"]), batch(compile_options={"dim": {"batch": 4}})] == ["batch", 3, 4]
    for size in (5, 6):
        Path("config.json").write_text(json.dumps({"dim": {"batch": size}}))
        assert batch(compile_options={"config": "config.json"}) == size


@pytest.mark.parametrize("name", ["model.so", "model.weights", "record.json"])
def test_a_damaged_entry_is_made_again(name):
    factor(flags=["--weights=external"])
    damaged = entries()[0] / name
    for damage in (
        lambda: damaged.write_bytes(damaged.read_bytes()[:-20]),
        lambda: damaged.write_text("[]"),
        damaged.unlink,
    ):
        damage()
        assert factor(flags=["--weights=external"]) == 2


def test_the_record_of_an_earlier_release_is_read(compiles):
    factor()
    record = json.loads((ROOT / "tests/tools/formats/library-record-1.json").read_text())
    files = json.loads((entries()[0] / "record.json").read_text())["files"]
    assert {len(mark) for mark in files.values()} == {len(mark) for mark in record["files"].values()}
    for version, expected in ((1, ["miss"]), (2, ["miss", "up-to-date"])):
        (entries()[0] / "record.json").write_text(json.dumps(record | {"version": version, "files": files}))
        assert (factor(), compiles) == (2, expected)


def test_of_processes_that_race_only_one_compiles():
    Path("counting").write_text(f'#!/bin/sh\n{COMPILER} "$@" | tee -a "$PWD/log"\n')
    Path("counting").chmod(0o755)
    program = "import onnx_compile as o; print(o.InferenceSession('model.onnx').run(None, {'x': [[1] * 48]})[0][0, 0])"
    env = os.environ | {"PYTHONPATH": str(ROOT / "tools/python"), "ONNX_COMPILE": "./counting"}
    racers = [subprocess.Popen([sys.executable, "-c", program], env=env, stdout=subprocess.PIPE) for _ in range(4)]
    assert [racer.communicate()[0] for racer in racers] == [b"2.0\n"] * 4
    assert Path("log").read_text().count("kernels") == 1


def test_the_libraries_that_were_used_longest_ago_go(monkeypatch, compiles):
    first = InferenceSession("model.onnx")
    size = sum(file.stat().st_size for file in entries()[0].iterdir())
    monkeypatch.setenv("ONNX_COMPILE_CACHE_SIZE", str(size * 5 // 2))
    for amount in (3, 4, 3, 5, 3):
        factor(scaling(amount).SerializeToString())
    assert (len(entries()), len(compiles)) == (2, 4)
    assert first.run(None, ONES)[0][0, 0] == 2


def test_options_give_the_folder_and_the_size():
    for amount in (3, 4):
        providers = [("OnnxCompileExecutionProvider", {"cache_dir": "mine", "cache_size": "1KB"})]
        assert factor(scaling(amount).SerializeToString(), providers=providers) == amount
    assert (len(list(Path("mine/libraries").iterdir())), entries()) == (1, [])
    assert _cache.cache_folder(["--cache-dir=a", "--cache-dir", "b=c", "-q"]) == Path("b=c").absolute()


def test_the_cache_command_counts_and_clears_them():
    factor()
    held = json.loads(cli("cache", "stats", "--json").stdout)
    assert (held["libraries"], held["code_entries"] > 0) == (1, True)
    assert held["library_bytes"] == sum(file.stat().st_size for file in entries()[0].iterdir())
    (mine := entries()[0].with_name("mine")).mkdir()
    with _cache.compiled_in_cache("model.onnx", []):
        cli("cache", "clear")
        assert len(entries()) == 2
    cli("cache", "clear")
    assert entries() == [mine]


def test_where_the_cache_is(monkeypatch):
    def folders():
        return {str(_cache.cache_folder()), cli("cache", "stats").stdout.splitlines()[0]}

    here = Path.cwd()
    monkeypatch.setenv("HOME", str(here))
    for base, expected in (("relative", here / ".cache"), (here / "xdg", here / "xdg")):
        monkeypatch.setenv("XDG_CACHE_HOME", str(base))
        assert folders() == {f"{expected}/onnx-compile"}
    monkeypatch.setenv("ONNX_COMPILE_CACHE_DIR", str(here / "named"))
    assert folders() == {str(here / "named")}


def test_a_cache_that_cannot_be_written_is_only_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("ONNX_COMPILE_CACHE_DIR", "model.onnx")
    assert factor(flags=["--weights=external"]) == 2
    assert "cannot write the cache" in caplog.text


def test_failures_name_the_cause_and_leave_nothing():
    save("odd (float[2] x) => (float[2] y) { y = custom.Odd(x) }", "odd.onnx")
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:100])
    onnx.save(scaling(2), "apart.onnx", save_as_external_data=True, location="weights")
    for model, message in [
        ("odd.onnx", r"(?s)odd\.onnx.*Odd"),
        (Path("odd.onnx").read_bytes(), "(?s)the model.*Odd"),
        ("empty.onnx", r"empty\.onnx"),
        ("cut.onnx", r"cut\.onnx"),
        (Path("apart.onnx").read_bytes(), "weights"),
    ]:
        with pytest.raises(Error, match=message):
            InferenceSession(model)
    for options in ({"colour": "red"}, {"emit": "ir"}, {"output": "mine.so"}):
        with pytest.raises(InvalidArgument, match=next(iter(options))):
            InferenceSession("model.onnx", compile_options=options)
    Path("static.yaml").write_text("emit: static")
    for flag in ("-o./mine.so", "-qomine.so", "--config=static.yaml"):
        with pytest.raises(InvalidArgument, match=r"use compile\(\)"):
            InferenceSession("model.onnx", flags=[flag])
    assert entries() == []
