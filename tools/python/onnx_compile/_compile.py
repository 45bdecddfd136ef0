"""Compiling, by way of the onnx-compile program. Slow imports wait, since running a library needs none of them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import Error, InvalidArgument

if TYPE_CHECKING:
    import onnx

_EXTENSIONS = {"shared": ".so", "static": ".a", "ir": ".ir", "llvm": ".ll", "asm": ".s"}
_WRONG_USAGE = 2


def find_program() -> str:
    """The one that ONNX_COMPILE names, or that was installed with this package, or that is on PATH or in a checkout."""
    import shutil

    if named := os.environ.get("ONNX_COMPILE"):
        return named
    parents = list(Path(__file__).resolve().parents)
    # As `pip install --target` lays it out, and then an environment, a release archive or `cmake --install`.
    installed = [folder / "bin/onnx-compile" for folder in parents[1:2] + parents[4:5]]
    built = [folder / "build/bin/onnx-compile" for folder in parents[3:4]]
    for candidate in map(str, [*installed, "onnx-compile", *built]):
        if found := shutil.which(candidate):
            return found
    raise Error("cannot find the onnx-compile program; put it on PATH, or its path in ONNX_COMPILE")


def run_program(*arguments: str) -> str:
    """Gives what it prints."""
    import subprocess

    program = find_program()
    try:
        done = subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise Error(f"cannot run {program}: {error.strerror}") from None
    if done.returncode != 0:
        kind = InvalidArgument if done.returncode == _WRONG_USAGE else Error
        raise kind(done.stderr.strip() or f"onnx-compile ended with status {done.returncode}")
    return done.stdout


def _to_flags(name: str, value: Any) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if value is True:
        yield flag
    elif isinstance(value, Mapping) and name == "shapes":
        yield f"{flag}=" + ",".join(f"{key}:{'x'.join(map(str, shape))}" for key, shape in value.items())
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={item}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from (f"{flag}={item}" for item in value)
    elif value is not None and value is not False:
        yield f"{flag}={value}"


def to_flags(flags: Sequence[str], options: Mapping[str, Any]) -> list[str]:
    """`flags` as they are, and then the flags that `options` stand for."""
    if isinstance(flags, str):
        raise InvalidArgument("flags must be a list of strings")
    return [*map(str, flags), *(flag for name, value in options.items() for flag in _to_flags(name, value))]


def _extension(options: Mapping[str, Any]) -> str:
    if options.get("emit") == "source":
        return ".cu" if str(options.get("target")).startswith("cuda") else ".cl"
    triple = str(options.get("mtriple"))
    if options.get("emit", "shared") == "shared" and (triple.startswith("wasm32") or "windows" in triple):
        return ".dll" if "windows" in triple else ".wasm"
    return _EXTENSIONS.get(options.get("emit", "shared"), ".so")


def _save(model: "onnx.ModelProto", path: Path) -> None:
    import onnx

    try:
        path.write_bytes(model.SerializeToString())
    except Exception:  # Protobuf refuses more than 2 GB, with an error whose type depends on its implementation.
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        onnx.save(copy, path, save_as_external_data=True, location="weights", convert_attribute=True)


def compile(
    model: "onnx.ModelProto | str | os.PathLike[str]",
    output: str | os.PathLike[str] | None = None,
    *,
    flags: Sequence[str] = (),
    **options: Any,
) -> Path:
    """Compiles a file or a ModelProto, and returns the path of the output, with the header beside it.

    The output is by default named after the model, in the current folder. Each option is a flag of the command, with
    underscores for its hyphens: `target="cuda"`, `no_outline=True`, `dim={"batch": 1}`, `shapes={"x": (1, 3)}`.
    `flags` are passed on as they are. A wrong option raises InvalidArgument, and any other failure Error.
    """
    import tempfile

    flags = to_flags(flags, options)
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, str | os.PathLike):
            source = Path(model)
        elif hasattr(model, "SerializeToString"):
            source = Path(folder, "model.onnx")
            _save(model, source)
        else:
            raise InvalidArgument(f"the model must be a path or a ModelProto, not {type(model).__name__}")
        result = Path(output or source.stem + _extension(options)).absolute()
        run_program("compile", str(source.absolute()), "-o", str(result), *flags)
    return result
