import os
import re
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def check_prints(program):
    """Each print must give what its comment says."""
    printed = re.findall(r"print\(.*# (.*)", program)
    env = os.environ | {"PYTHONPATH": str(ROOT / "tools/python")}
    assert printed
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True).splitlines() == printed


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_run(page):
    os.makedirs("build/demo")
    cli(ROOT / "models/digits/model.onnx", "-o", "build/demo/digits.so")
    check_prints("\n".join(examples_in(page, "python")))


def test_the_ways_in_from_onnx_runtime():
    shutil.copy(ROOT / "models/digits/model.onnx", "model.onnx")
    programs, commands = (examples_in("docs/onnx-runtime.md", language) for language in ("python", "sh"))
    assert programs and commands
    for program in programs:
        check_prints(program)
    for command in commands:
        words = command.replace("onnx-compile ", "").split()
        # The speed of the machine must not decide a test.
        assert "agrees" in cli(*words, "--seconds=0", "--min-speed-up=0").stdout


def test_every_option_is_in_the_reference():
    reference = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("commands", "subfunctions", "batch"))
    commands = re.findall(r"^  (\w+)  ", cli("--help").stdout, re.MULTILINE)
    assert "compile" in commands
    for command in commands:
        options = re.findall(r"^  (?:-\w,)?(--[\w-]+)", cli(command, "--help").stdout, re.MULTILINE)
        assert [option for option in options if not re.search(rf"{option}\b", reference)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
