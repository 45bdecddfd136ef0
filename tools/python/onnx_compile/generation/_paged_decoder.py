"""A decoder on paged state: requests join and leave at any step, and beams share the pages of their common start."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from .._paged import PagedSequence, PagedSession
from ._decoder import Feeds, Run, Step
from ._signature import Signature, dtype_of, fixed_size, last_logits, refuse_unknown


class _PagedCache:
    def __init__(self, first: PagedSequence) -> None:
        self.rows, self.length = [first], 0

    def reorder(self, parents: Sequence[int]) -> None:
        # A row's first child takes it over, so that its last page is not copied.
        childless = dict(enumerate(self.rows))
        self.rows = [childless.pop(parent) if parent in childless else self.rows[parent].fork() for parent in parents]
        for row in childless.values():
            row.close()

    def close(self) -> None:
        for row in self.rows:
            row.close()


class PagedDecoder:
    def __init__(self, session: PagedSession, signature: Signature, chunk_size: int, vocabulary: int) -> None:
        inputs = {value.name: value for value in session.get_inputs()}
        refuse_unknown(signature.path, inputs, [signature.ids.name])
        (logits,) = (value for value in session.get_outputs() if value.name == signature.logits.name)
        self._session = session
        self.context_length, self.vocabulary = session.capacity, fixed_size(logits, -1) or vocabulary
        self.most_rows: int | None = None
        self._ids, self._dtype, self._outputs = signature.ids.name, dtype_of(inputs[signature.ids.name]), [logits.name]
        self._chunk_size = 1 if signature.reads_one_token else chunk_size

    def new_cache(self, encoded: Feeds) -> _PagedCache:
        return _PagedCache(self._session.new_sequence())

    def plan(self, steps: list[Step]) -> list[Run]:
        """All that decode do so together, and wait for at most one chunk's worth of prompts between two tokens.

        A prompt is cut at the same places whatever else is running.
        """
        decoding = [step for step in steps if step.tokens.shape[1] == 1]
        runs, room = [Run(decoding, 1)] if decoding else [], self._chunk_size
        for step in steps:
            if step.tokens.shape[1] > 1:
                count = min(step.tokens.shape[1], self._chunk_size)
                if (room := room - count) < 0:
                    break
                runs.append(Run([step], count))
        return runs

    def run(self, run: Run) -> np.ndarray:
        caches = [cast(_PagedCache, step.cache) for step in run.steps]
        rows = [row for cache in caches for row in cache.rows]
        (logits,) = self._session.run(rows, self._outputs, {self._ids: run.tokens().astype(self._dtype, copy=False)})
        for cache in caches:
            cache.length += run.count
        return last_logits(logits)
