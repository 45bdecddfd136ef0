"""What needs ONNX Runtime's real headers. Set ONNXRUNTIME_ROOT to the folder above their `include`."""

import os
import re
import subprocess
from pathlib import Path

import onnx
import onnxruntime
import pytest

import onnxruntime_ep_onnx_compile as ep
from helpers import ROOT, save

PREFIXES = [os.environ.get("ONNXRUNTIME_ROOT"), os.environ.get("CONDA_PREFIX"), "/usr/local", "/usr"]
HEADERS = [
    header
    for prefix in filter(None, PREFIXES)
    for pattern in ("include", "include/onnxruntime", "include/onnxruntime/core/session")
    for header in Path(prefix).glob(f"{pattern}/onnxruntime_ep_c_api.h")
]
OURS = ROOT / "tools/provider/plugin/ort_api.h"

pytestmark = pytest.mark.skipif(not HEADERS, reason="ONNX Runtime's headers are not installed")


def comparisons(text):
    for table, position, signature, name in re.findall(r"constexpr Function<(\w+), (\d+),([^;]*)>\s+(\w+);", text):
        yield f"offsetof({table}, {name}) == {position} * sizeof(void*)"
        yield f"std::is_convertible_v<decltype({table}::{name}), std::add_pointer_t<{signature}>>"
    for name, body in re.findall(r"enum (\w+) : uint32_t \{(.*?)\}", text, re.DOTALL):
        yield f"sizeof({name}) == 4"
        yield from (f"{constant} == {value}" for constant, value in re.findall(r"(\w+) = (\d+)", body))
    for name, body in re.findall(r"struct (Ort\w+) \{(.*?)\};", text, re.DOTALL):
        # A later release appends, and reads no further than the version that we state.
        yield f"ORT_API_VERSION > 24 || sizeof({name}) == sizeof(onnxc::provider::{name})"
        for member in filter(str.strip, body.split(";")):
            found = re.search(r"\(\*(\w+)\)", member) or re.search(r"(\w+)$", member)
            if found:
                yield f"offsetof({name}, {found[1]}) == offsetof(onnxc::provider::{name}, {found[1]})"
                yield f"std::is_convertible_v<decltype({name}::{found[1]}), {member.replace(found[1], '', 1)}>"


def test_the_declarations_are_those_of_the_real_header():
    text = OURS.read_text()
    checks = list(comparisons(text))
    assert sum("* sizeof(void*)" in check for check in checks) == text.count("constexpr Function<")
    lines = ["#include <type_traits>", "#include <onnxruntime_c_api.h>", f'#include "{OURS}"']
    Path("compare.cpp").write_text("\n".join([*lines, *(f"static_assert({check});" for check in checks)]))
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", "-w", f"-I{HEADERS[0].parent}", "compare.cpp"], check=True)


def test_a_c_program_with_a_custom_operator_gets_two_clusters():
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    Path("libonnxruntime.so.1").symlink_to(runtime)
    source = ROOT / "examples/provider/main.c"
    flags = [f"-I{HEADERS[0].parent}", runtime, f"-Wl,-rpath,{Path.cwd()}", "-fsanitize=leak"]
    subprocess.run(["cc", source, *flags, "-o", "host"], check=True)
    graph = """custom (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        a = MatMul(x, w)  b = custom.Negate(a)  c = MatMul(b, w)  y = Add(c, x)
    }"""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "custom" : 1]> {graph}')
    done = subprocess.run(["./host", ep.get_library_path(), save(model)], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "-6 -10 -15 -21\n"), done.stderr
    assert "claims 3 of 4 nodes, in 2 clusters" in done.stderr
