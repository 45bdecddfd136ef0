import contextlib
import fcntl
import json
import os
import re
import resource
import signal
import struct
import subprocess
import tempfile
import termios
import time
from pathlib import Path

import onnx
import pytest

import onnx_compile
import synthetic
from helpers import AFFINE, COMPILER, build, cli, files_here, on_terminal, save

UNSUPPORTED = """
exotic (float[2] x) => (float[2] y) {
    a = custom.FancyNorm(x)
    b = custom.FancyNorm(a)
    y = custom.Swirl(b)
}
"""


def report_of(model, *flags):
    build(model, "model.so", "--report", "report.json", *flags)
    return json.loads(Path("report.json").read_text())


def input_shapes():
    return [value.shape for value in onnx_compile.InferenceSession("model.so").get_inputs()]


def test_version():
    assert re.fullmatch(r"onnx-compile \d+\.\d+\.\d+\n", cli("--version").stdout)


@pytest.mark.parametrize("command", [[], ["compile"], ["run"], ["bench"]])
def test_help_has_examples(command):
    assert "Examples:\n  onnx-compile " in cli(*command, "--help").stdout


@pytest.mark.parametrize("command", [[], ["compile"], ["-j", "1"], ["--dim", "batch=1"]])
def test_outputs_are_named_after_the_model_in_the_current_folder(command):
    os.mkdir("elsewhere")
    done = cli(*command, save(AFFINE, "elsewhere/net.v2.onnx"))
    assert files_here() == ["elsewhere", "net.v2.h", "net.v2.so"]
    assert done.stderr == ""


def test_needs_no_other_program():
    cli(save(AFFINE), env={"PATH": ""})
    assert input_shapes() == [["batch", 3], [3]]


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ([], "no model"),
        (["compile"], "MODEL"),
        (["frobnicate", "model.onnx"], "neither a command nor a file"),
        (["model.onnx", "--frobnicate"], "--frobnicate"),
        (["model.onnx", "other.onnx"], "other.onnx"),
        (["model.onnx", "-o", ""], "--output"),
        (["model.onnx", "-o", "-"], "standard output"),
        (["model.onnx", "-o", "out.h"], "out.h"),
        (["model.onnx", "--report", "model.so"], "overwrite"),
        (["model.onnx", "--emit", "wasm"], "shared, static, ir, llvm, asm"),
        (["model.onnx", "--target", "tpu"], "cpu"),
        (["model.onnx", "--mcpu", "z80"], "z80"),
        (["model.onnx", "--name", "not valid"], "not valid"),
        (["model.onnx", "--disable-pass", "nonsense"], "nonsense"),
        (["model.onnx", "-j", "0"], "at least 1"),
        (["model.onnx", "-j", "many"], "not a whole number"),
        (["model.onnx", "-q", "-v"], "exclude"),
        (["model.onnx", "--shapes", "x:2xx3"], "x:2xx3"),
        (["model.onnx", "--dim", "batch"], "batch=1"),
        (["model.onnx", "--dim", "batch=1", "--dim", "batch=2"], "two different values"),
    ],
)
def test_wrong_usage(arguments, mention):
    save(AFFINE)
    done = cli(*arguments, status=2)
    assert mention in done.stderr
    assert done.stdout == ""
    assert files_here() == ["model.onnx"]


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        (["absent.onnx"], "absent.onnx: cannot open"),
        (["model.onnx", "-o", "absent/model.so"], "absent/model.so: cannot write"),
        (["model.onnx", "--report", "absent/report.json"], "absent/report.json: cannot write"),
        (["model.onnx", "--dim", "length=4"], "length"),
        (["model.onnx", "--shapes", "x:2x4"], '"x"'),
    ],
)
def test_faults_of_files(arguments, mention):
    save(AFFINE)
    assert mention in cli(*arguments, status=1).stderr
    assert files_here() == ["model.onnx"]


def test_lists_every_blocker_at_once():
    message = cli(save(UNSUPPORTED), status=1).stderr
    assert message.startswith("error: model.onnx: 2 operators")
    assert re.search(r"FancyNorm.* 2 nodes", message)
    assert re.search(r"Swirl.* 1 node", message)


@pytest.mark.parametrize("option", ["-o", "--report"])
@pytest.mark.parametrize("target", ["model.onnx", "./model.onnx", "soft", "hard", "weights"])
def test_never_overwrites_the_model(option, target):
    onnx.save(synthetic.transformer(1), "model.onnx", save_as_external_data=True, location="weights")
    os.symlink("model.onnx", "soft")
    os.link("model.onnx", "hard")
    before = {name: Path(name).read_bytes() for name in files_here()}
    assert "overwrite" in cli("model.onnx", option, target, status=2).stderr
    assert {name: Path(name).read_bytes() for name in files_here()} == before


@pytest.fixture
def earlier_outputs():
    """Checks afterwards that they are untouched, and that nothing has joined them."""
    for name in ("model.so", "model.h"):
        Path(name).write_text("earlier")
    yield
    assert [name for name in files_here() if name != "model.onnx"] == ["model.h", "model.so"]
    assert Path("model.so").read_text() == Path("model.h").read_text() == "earlier"


@contextlib.contextmanager
def compile_held_in(stage):
    """A compile that has begun `stage` and cannot go past it, as that stage's line is the last that its pipe holds."""
    command = [save(synthetic.transformer(3)), "-v"]
    with tempfile.TemporaryDirectory() as scratch:
        log = cli(*command, "-o", f"{scratch}/rehearsal.so").stderr
    ours, theirs = os.pipe()
    capacity = fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096)
    os.write(theirs, b" " * (capacity - re.search(rf"\] {stage}\n", log).end()))
    with open(ours) as stderr, subprocess.Popen([COMPILER, *command], stderr=theirs) as process:
        os.close(theirs)
        try:
            while struct.unpack("i", fcntl.ioctl(ours, termios.FIONREAD, bytes(4))) != (capacity,):
                assert process.poll() is None
                time.sleep(0.01)
            yield process, stderr
        finally:
            process.kill()


def test_output_survives_a_refused_model(earlier_outputs):
    cli(save(UNSUPPORTED), status=1)


def test_output_survives_a_failed_write(earlier_outputs):
    limit = (100_000, 100_000)
    model = save(synthetic.transformer(2, width=128))
    done = cli(model, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert "too large" in done.stderr


@pytest.mark.parametrize("stage", ["import", "emit"])
def test_output_survives_a_kill(earlier_outputs, stage):
    with compile_held_in(stage) as (process, _):
        process.kill()
        assert process.wait() == -signal.SIGKILL


def test_a_crash_says_how_to_report_it(earlier_outputs):
    with compile_held_in("import") as (process, stderr):
        process.send_signal(signal.SIGSEGV)
        assert "report it" in stderr.read()
        assert process.wait() == 70


def test_running_out_of_memory_is_no_crash():
    huge = "huge (float[n] x) => (float[n] y) { y = Neg(x) }"
    limit = (4 << 30, 4 << 30)
    options = {"status": 1, "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, limit)}
    assert "out of memory" in cli("bench", build(huge), "--dim", f"n={2 << 30}", **options).stderr


def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "w") as full:
        assert "standard output" in cli(save(AFFINE), "--emit", "ir", "-o", "-", stdout=full, status=1).stderr


@pytest.mark.parametrize("flags", [["--dim", "batch=5"], ["--shapes", "x:5x3"], ["--shapes", "'x':5x3,shift:3"]])
def test_pins(flags):
    build(AFFINE, "model.so", *flags)
    assert input_shapes() == [[5, 3], [3]]


def test_name_is_the_prefix_of_symbols():
    build(AFFINE, "model.so", "--name", "chosen")
    assert "chosen_run(" in Path("model.h").read_text()


@pytest.mark.parametrize(
    ("form", "file", "mention"),
    [("ir", "model.ir", "batch"), ("llvm", "model.ll", "define "), ("asm", "model.s", "ret")],
)
def test_emit_text(form, file, mention):
    printed = cli(save(AFFINE), "--emit", form, "-o", "-").stdout
    assert files_here() == ["model.onnx"]
    cli("model.onnx", "--emit", form)
    assert files_here() == sorted([file, "model.onnx"])
    assert Path(file).read_text() == printed
    assert mention in printed


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(("cpu", "registers"), [("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")])
def test_mcpu_chooses_the_instructions(cpu, registers):
    model = save(synthetic.transformer(1))
    assembly = cli(model, "--target", "cpu", "--mcpu", cpu, "--emit", "asm", "-o", "-").stdout
    assert max(re.findall(r"[xyz]mm", assembly)) == registers


def test_summary():
    summary = cli(save(synthetic.transformer(4))).stdout
    assert summary.startswith("model.onnx -> model.so, model.h\n")
    assert re.search("4 \N{MULTIPLICATION SIGN} \\d+ nodes, compiled once", summary)
    assert re.findall(r"^  (\w+)", summary, re.MULTILINE) == ["blocks", "kernels", "size", "memory", "needs", "time"]


def test_report():
    model = synthetic.transformer(4)
    report = report_of(model, "--shapes", "input_ids:1x8")
    assert (report["format"], report["version"]) == ("onnx-compile report", 1)
    assert report["model"] == {"path": "model.onnx", "nodes": len(model.graph.node)}
    assert report["target"]["backend"] == "cpu"
    assert report["blocks"][0]["calls"] == 4
    assert any(function["call_sites"] == 4 for function in report["functions"])
    assert {"matmul", "attention"} <= {kernel["kind"] for kernel in report["kernels"]}
    assert report["memory"]["file_bytes"] == os.path.getsize("model.so")
    assert report["memory"]["arena_bytes"] > 0
    assert {"read", "find-repeats", "import", "passes", "emit", "link"} <= {stage["name"] for stage in report["stages"]}


def test_no_outline():
    report = report_of(synthetic.transformer(4), "--no-outline")
    assert report["blocks"] == []
    assert len(report["functions"]) == 1


def test_depth_adds_no_kernels():
    shallow, deep = (report_of(synthetic.transformer(layers)) for layers in (6, 192))
    assert deep["blocks"][0]["calls"] == 192
    assert len(deep["kernels"]) == len(shallow["kernels"])


def test_disable_pass():
    def passes(*flags):
        return {record["name"] for record in report_of(synthetic.resnet(1), *flags)["passes"]}

    assert passes() - passes("--disable-pass", "raise-attention") == {"raise-attention"}


def test_dump_ir():
    cli(save(synthetic.transformer(2)), "--dump-ir", "dumps")
    dumps = sorted(os.listdir("dumps"))
    assert dumps[0] == "00-input.ir"
    assert len(dumps) > 2


def test_jobs_do_not_change_the_library():
    model = synthetic.transformer(2)
    assert build(model, "model.so", "-j", "1").read_bytes() == build(model, "model.so", "-j", "4").read_bytes()


def test_quiet_and_verbose():
    quiet, verbose = cli(save(AFFINE), "-q"), cli("model.onnx", "-v")
    assert quiet.stdout == quiet.stderr == ""
    assert re.search(r"\] read\n.*\] import\n.*\] link\n", verbose.stderr, re.DOTALL)
    assert "passes" in verbose.stdout


def test_progress_on_a_terminal_is_one_line_that_is_erased():
    shown = on_terminal(save(AFFINE))
    assert re.search(r"\[ +\] read.*\[=+ *\] link\r\x1b\[K$", shown)
    assert "\n" not in shown
    assert "\r\x1b[Kerror: " in on_terminal(save(UNSUPPORTED), status=1)


def test_no_progress_when_quiet_or_on_a_dumb_terminal():
    assert on_terminal(save(AFFINE), "-q") == on_terminal("model.onnx", terminal="dumb") == ""
