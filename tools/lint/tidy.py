"""Run clang-tidy on the given C++ sources in parallel, from the project's root.

A clean result is remembered under a hash of the tool, its configuration, the flags and every file that is included.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Version 22 does not walk the system's headers, and takes less than half the time.
VERSION = 22 if shutil.which("clang-tidy-22") else 19
TIDY = f"clang-tidy-{VERSION}"
COMPILER = "clang++-19"
WIDER_CONFIG = str(Path(__file__).with_name("wider.clang-tidy"))
# Version 19 takes even value() for an unchecked access.
WIDER_FLAGS = [f"--config-file={WIDER_CONFIG}", *(["--checks=-*optional-access"] if VERSION == 19 else [])]
# For sources that CMake compiles by a custom command, and so leaves out of compile_commands.json.
DEFAULT_FLAGS = ["-std=c++20", f"-I{Path.cwd()}"]


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def compile_flags(build: Path) -> dict[Path, list[str]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = words[1 : words.index("-o")]
    return flags


def precompile_headers(flags: dict[Path, list[str]], folder: Path) -> dict[str, str]:
    """For each of the build's precompiled headers, one that this clang-tidy can read."""
    replacements: dict[str, str] = {}
    for source, words in flags.items():
        if "-emit-pch" in words:
            precompiled = str(folder / f"{len(replacements)}.pch")
            output_of(f"clang++-{VERSION}", *words, "-Wno-error", "-c", str(source), "-o", precompiled)
            replacements[str(source.with_suffix(".pch"))] = precompiled
    return replacements


@functools.cache
def file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


@functools.cache
def tool_version() -> str:
    return output_of(TIDY, "--version")


def cache_key(source: Path, flags: list[str], wider: bool) -> str:
    rule = output_of(COMPILER, *flags, "-M", str(source))
    inputs = shlex.split(rule.replace("\\\n", " "))[1:]
    configs = [str(config) for folder in source.parents if (config := folder / ".clang-tidy").exists()]
    if wider:
        configs = [WIDER_CONFIG]
    # Without the root's path, another checkout of the same sources gets the same key.
    settings = shlex.join([tool_version(), str(source), *flags]).replace(str(Path.cwd()), "")
    return hashlib.sha256(settings.encode() + b"".join(map(file_digest, inputs + configs))).hexdigest()


def findings(source: Path, flags: list[str], cache: Path, replacements: dict[str, str], wider: bool) -> str:
    """What is wrong with `source`; empty if it is clean."""
    try:
        stamp = cache / cache_key(source, flags, wider)
        if not stamp.exists():
            words = [replacements.get(word, word) for word in flags]
            output_of(TIDY, "--quiet", *(WIDER_FLAGS if wider else []), str(source), "--", *words, "-Wno-error")
            stamp.touch()
    except subprocess.CalledProcessError as failure:
        return str(failure.stdout or failure.stderr or f"{failure}\n")
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="headers among them are checked where they are included")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cache", type=Path, default=Path("build/clang-tidy"))
    parser.add_argument("--wider", action="store_true", help="run the slow checks instead of the usual ones")
    args = parser.parse_args()

    args.cache.mkdir(parents=True, exist_ok=True)
    flags = compile_flags(args.build)
    sources = [source.resolve() for source in args.sources if source.suffix == ".cpp"]
    failures = 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        replacements = precompile_headers(flags, Path(folder))

        def check(source: Path) -> str:
            return findings(source, flags.get(source, DEFAULT_FLAGS), args.cache, replacements, args.wider)

        for text in pool.map(check, sources):
            print(text, end="", flush=True)
            failures += bool(text)
    print(f"{len(sources) - failures} of {len(sources)} sources are clean")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
