"""Check that includes go one way: python includes.py FILE ..., with paths from the project's root."""

import re
import sys
from pathlib import Path

# A folder may include itself and those before it.
LAYERS = [
    "compiler/support/",
    "compiler/symbolic/",
    "compiler/ir/",
    "compiler/interpreter/",
    "compiler/frontend/",
    "passes/",
    "backends/runtime/",
    "backends/backend.h",
    "backends/kernel/",
    "backends/llvm/",
    "backends/cpu/",
    "backends/gpu/",
    "backends/program/",
    "backends/package/",
    "tools/driver/",
    "tools/tensor_io/",
    "tools/profile/",
    "tools/verify/",
    "tools/batch/",
    "tools/provider/",
    "tools/cli/",
    "tests/",
]
# Libraries that only one folder, and its tests, may see.
CONFINED = {
    "onnx/": "compiler/frontend/",
    "google/protobuf/": "compiler/frontend/",
    "llvm/": "backends/llvm/",
    "llvm-c/": "backends/llvm/",
    "lld/": "backends/llvm/",
    "CLI/": "tools/cli/",
    "spdlog/": "tools/cli/log.cpp",
}
# It is linked into every artifact, without the rest of the project.
RUNTIME = "backends/runtime/"

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer(path: str) -> int | None:
    return next((index for index, folder in enumerate(LAYERS) if path.startswith(folder)), None)


def objection(source: str, included: str) -> str | None:
    """Why `source` may not include `included`, or None if it may."""
    if ".." in included.split("/"):
        return "includes are written from the project's root"
    for library, owner in CONFINED.items():
        if included.startswith(library) and not source.removeprefix("tests/").startswith(owner):
            return f"only {owner} may include {library}"
    source_layer, included_layer = layer(source), layer(included)
    if source_layer is None or included_layer is None:
        return None
    if source.startswith(RUNTIME) and not included.startswith(RUNTIME):
        return f"{RUNTIME} includes nothing else of the project"
    if included_layer > source_layer:
        return f"{LAYERS[source_layer]} may not depend on {LAYERS[included_layer]}"
    return None


def main(sources: list[str]) -> int:
    status = 0
    for source in sources:
        for number, line in enumerate(Path(source).read_text().splitlines(), 1):
            if (match := INCLUDE.match(line)) and (reason := objection(source, match[1])):
                print(f"{source}:{number}: {match[1]}: {reason}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
