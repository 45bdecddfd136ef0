"""Inputs for `compare`: from files, or from a seed."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import _interface as c
from ._errors import Error, InvalidArgument
from ._values import Port

Feeds = dict[str, Any]


class _Sizes(NamedTuple):
    """For open dimensions other than the batch, which is 1."""

    sequence: int
    image: int
    mask: int
    state: int | None = None
    """In an input whose first size is fixed, such as a recurrent state of [layers, ?, width]."""


# First those that the compiler tunes for. Then a decoder, whose mask covers the past and the new tokens; networks that
# halve their input often, or take whole frames of sound; and models that take one step at a time.
_GUESSES = (
    *(_Sizes(128, 224, 128), _Sizes(64, 224, 128), _Sizes(256, 256, 256), _Sizes(512, 640, 512)),
    *(_Sizes(256, 256, 256, state=1), _Sizes(512, 640, 512, state=1)),
    *(_Sizes(16000, 32, 16000), _Sizes(16, 64, 16), _Sizes(1, 1, 2), _Sizes(1, 1, 1)),
)
# Token ids and other indices are drawn below the first of these that the model accepts.
_INDEX_LIMITS = (1000, 30, 2)
# No guess may fill the memory.
_MOST_ELEMENTS = 2**26


def _read_array(path: Path, port: Port) -> np.ndarray:
    if path.suffix != ".pb":
        return _as_type_of(port, np.load(path))
    try:
        import onnx
    except ImportError:
        raise Error(f"{path}: reading a .pb file needs the onnx package") from None
    try:
        return onnx.numpy_helper.to_array(onnx.load_tensor(path))
    except Exception as error:  # Protobuf's own type.
        raise Error(f"{path}: this is not a tensor: {error}") from None


def _as_type_of(port: Port, array: np.ndarray) -> np.ndarray:
    """NumPy's files hold strings at a fixed width, and the types of ml_dtypes as void."""
    if array.dtype.kind in "SU":
        return array.astype(str).astype(object)
    return array.view(port.dtype) if array.dtype.kind == "V" and array.itemsize == port.dtype.itemsize else array


def read_inputs(ports: Sequence[Port], bundle: str | None, assignments: Sequence[str]) -> Feeds:
    """Takes the files that `onnx-compile run` takes for tensors."""
    by_name = {port.name: port for port in ports}

    def port_named(name: str) -> Port:
        if name not in by_name:
            raise Error(f"the model has no input {name!r}; it takes {', '.join(map(repr, by_name))}")
        return by_name[name]

    feeds = {}
    path = Path(bundle or "")
    try:
        if bundle and path.is_dir():
            files = {port.name: path / f"input_{k}.pb" for k, port in enumerate(ports)}
            feeds = {name: _read_array(file, by_name[name]) for name, file in files.items() if file.exists()}
            if not feeds:
                raise Error(f"{path}: the folder has no input_K.pb")
        elif bundle:
            with np.load(path) as arrays:
                feeds = {name: _as_type_of(port_named(name), array) for name, array in arrays.items()}
        for assignment in assignments:
            name, is_assigned, file_name = assignment.partition("=")
            if not is_assigned:
                raise InvalidArgument(f"--input takes NAME=FILE, and not {assignment!r}")
            feeds[name] = _read_array(path := Path(file_name), port_named(name))
    except Error:
        raise
    except (ValueError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise Error(f"{path}: this is not a NumPy file of the expected kind, or it holds objects") from None
    return feeds


def parse_sizes(dims: Sequence[str], shapes: Sequence[str]) -> tuple[dict[str, int], dict[str, list[int]]]:
    """The values of --dim and --shapes."""

    def pairs(texts: Sequence[str], separator: str, value: str, form: str) -> Iterator[tuple[str, str]]:
        pair = rf"('[^']*'|[^,]+){separator}({value})"
        for text in texts:
            if not re.fullmatch(rf"{pair}(,{pair})*", text):
                raise InvalidArgument(f"expected {form}, and not {text!r}")
            yield from ((name.strip("'"), found) for name, found in re.findall(rf"{pair}(?:,|$)", text))

    return (
        {name: int(size) for name, size in pairs(dims, "=", r"\d+", "NAME=SIZE")},
        {
            name: [int(size) for size in re.findall(r"\d+", shape)]
            for name, shape in pairs(shapes, ":", r"scalar|\d+(?:x\d+)*", "NAME:1x3x224x224")
        },
    )


def _guess_shape(port: Port, guess: _Sizes, sizes: dict[str, int]) -> list[int]:
    other = guess.sequence
    if guess.state and port.shape and isinstance(port.shape[0], int) and port.shape[0] > 1:
        other = guess.state
    elif "mask" in port.name:
        other = guess.mask
    elif len(port.shape) >= 4 and {port.shape[1], port.shape[-1]} & {1, 2, 3, 4} and "past" not in port.name:
        other = guess.image
    return [
        size
        if isinstance(size, int)
        else sizes.setdefault(size, 1 if "batch" in size.lower() or axis == 0 < len(port.shape) - 1 else other)
        for axis, size in enumerate(port.shape)
    ]


def _plainest(port: Port, shape: list[int], random: np.random.Generator) -> np.ndarray:
    if port.code == c.STRING:
        return np.array(random.integers(_INDEX_LIMITS[0], size=shape).astype(str), object)
    if "int" in port.onnx_name and port.bits <= 8:
        return np.array(random.integers(256, size=shape).astype(port.dtype))
    if "int" in port.onnx_name or port.onnx_name == "bool" or "mask" in port.name:
        return np.ones(shape, port.dtype)
    return np.array(random.uniform(-1, 1, shape), port.dtype)


def seed_inputs(
    ports: Sequence[Port],
    given: Feeds,
    dims: Mapping[str, int],
    shapes: Mapping[str, list[int]],
    seed: int,
    run: Callable[[Feeds], object],
) -> Feeds:
    """`given`, and the first guess at the other inputs for which `run` raises no Error."""
    missing = [port for port in ports if port.name not in given and not port.optional]
    if not missing:
        return given
    if containers := [port.name for port in missing if port.kind != c.TENSOR]:
        raise Error(f"input {containers[0]!r} is a sequence or a map, which compare cannot make or read")
    fixed = dict(shapes) | {name: list(array.shape) for name, array in given.items()}
    known = dict(dims)
    for port in ports:
        pairs = zip(port.shape, fixed.get(port.name, []), strict=False)
        known |= {name: size for name, size in pairs if isinstance(name, str)}

    tried: list[dict[Port, list[int]]] = []
    first_failure = None
    for guess in _GUESSES:
        sizes, random = dict(known), np.random.default_rng(seed)
        guessed = {port: fixed.get(port.name) or _guess_shape(port, guess, sizes) for port in missing}
        if guessed in tried or (
            tried and max(np.prod(shape, dtype=float) for shape in guessed.values()) > _MOST_ELEMENTS
        ):
            continue
        tried.append(guessed)
        feeds = given | {port.name: _plainest(port, shape, random) for port, shape in guessed.items()}
        try:
            run(feeds)
        except Error as failure:
            first_failure = first_failure or failure
        else:
            return _vary_indices(missing, feeds, random, run)
    raise Error(f"no seeded inputs suit the model; give some with --inputs, --shapes or --dim\n{first_failure}")


def _vary_indices(
    ports: Sequence[Port], feeds: Feeds, random: np.random.Generator, run: Callable[[Feeds], object]
) -> Feeds:
    """Integers with fewer than two axes are more often sizes or rates, and stay 1."""
    for port in ports:
        if port.dtype.kind not in "iu" or port.bits <= 8 or len(port.shape) < 2 or "mask" in port.name:
            continue
        for limit in _INDEX_LIMITS:
            varied = feeds | {port.name: random.integers(limit, size=feeds[port.name].shape).astype(port.dtype)}
            try:
                run(varied)
            except Error:
                continue
            feeds = varied
            break
    return feeds
