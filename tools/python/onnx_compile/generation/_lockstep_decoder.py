"""A decoder that cannot be paged, such as an encoder-decoder's. Its rows all have one length, so none is padded.

Requests start together, as a batch, and read as many tokens in each run as the one with the fewest has left. Others
wait until that batch is over. When a row leaves or beams are reordered, the caches are gathered by row. They may be
state that the session retains, arrays that are fed back, or missing altogether, and then each run reads the whole text
again.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from .._session import InferenceSession, NodeArg
from ._decoder import Feeds, Run, Step
from ._signature import Signature, dtype_of, fixed_size, last_logits, refuse_unknown

_POSITIONAL = ("input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch")
_ENCODER_MASK = "encoder_attention_mask"


class _Rows:
    def __init__(self, encoded: Feeds) -> None:
        self.encoded, self.length = encoded, 0
        # Where each row's past is in the batch of the last run.
        self.places = [0]

    def reorder(self, parents: Sequence[int]) -> None:
        self.places = [self.places[parent] for parent in parents]

    def close(self) -> None:
        """The next run drops the rows that it is not given."""


def _present(past: str) -> str:
    return "present" + past.removeprefix("past_key_values" if past.startswith("past_key_values") else "past")


def _is_cross_attention(past: str) -> bool:
    return ".encoder." in past or "cross" in past


def _stack_padded(rows: list[np.ndarray]) -> np.ndarray:
    """Each has a batch of 1. The encoder's mask gets zeros too, which hide the others'."""
    if len(rows) == 1:
        return rows[0]
    shape = np.max([row.shape for row in rows], axis=0)
    return np.concatenate([np.pad(row, [(0, missing) for missing in shape - row.shape]) for row in rows])


def _shapes(step: Step) -> list[tuple[int, ...]]:
    return [array.shape for array in cast(_Rows, step.cache).encoded.values()]


class LockstepDecoder:
    def __init__(
        self,
        sessions: Sequence[InferenceSession],
        signature: Signature,
        encoded_names: Sequence[str],
        *,
        context_length: int,
        chunk_size: int,
        vocabulary: int,
    ) -> None:
        """`sessions` has one for the first run of a batch, and may have another for the later ones."""
        self._first, self._later = sessions[0], sessions[-1]
        self._feeders = {
            session: [
                (value.name, signature.roles.get(value.name, value.name), dtype_of(value))
                for value in session.get_inputs()
            ]
            for session in sessions
        }
        inputs = {value.name: value for session in sessions for value in session.get_inputs()}
        outputs = {value.name: value for value in self._first.get_outputs()}
        self._encoded_names = [name for name in encoded_names if name in inputs]
        self._fed_back = [value for name, value in inputs.items() if name[:4] == "past" and _present(name) in outputs]
        roles = (signature.roles.get(name, name) for name in inputs)
        refuse_unknown(signature.path, roles, [*_POSITIONAL, *encoded_names, *(past.name for past in self._fed_back)])

        self._logits = signature.logits.name
        self._retains = bool(self._first.get_states())
        self._has_cache = self._retains or bool(self._fed_back)
        batch = signature.ids.shape[0]
        caches = [*self._first.get_states(), *self._fed_back]
        self._batch_axes = {past.name: past.shape.index(batch) for past in caches if batch in past.shape}
        self.most_rows = signature.most_rows or (None if len(self._batch_axes) == len(caches) else 1)
        self.context_length, self.vocabulary = context_length, fixed_size(outputs[self._logits], -1) or vocabulary

        # A graph that was traced with a past, as the second of a pair, may be right for only one token at a time.
        is_pair = signature.is_merged or len(sessions) > 1
        chunk_size = 1 if signature.reads_one_token else chunk_size if self._has_cache else context_length
        self._first_chunk, self._later_chunk = (context_length, 1) if is_pair else (chunk_size, chunk_size)

        self._owners: list[_Rows] = []
        self._history = np.empty((0, 0), np.int64)
        self._growing: Feeds = {}
        # Equal for all beams of a request, so that reordering those leaves them as they are.
        self._constant: Feeds = {}

    def new_cache(self, encoded: Feeds) -> _Rows:
        return _Rows({name: encoded[name] for name in self._encoded_names})

    def plan(self, steps: list[Step]) -> list[Run]:
        batch, chunk = [step for step in steps if step.cache.length], self._later_chunk
        if not batch:
            can_pad = _ENCODER_MASK in self._encoded_names
            batch, chunk = [step for step in steps if can_pad or _shapes(step) == _shapes(steps[0])], self._first_chunk
        return [Run(batch, min(chunk, *(step.tokens.shape[1] for step in batch)))]

    def run(self, run: Run) -> np.ndarray:
        requests = [cast(_Rows, step.cache) for step in run.steps]
        past = requests[0].length
        if past:
            self._rearrange(requests)
        else:
            self._start(requests)
        tokens = run.tokens()
        if not self._has_cache:
            tokens = self._history = np.concatenate([self._history, tokens], axis=1)
        logits = self._forward(tokens, past if self._has_cache else 0)
        for request in requests:
            request.length += run.count
        return logits

    def _forward(self, tokens: np.ndarray, past: int) -> np.ndarray:
        rows, total = len(tokens), past + tokens.shape[1]
        positions = np.arange(past, total)
        known = self._constant | self._growing
        known |= {
            "input_ids": tokens,
            "attention_mask": np.ones((rows, total), np.int64),
            "position_ids": positions[None].repeat(rows, axis=0),
            "cache_position": positions,
            "use_cache_branch": np.array([past > 0]),
        }
        session = self._later if past else self._first
        feeds = {name: known[role].astype(dtype, copy=False) for name, role, dtype in self._feeders[session]}
        renewed = list(self._growing) if past else [value.name for value in self._fed_back]
        logits, *presents = session.run([self._logits, *map(_present, renewed)], feeds)
        for name, present in zip(renewed, presents, strict=True):
            (self._growing if name in self._growing else self._constant)[name] = present
        return last_logits(logits)

    def _empty(self, past: NodeArg, rows: int) -> np.ndarray:
        batch_axis = self._batch_axes.get(past.name)
        shape = [rows if axis == batch_axis else fixed_size(past, axis) or 0 for axis in range(len(past.shape))]
        return np.zeros(shape, dtype_of(past))

    def _start(self, requests: list[_Rows]) -> None:
        self._first.reset_state()
        self._history = np.empty((len(requests), 0), np.int64)
        empty = {past.name: self._empty(past, len(requests)) for past in self._fed_back}
        self._growing = {name: empty[name] for name in empty if not _is_cross_attention(name)}
        self._constant = {name: empty[name] for name in empty if _is_cross_attention(name)}
        for name in self._encoded_names:
            self._constant[name] = _stack_padded([request.encoded[name] for request in requests])
        self._number(requests)

    def _rearrange(self, requests: list[_Rows]) -> None:
        places = [place for request in requests for place in request.places]
        if places == list(range(len(self._owners))):
            return

        def gathered(arrays: Feeds) -> Feeds:
            return {name: array.take(places, self._batch_axes.get(name, 0)) for name, array in arrays.items()}

        self._history, self._growing = self._history[places], gathered(self._growing)
        if [self._owners[place] for place in places] != self._owners:
            self._constant = gathered(self._constant)
        if self._retains:
            state = gathered(self._first.get_state())
            self._first.reset_state()
            self._first.set_state(state)
        self._number(requests)

    def _number(self, requests: list[_Rows]) -> None:
        self._owners = []
        for request in requests:
            request.places = [len(self._owners) + beam for beam in range(len(request.places))]
            self._owners += [request] * len(request.places)
