import json
import os
import shutil
from pathlib import Path

import onnx
import pytest

import synthetic
from helpers import COMPILER, cli, factor_of, save, scaling


def cache_use(*flags, model="model.onnx"):
    cli(model, "--cache-dir", "cache", "--report", "report.json", *flags)
    return json.loads(Path("report.json").read_text())["cache"]


def statistics():
    return json.loads(cli("cache", "stats", "--json", env={"ONNX_COMPILE_CACHE_DIR": "cache"}).stdout)


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    save(scaling(2))


def test_an_output_that_is_up_to_date_is_left_alone():
    assert cache_use() == "miss"
    first, written = json.loads(Path("report.json").read_text()), os.stat("model.so")
    os.utime("model.onnx")
    assert cache_use() == "up-to-date"
    assert os.stat("model.so").st_ctime_ns == written.st_ctime_ns
    assert json.loads(Path("report.json").read_text())["kernels"] == first["kernels"]


def test_a_fine_tune_generates_no_code():
    cache_use()
    assert cache_use(model=save(scaling(3), "tuned.onnx")) == "code"
    assert factor_of("tuned.so") == 3
    os.mkdir("plain")
    cli("tuned.onnx", "-o", "plain/tuned.so")
    assert Path("plain/tuned.so").read_bytes() == Path("tuned.so").read_bytes()


@pytest.mark.parametrize("flags", [[], ["--target", "opencl"], ["--quantize-weights", "int5"]], ids=" ".join)
def test_a_fine_tuned_transformer_generates_no_code(flags):
    uses = [cache_use(*flags, model=save(synthetic.transformer(2, seed=seed), f"m{seed}.onnx")) for seed in (0, 1)]
    assert uses == ["miss", "code"]


@pytest.mark.parametrize("external", [False, True])
def test_changed_weights_of_the_same_size_and_time_are_seen(external):
    changed = "weights" if external else "model.onnx"
    for factor in (2, 3):
        Path(changed).unlink(missing_ok=True)
        onnx.save(scaling(factor), "model.onnx", save_as_external_data=external, location="weights")
        for name in ("model.onnx", changed):
            os.utime(name, (1, 1))
        cache_use()
        assert factor_of("model.so") == factor


def test_options_and_their_files_are_in_the_key():
    for batch in (1, 2):
        Path("s.json").write_text(json.dumps([{"batch": batch}]))
        assert cache_use("--specializations", "s.json") != "up-to-date"
    for flags in (["--dim", "batch=2"], ["--name", "other"], ["--weights", "external"], ["--prefer-size"], []):
        assert cache_use(*flags) != "up-to-date"
        assert cache_use(*flags) == "up-to-date"
    for kind in ("int5", "int6"):
        assert cache_use("--quantize-nodes", f"a={kind}") != "up-to-date"


def test_another_compiler_does_not_use_the_entries(monkeypatch):
    cache_use()
    program = bytearray(Path(COMPILER).read_bytes())
    program[program.index(b"\3\0\0\0GNU\0") + 8] ^= 1  # The linker's hash of the program.
    Path(shutil.copy(COMPILER, "other")).write_bytes(program)
    monkeypatch.setattr("helpers.COMPILER", "./other")
    assert cache_use() == "miss"


@pytest.mark.parametrize("output", ["model.so", "model.h", "model.weights"])
def test_a_changed_or_missing_output_is_rebuilt(output):
    cache_use("--weights", "external")
    right = Path(output).read_bytes()
    for damage in (lambda: Path(output).write_bytes(right[:-1] + b"?"), Path(output).unlink):
        damage()
        assert cache_use("--weights", "external") == "code"
        assert Path(output).read_bytes() == right


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda entry: entry[:-1], lambda entry: entry[:-9] + b"?" * 9, lambda e: e.replace(b"1", b"2", 1)],
    ids=["empty", "cut off", "overwritten", "later version"],
)
def test_a_damaged_entry_is_rebuilt(damage):
    cache_use()
    for entry in Path("cache").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert cache_use() == "miss"
    assert cache_use() == "up-to-date"
    assert factor_of("model.so") == 2


def test_the_cap_keeps_what_was_used_last_and_clear_keeps_other_files():
    cache_use()
    cap = statistics()["bytes"] * 3 // 2
    Path("cache/notes.code").write_text("mine")
    for batch in (100, 101, 102):
        cache_use("--dim", f"batch={batch}", "--cache-size", cap)
        assert 0 < statistics()["bytes"] <= cap
    assert cache_use("--dim", "batch=102") == "up-to-date"
    cli("cache", "clear", "--cache-dir", "cache")
    assert os.listdir("cache") == ["notes.code"]


def test_a_cache_that_cannot_be_written_is_only_a_warning():
    assert "warning: the cache was not updated" in cli("model.onnx", "--cache-dir", "model.onnx").stderr
    assert factor_of("model.so") == 2


def test_the_bytes_depend_on_neither_the_folder_nor_the_jobs():
    for folder, jobs in (("a", 1), ("a/deeper", 3)):
        cli(save(synthetic.transformer(2), f"{folder}/model.onnx").absolute(), "-j", jobs, cwd=folder)
    for name in ("model.so", "model.h"):
        assert Path("a", name).read_bytes() == Path("a/deeper", name).read_bytes()
