import json
import subprocess
from pathlib import Path

import pytest

from helpers import AFFINE, COMPILER, build, cli, describe, save

TABLE = """
table (float[batch, 3] x) => (float[batch, 3] y) <float[3] w = {1, 2, 3}> {
    ["größe"] t = Exp(w)
    y = Add(x, t)
}
"""
SPECIALIZED = "--specializations batch=1 --specializations batch=8"
FILES = [
    ("--config", "c.json", '{\n  "backend": "CPU",\n  "dim": {"batch": 4}\n}\n', "--dim batch=4"),
    ("--config", "c.yaml", "# Pinned\nshapes:\n  x: [4, 3]\nno-outline: yes\n", "--shapes x:4x3 --no-outline"),
    ("--init-ops", "i.json", '{\n  "init_ops": ["größe"]\n}\n', "--init-ops größe"),
    ("--specializations", "s.json", '{"specializations": [\n{"batch": "1"},\n{"batch": 8.0}\n]}', SPECIALIZED),
    (
        "--specializations",
        "s.json",
        '{"specializations": [\n{"name": "Decode", "symbols": {"batch": "1"}}\n]}',
        "--specializations Decode:batch=1",
    ),
    ("--io-precision", "io.yaml", "# Inputs\n\n - IOName: x\n   Precision: float16\n\n", "--io-precision x=float16"),
]


def options_after(*flags):
    return describe(build(TABLE, "model.so", *flags))["properties"]["options"]


@pytest.mark.parametrize(("flag", "name", "text", "expected"), FILES)
def test_a_file_reads_the_same_however_it_is_saved(flag, name, text, expected):
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]:
        Path(name).write_text(text, encoding=encoding, newline=newline)
        assert options_after(flag, name) == expected


@pytest.mark.parametrize(
    ("flag", "name", "text", "line", "cause"),
    [
        ("--config", "c.json", '{\n"dim": {},\n"mcpus": "x"}', 3, 'no option "mcpus"'),
        ("--config", "c.json", '{\n"device_id": -1\n}', 2, "at least 0"),
        ("--config", "c.json", '{"dim": {},\n}', 2, "no comma after the last"),
        ("--config", "c.json", '{"name": "a",\n"name": "b"}', 2, "given twice"),
        ("--config", "c.json", '\n{"backend": "tpu"}', 2, "cpu, cuda, opencl"),
        ("--config", "c.json", "[" * 1000, 1, "too deeply"),
        ("--config", "c.json", "", 1, "empty"),
        ("--config", "c.yaml", "emit: shared\nprecision: half\n", 2, "fp32, fp16, bf16"),
        ("--config", "c.yaml", "\ndim: batch\n", 2, "batch=1"),
        ("--config", "c.yaml", "dim: &a [*a]\n", 1, "too deeply"),
        ("--config", "c.yaml", "name: a\n---\nname: b\n", 3, "second YAML document"),
        ("--init-ops", "i.json", '{"init_op": []}', 1, '"init_ops" is missing'),
        ("--init-ops", "i.json", "{\n'init_ops': []}", 2, "not valid JSON"),
        ("--init-ops", "i.json", '{"init_ops":\n["größe"]}', 2, "not UTF-8"),
        ("--specializations", "s.json", '{"specializations": [\n{"batch": "1.5"}]}', 2, '"batch", but found "1.5"'),
        ("--io-precision", "io.yaml", "- IOName: x\n  Precision: mxint8\n", 2, "mxint8"),
        ("--io-precision", "io.yaml", "\n- IOName: x\n", 2, '"Precision" is missing'),
        ("--io-precision", "io.yaml", "- IOName: x\n\tPrecision: float16\n", 2, "tabs"),
    ],
)
def test_a_wrong_file_is_named_with_the_line_and_the_cause(flag, name, text, line, cause):
    Path(name).write_text(text, encoding="latin-1")
    message = cli(save(TABLE), flag, name, status=1).stderr
    assert f"{name}: line {line}: " in message
    assert cause in message


def test_the_command_line_wins_over_the_configuration():
    config = {"backend": "cuda", "device_id": 1, "options": {"arch": "sm_90"}, "dim": "batch=2", "init_ops": "none"}
    Path("c.json").write_text(json.dumps(config))
    Path("i.json").write_text("[]")
    flags = ["--target", "cpu", "--dim", "batch=3", "--init-ops", "i.json"]
    assert options_after(*flags, "--config", "c.json") == "--dim batch=3"


def test_paths_start_from_the_configuration_and_reach_the_depfile():
    Path("my files").mkdir()
    Path("my files/c.yaml").write_text("init_ops: i.json\n")
    Path("my files/i.json").write_text('{"init_ops": ["größe"]}', encoding="utf-8")
    assert options_after("--config", "my files/c.yaml", "--depfile", "model.d") == "--init-ops größe"
    here = Path.cwd()
    assert Path("model.d").read_text().replace(" \\\n ", "") == (
        f"model.so: {here}/model.onnx {here}/my\\ files/c.yaml {here}/my\\ files/i.json\n"
    )


@pytest.mark.parametrize("flag", ["--report", "--depfile", "-o"])
def test_the_configuration_is_never_overwritten(flag):
    Path("c.json").write_text("{}")
    assert "overwrite" in cli(save(AFFINE), "--config", "c.json", flag, "c.json", status=2).stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [("ba", "batch"), ("m.onnx --prec", "--precision"), ("batch --emit st", "static"), ("cache c", "clear")],
)
def test_bash_completes(line, expected):
    script = 'source <("$0" completion bash); COMP_WORDS=(o "$@"); COMP_CWORD=$#; _onnx_compile; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script, COMPILER, *line.split()], text=True).strip() == expected
