"""Compiled models in the user's cache folder.

The compiler's own cache holds code, and finds out by hashing whether an output is up to date. This adds a place for the
outputs: a folder under `libraries` for each model, set of flags, compiler and CPU. The folder's record lists the inode,
size and times of every file that went in or came out. While those are unchanged, opening starts no process and reads
no model. Otherwise the compiler is asked again, and decides by contents.

A folder is read under a shared lock and written or removed under an exclusive one, so of several processes that want
the same library, one compiles and the others wait.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import logging
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ._compile import compile, find_program, run_program
from ._errors import Error, InvalidArgument

if sys.platform != "win32":  # There, sessions only open libraries.
    import fcntl

_RECORD_VERSION = 1
_KEY_DIGITS = 32
_RECORD, _LOCK, _LIBRARY = "record.json", "lock", "model.so"
# Some file systems keep times in steps of two seconds, so a file that is younger could change again unseen.
_SETTLED_NANOSECONDS = 2 * 10**9
# Room for a few language models. The library that was compiled last stays whatever its size.
_MOST_BYTES = 10 * 10**9
_FLAGS_THAT_WRITE = ("-o", "--output", "--emit", "--report", "--depfile", "--dump-ir", "--explain")

log = logging.getLogger("onnx_compile")


@dataclass(frozen=True)
class Compiled:
    library: Path
    warnings: list[str]


def _value_of(name: str, flags: Sequence[str]) -> str | None:
    words = [word for flag in flags for word in (flag.split("=", 1) if flag.startswith(f"{name}=") else [flag])]
    return next((value for word, value in reversed(list(itertools.pairwise(words))) if word == name), None)


def cache_folder(flags: Sequence[str] = ()) -> Path:
    if named := _value_of("--cache-dir", flags) or os.environ.get("ONNX_COMPILE_CACHE_DIR"):
        return Path(named).absolute()
    if os.path.isabs(base := os.environ.get("XDG_CACHE_HOME", "")):
        return Path(base, "onnx-compile")
    home = os.path.expanduser("~")  # It stays as it is for a user without one, as in some containers.
    return Path(home if os.path.isabs(home) else "/", ".cache/onnx-compile")


@functools.cache
def _describe_cpu() -> str:
    """Machines of several kinds may share a home folder."""
    with open("/proc/cpuinfo") as file:
        first = itertools.takewhile(str.strip, file)
        return "".join(line for line in first if line.startswith(("model", "cpu family", "flags", "Features", "CPU ")))


def _mark(path: str | Path) -> list[int] | None:
    """Changes if the file is written to or replaced. The time of the last change comes last."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@contextlib.contextmanager
def _locked(entry: Path, operation: int) -> Iterator[None]:
    while True:
        if operation == fcntl.LOCK_EX:
            entry.mkdir(parents=True, exist_ok=True)
        with open(entry / _LOCK, "rb" if operation == fcntl.LOCK_SH else "ab") as file:
            fcntl.flock(file, operation)
            try:
                if os.fstat(file.fileno()).st_nlink:  # Else the entry was removed while this process waited.
                    yield
                    return
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A child that was forked meanwhile would keep it.


def _reuse(entry: Path) -> Compiled | None:
    try:
        record = json.loads((entry / _RECORD).read_bytes())
        if record["version"] != _RECORD_VERSION or any(_mark(path) != mark for path, mark in record["files"].items()):
            return None
        compiled = Compiled(entry / _LIBRARY, record["warnings"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)  # The time only decides what is removed first.
    return compiled


def _check_is_shared(library: Path) -> None:
    """Only the compiler reads a configuration file, so what that asks for shows only in the result."""
    with open(library, "rb") as file:
        if file.read(4) != b"\x7fELF":
            raise InvalidArgument(
                "a session needs a shared library for Linux; for another emit or mtriple, use compile()"
            )


def _build(model: Path | bytes, flags: Sequence[str], entry: Path, cache: Path) -> Compiled:
    (entry / _RECORD).unlink(missing_ok=True)
    settled = time.time_ns() - _SETTLED_NANOSECONDS
    watched = [find_program()] if isinstance(model, bytes) else [find_program(), str(model)]
    files = {path: _mark(path) for path in watched}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx") if isinstance(model, bytes) else model
        if isinstance(model, bytes):
            source.write_bytes(model)
        report_path = Path(folder, "report.json")
        try:
            compile(source, entry / _LIBRARY, flags=[f"--cache-dir={cache}", *flags], report=report_path)
            _check_is_shared(entry / _LIBRARY)
        except Error as error:
            shutil.rmtree(entry)
            if not isinstance(model, bytes):
                raise
            raise type(error)(str(error).replace(str(source), "the model").replace(f"{folder}/", "")) from None
        report = json.loads(report_path.read_bytes())
    files |= {path: _mark(path) for path in report["sources"][1:]}
    # Files of options may name further files, and a GPU may be exchanged. Only the compiler would notice.
    has_option_files = any(os.path.isfile(flag.partition("=")[2] or flag) for flag in flags)
    is_settled = all(mark and mark[-1] < settled for mark in files.values())
    if is_settled and not has_option_files and report["target"]["backend"] == "cpu":
        files |= {path: _mark(path) for path in report["outputs"] if Path(path).parent == entry}
        record = {"version": _RECORD_VERSION, "files": files, "warnings": report["warnings"]}
        (entry / _RECORD).write_text(json.dumps(record))
    return Compiled(entry / _LIBRARY, report["warnings"])


def _most_bytes(cache: Path, flags: Sequence[str]) -> int:
    if not (size := _value_of("--cache-size", flags) or os.environ.get("ONNX_COMPILE_CACHE_SIZE")):
        return _MOST_BYTES
    held = run_program("cache", "stats", "--json", f"--cache-dir={cache}", f"--cache-size={size}")
    return int(json.loads(held)["most_bytes"])


def _trim(libraries: Path, most_bytes: int) -> None:
    """Removes the entries that were used longest ago, unless a process is at them. Open sessions live on."""
    entries = []
    for lock in libraries.glob(f"{'[0-9a-f]' * _KEY_DIGITS}/{_LOCK}"):
        with contextlib.suppress(OSError):
            entry = lock.parent
            entries.append((entry.stat().st_mtime_ns, sum(file.stat().st_size for file in entry.iterdir()), entry))
    kept = 0
    for _, size, entry in sorted(entries, reverse=True):
        kept += size
        if kept > most_bytes:
            with contextlib.suppress(OSError), _locked(entry, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(entry)


@contextlib.contextmanager
def compiled_in_cache(model: str | os.PathLike[str] | bytes, flags: Sequence[str]) -> Iterator[Compiled]:
    """Compiles an ONNX file, or the contents of one, unless the cache has it. Open the library before leaving."""
    if sys.platform == "win32":
        raise Error("compiling needs Linux; compile the model there, with --mtriple x86_64-windows")
    for flag in flags:
        # A letter's value may follow it directly, and letters may be joined.
        if (name := "-o" if re.match("-[qv]*o", flag) else flag.partition("=")[0]) in _FLAGS_THAT_WRITE:
            raise InvalidArgument(f"{name} is not for a session, whose library is in the cache; use compile()")
    source = model if isinstance(model, bytes) else Path(model).absolute()
    identity = ["sha256", hashlib.sha256(source).hexdigest()] if isinstance(source, bytes) else ["file", str(source)]
    key = json.dumps([*identity, flags, os.path.abspath(find_program()), _describe_cpu()])
    cache = cache_folder(flags)
    entry = cache / "libraries" / hashlib.sha256(key.encode()).hexdigest()[:_KEY_DIGITS]
    with contextlib.ExitStack() as held:
        compiled = None
        with contextlib.suppress(OSError):
            held.enter_context(_locked(entry, fcntl.LOCK_SH))
            compiled = _reuse(entry)
        if not compiled:
            held.close()
            try:
                held.enter_context(_locked(entry, fcntl.LOCK_EX))
            except OSError as error:
                log.warning("%s: cannot write the cache: %s; set ONNX_COMPILE_CACHE_DIR", cache, error.strerror)
                entry = Path(held.enter_context(tempfile.TemporaryDirectory()))
            if not (compiled := _reuse(entry)):
                compiled = _build(source, flags, entry, cache)
                os.utime(entry)
                _trim(cache / "libraries", _most_bytes(cache, flags))
        yield compiled
