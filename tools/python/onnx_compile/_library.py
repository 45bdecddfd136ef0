"""Opening a compiled library, and closing it when nothing uses it."""

import contextlib
import ctypes
import os
import struct
import sys
import weakref
from collections.abc import Callable
from typing import BinaryIO

from . import _interface as c
from ._errors import Error
from ._native import find_entry

_ELF_HEADER = struct.Struct("<18xH12xQ16xH")  # e_machine, e_phoff and e_phnum.
_MACHINES = {62: "x86_64", 183: "aarch64"}
_SEGMENT = struct.Struct("<8xQ16xQ16x")  # p_offset and p_filesz.
_PE_PLACE = struct.Struct("<60xI")  # Where the next one is.
_PE_HEADER = struct.Struct("<6xH12xH2x")  # The number of sections, and the size of the header before them.
_PE_SECTION = struct.Struct("<16xII16x")  # The size and the offset in the file.
_SYSTEMS = {b"\x7fELF\x02": "Linux", b"MZ": "Windows", b"\0asm": "WebAssembly"}
_OWN_SYSTEM = "Windows" if sys.platform == "win32" else "Linux"


def on_collection(owner: object, release: Callable[[], object]) -> None:
    """Not at exit, when a daemon thread may still be inside a run."""
    weakref.finalize(owner, release).atexit = False


def usable_cpus() -> int:
    if sys.platform == "win32":
        return os.cpu_count() or 1
    return len(os.sched_getaffinity(0))


def _read(file: BinaryIO, offset: int, layout: struct.Struct, count: int = 1) -> list[tuple[int, ...]]:
    if offset + count * layout.size > os.fstat(file.fileno()).st_size:
        raise Error(f"{file.name}: the file is cut short")
    file.seek(offset)
    return list(layout.iter_unpack(file.read(count * layout.size)))


def _mapped_parts(file: BinaryIO) -> list[tuple[int, ...]]:
    """Pairs of an offset and a size, in either order."""
    if sys.platform == "win32":
        ((place,),) = _read(file, 0, _PE_PLACE)
        ((count, skipped),) = _read(file, place, _PE_HEADER)
        return _read(file, place + _PE_HEADER.size + skipped, _PE_SECTION, count)
    ((machine, table, count),) = _read(file, 0, _ELF_HEADER)
    if _MACHINES.get(machine, os.uname().machine) != os.uname().machine:
        raise Error(f"{file.name}: the library is for {_MACHINES[machine]}, which this machine is not")
    return _read(file, table, _SEGMENT, count)


def _check_whole_library(path: str) -> None:
    """The dynamic loader would kill the process on a file that is cut short."""
    with open(path, "rb") as file:
        start = file.read(8)
        system = next((name for magic, name in _SYSTEMS.items() if start.startswith(magic)), None)
        if system is None:
            raise Error(f"{path}: this is not a compiled model; `onnx-compile MODEL.onnx` makes one")
        if system != _OWN_SYSTEM:
            raise Error(f"{path}: the library is for {system}, which this machine is not")
        if any(sum(part) > os.fstat(file.fileno()).st_size for part in _mapped_parts(file)):
            raise Error(f"{path}: the file is cut short")


def _fresh_spelling(path: str) -> str:
    """A name for the file that dlopen has not seen.

    For a name that it knows, dlopen returns the library that it has, though the file may have been replaced. For a new
    name it compares inodes, which is right.
    """
    if sys.platform == "win32":
        # A loaded DLL cannot be replaced. Without the dot, Windows would add an extension to a name that has none.
        return os.path.realpath(path) + ("" if os.path.splitext(path)[1] else ".")
    folder, name = os.path.split(os.path.realpath(path))
    return folder + "".join("/." if byte & 1 else "/" for byte in os.urandom(64)) + "/" + name


def _open(path: str, cleanup: contextlib.ExitStack) -> tuple[ctypes.CDLL, c.Api]:
    _check_whole_library(path)
    spelling = _fresh_spelling(path)
    try:
        library = ctypes.CDLL(spelling)
    except OSError as error:
        raise Error(f"{path}: cannot load the library: {str(error).removeprefix(spelling + ': ')}") from None
    close = ctypes.CDLL("kernel32").FreeLibrary if sys.platform == "win32" else ctypes.CDLL(None).dlclose
    cleanup.callback(close, ctypes.c_void_p(library._handle))
    try:
        table = c.GetApi(("onnxc_get_api", library))(c.VERSION)
    except AttributeError:
        raise Error(f"{path}: this library was not written by onnx-compile") from None
    if not table:
        raise Error(f"{path}: the library is too old for this package; compile the model again")
    api: c.Api = table.contents
    return library, api


class Model:
    """A loaded model. Whatever uses `api` or `handle` must keep this object alive."""

    def __init__(self, path: str, device_id: int | None = None, weights: bytes | None = None) -> None:
        with contextlib.ExitStack() as cleanup:
            library, self.api = _open(path, cleanup)
            self.native_entry = find_entry(library)
            self.handle = ctypes.c_void_p()
            failure = c.Failure()
            device = None if device_id is None else ctypes.pointer(ctypes.c_int64(device_id))
            options = c.LoadOptions(ctypes.sizeof(c.LoadOptions), device, weights)
            try:
                if self.api.has_version_2:
                    failure.check(self.api.load_with(options, self.handle, failure))
                elif device_id or weights:
                    raise Error("the library runs on the CPU, and has its weights inside")
                else:
                    failure.check(self.api.load(None, self.handle, failure))
            except Error as error:
                raise Error(f"{path}: {error}") from None
            cleanup.callback(self.api.free_model, self.handle)
            on_collection(self, cleanup.pop_all().close)
