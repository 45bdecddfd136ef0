import os
import re
import subprocess
import sys

import pytest

from helpers import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_run(page):
    os.makedirs("build/demo")
    cli(ROOT / "models/digits/model.onnx", "-o", "build/demo/digits.so")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    printed = [comment for example in examples for comment in re.findall(r"print\(.*# (.*)", example)]
    command = [sys.executable, "-c", "\n".join(examples)]
    assert printed
    assert (
        subprocess.check_output(command, env={"PYTHONPATH": ROOT / "tools/python"}, text=True).splitlines() == printed
    )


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
