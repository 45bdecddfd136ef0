"""Write the node tests of the installed onnx as cases: python write_node_tests.py [OUT]

onnx generates its tests and ships no files. Without OUT they go to a cache under build/, whose path is printed.
"""

from __future__ import annotations

import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

CACHE = Path(__file__).resolve().parents[2] / "build" / "node-tests"


def serialized(value: Any, declared: onnx.ValueInfoProto) -> bytes:
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, declared.name).SerializeToString()
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name).SerializeToString()
    if not isinstance(value, onnx.TensorProto):
        value = numpy_helper.from_array(np.asarray(value), declared.name)
    return value.SerializeToString()


def write_node_tests(root: Path) -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):  # The generators overflow and divide by zero on purpose.
        tests = collect_testcases(None)
    for test in tests:
        folder = root / test.name
        for number, (inputs, outputs) in enumerate(test.data_sets):
            data_set = folder / f"test_data_set_{number}"
            data_set.mkdir(parents=True, exist_ok=True)
            for kind, values in (("input", inputs), ("output", outputs)):
                for k, (value, declared) in enumerate(zip(values, getattr(test.model.graph, kind), strict=False)):
                    (data_set / f"{kind}_{k}.pb").write_bytes(serialized(value, declared))
        onnx.save(test.model, folder / "model.onnx")
        (folder / "case.json").write_text(json.dumps({"rtol": test.rtol, "atol": test.atol}))


def cached_node_tests() -> Path:
    """The folder of the node tests. It is written on first use, and appears whole or not at all."""
    folder = CACHE / f"onnx-{onnx.__version__}"
    if not folder.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            write_node_tests(written := Path(scratch, folder.name))
            try:
                written.rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another process was first.
                    raise
    return folder


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_node_tests(Path(sys.argv[1]))
    else:
        print(cached_node_tests())
