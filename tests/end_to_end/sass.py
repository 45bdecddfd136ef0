"""Reads the machine code of the CUDA kernels in an artifact. As a script, it prints what the tests check."""

import importlib.metadata
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CUDA_MACHINE = 190
TENSOR_CORE_MULTIPLIES = ("HMMA", "IMMA")
LOCAL_MEMORY_ACCESSES = ("LDL", "STL")


@dataclass
class Kernel:
    name: str
    architecture: str
    instructions: list[str]
    loops: list[list[str]]

    def spills(self) -> bool:
        """Also true of a sine or a cosine, which keeps a table there for huge angles."""
        return count(self.instructions, LOCAL_MEMORY_ACCESSES) > 0

    def main_loop(self) -> list[str]:
        """The innermost loop with tensor-core multiplies, or the whole of a kernel that takes a single step."""
        loops = (loop for loop in self.loops if count(loop, TENSOR_CORE_MULTIPLIES) > 0)
        return min(loops, key=len, default=self.instructions)

    def instructions_per_multiply(self) -> float:
        """Counts every instruction of the main loop, also those that a trip may jump over."""
        return len(self.main_loop()) / count(self.main_loop(), TENSOR_CORE_MULTIPLIES)

    def uses_tensor_cores(self) -> bool:
        return count(self.instructions, TENSOR_CORE_MULTIPLIES) > 0


def count(instructions: list[str], operations: tuple[str, ...]) -> int:
    return sum(instruction.startswith(operations) for instruction in instructions)


def cubins(artifact: Path) -> Iterator[bytes]:
    data = artifact.read_bytes()
    for found in re.finditer(b"\x7fELF", data):
        header = struct.unpack_from("<18xH12xQQ6xHHHH", data, found.start())
        machine, segments, sections, segment_bytes, segment_count, section_bytes, section_count = header
        if machine == CUDA_MACHINE:
            size = max(segments + segment_bytes * segment_count, sections + section_bytes * section_count)
            yield data[found.start() : found.start() + size]


def disassembled(cubin: bytes) -> str:
    wheel = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    program = next(file.locate() for file in wheel if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        command = [str(program), "--print-code", "--no-dataflow", file.name]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def parse_kernel(name: str, architecture: str, text: str) -> Kernel:
    kernel = Kernel(name, architecture, [], [])
    labels: dict[str, int] = {}
    for label, instruction in re.findall(r"^(\.L_\w+):|/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+ +)?([^;]+);", text, re.MULTILINE):
        if label:
            labels[label] = len(kernel.instructions)
            continue
        kernel.instructions.append(instruction)
        target = re.search(r"^BRA.*(\.L_\w+)", instruction)
        body = kernel.instructions[labels[target[1]] :] if target and target[1] in labels else []
        # Rare paths lie after the kernel's end, and jump back from there.
        if body and count(body, ("EXIT",)) == 0:
            kernel.loops.append(body)
    return kernel


def kernels(artifact: Path) -> Iterator[Kernel]:
    for cubin in cubins(artifact):
        text = disassembled(cubin)
        architecture = "sm_" + re.findall(r"(?:sm_|EF_CUDA_SM)(\d+)", text)[0]
        _, *parts = re.split(r"^\.text\.(\w+):", text, flags=re.MULTILINE)
        for name, code in zip(parts[::2], parts[1::2], strict=True):
            yield parse_kernel(name, architecture, code)


if __name__ == "__main__":
    for each in kernels(Path(sys.argv[1])):
        line = f"{each.architecture} {each.name:20} {len(each.instructions):5} instructions"
        if each.uses_tensor_cores():
            line += f", {len(each.main_loop())} in the main loop, {each.instructions_per_multiply():.1f} a multiply"
        print(line + (", uses local memory" if each.spills() else ""))
