"""Fill a starting corpus for each fuzzer: python seed.py OUT writes OUT/model, OUT/ir and so on."""

import hashlib
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "conformance"))
from write_node_tests import cached_node_tests

TESTS = Path(__file__).parents[1]
MOST_BYTES = 4096


def case_files(pattern: str) -> Iterator[bytes]:
    folders = [TESTS / "cases", cached_node_tests()]
    return (path.read_bytes() for folder in folders for path in folder.rglob(pattern) if path.is_file())


def arrays() -> Iterator[bytes]:
    for dtype in ("<f4", ">i8", "?", "<f2", "V2", "V1", "<U3"):
        for order in "CF":
            for save in (np.save, np.savez, np.savez_compressed):
                save(file := io.BytesIO(), np.zeros((2, 3), dtype, order))
                yield file.getvalue()


def ir_texts() -> Iterator[bytes]:
    for source in TESTS.rglob("*.cpp"):
        yield from (text for text in re.findall(rb'R"\((.*?)\)"', source.read_bytes(), re.DOTALL) if b"func @" in text)


if __name__ == "__main__":
    seeds = {"model": case_files("*.onnx"), "value_file": case_files("input_0.pb"), "numpy": arrays(), "ir": ir_texts()}
    for fuzzer, samples in seeds.items():
        (corpus := Path(sys.argv[1], fuzzer)).mkdir(parents=True, exist_ok=True)
        for sample in samples:
            if len(sample) <= MOST_BYTES:
                (corpus / hashlib.sha1(sample).hexdigest()).write_bytes(sample)
