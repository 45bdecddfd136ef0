"""What a search and the scheduler need of a compiled decoder."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

Feeds = dict[str, np.ndarray]


class Cache(Protocol):
    """What the decoder remembers of one prompt: a row for each beam, all of one length. It starts as one empty row."""

    @property
    def length(self) -> int: ...

    def reorder(self, parents: Sequence[int]) -> None:
        """Row k becomes what row parents[k] was."""

    def close(self) -> None: ...


@dataclass(eq=False)
class Step:
    """A search asks for the logits that follow these tokens."""

    cache: Cache
    tokens: np.ndarray
    """[rows, count]. The scheduler takes off those that have been read."""


@dataclass(frozen=True)
class Run:
    """One run of the model, on the first `count` tokens of these steps."""

    steps: list[Step]
    count: int

    def tokens(self) -> np.ndarray:
        parts = [step.tokens[:, : self.count] for step in self.steps]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Decoder(Protocol):
    context_length: int
    vocabulary: int
    most_rows: int | None
    """If the export limits the rows of one run."""

    def new_cache(self, encoded: Feeds) -> Cache:
        """`encoded` is what an encoder gave for the prompt, under the names of the decoder's inputs."""

    def plan(self, steps: list[Step]) -> list[Run]:
        """The next runs, given the steps of all searches under way, the oldest first. None is in two runs."""

    def run(self, run: Run) -> np.ndarray:
        """The last position's logits of each row, in float32."""


_Result = TypeVar("_Result")
# A coroutine, which is sent the logits [rows, vocabulary] of each step that it yields, and may change them.
Search = Generator[Step, np.ndarray, _Result]
