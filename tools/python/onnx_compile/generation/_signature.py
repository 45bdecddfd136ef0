"""Works out what an export wants to be fed, from the names, types and shapes of its inputs."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from .._compile import run_program
from .._errors import Error
from .._session import NodeArg

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def dtype_of(value: NodeArg) -> np.dtype:
    name = value.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype(_NUMPY_NAMES.get(name, name))


def fixed_size(value: NodeArg, axis: int) -> int | None:
    return size if isinstance(size := value.shape[axis], int) else None


def refuse_unknown(path: Path, names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise Error(f"{path}: cannot work out what to feed to the input {unknown[0]!r}")


class Signature:
    """A decoder's inputs and outputs as its file declares them, which decide how it is compiled."""

    def __init__(self, path: Path, roles: Mapping[str, str]) -> None:
        model = json.loads(run_program("inspect", str(path.absolute()), "--json"))
        inputs, outputs = (
            {
                roles.get(value["name"], value["name"]): NodeArg(value["name"], value["type"], value["shape"] or [])
                for value in model.get(side, [])
            }
            for side in ("inputs", "outputs")
        )
        if "input_ids" not in inputs or "logits" not in outputs or len(inputs["input_ids"].shape) != 2:
            raise Error(f"{path}: a decoder takes input_ids of [batch, length] and gives logits, and this one does not")
        self.path, self.roles = path, roles
        self.ids, self.logits = inputs["input_ids"], outputs["logits"]
        self.caches = [value for value in inputs.values() if value.name.startswith("past")]
        self.is_merged = "use_cache_branch" in inputs
        if (rows := fixed_size(self.ids, 0)) not in (None, 1) or fixed_size(self.ids, 1) not in (None, 1):
            raise Error(f"{path}: input_ids has the fixed shape {self.ids.shape}; export it with dynamic axes")
        self.most_rows = rows
        self.reads_one_token = fixed_size(self.ids, 1) == 1

    def logits_flags(self) -> list[str]:
        has_every_position = len(self.logits.shape) == 3 and fixed_size(self.logits, 1) is None
        return ["--last-position", self.logits.name] if has_every_position else []


def last_logits(logits: np.ndarray) -> np.ndarray:
    return (logits[:, -1] if logits.ndim == 3 else logits).astype(np.float32, copy=False)
