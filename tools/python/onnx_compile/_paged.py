"""Sequences of their own lengths in one session, over a KV cache in pages."""

import collections
import ctypes
import operator
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from . import _interface as c
from ._errors import InvalidArgument
from ._opening import is_library, source_of
from ._runner import Runner
from ._session import InferenceSession, NodeArg

_Result = TypeVar("_Result")


class _Session(InferenceSession):
    """Runs the sequences that the calling thread has put in `rows`."""

    def __init__(self, path: str | os.PathLike[str] | bytes, **options: Any) -> None:
        self.rows = threading.local()
        # The collector may drop a sequence in the middle of a call, so it is freed before the next.
        self.dropped: collections.deque[int] = collections.deque()
        super().__init__(path, **options)

    def _new_runner(self) -> Runner:
        runner, rows = super()._new_runner(), self.rows
        if not runner.api.has_version_4:
            raise InvalidArgument("the model has no sequences; compile it with --paged-state")
        run = runner.api.run_sequences
        runner.run_with(lambda handle, *rest: run(handle, rows.ids, len(rows.ids), *rest))
        return runner

    def _use_runner(self, action: Callable[..., _Result], *arguments: object) -> _Result:
        def after_freeing(runner: Runner) -> _Result:
            while self.dropped:
                runner.call(runner.api.free_sequence, self.dropped.popleft())
            return action(runner, *arguments)

        return super()._use_runner(after_freeing)

    def call(self, function: str, *arguments: object) -> None:
        self._use_runner(lambda runner: runner.call(getattr(runner.api, function), *arguments))

    def length(self, sequence: int) -> int:
        return self._use_runner(Runner.sequence_length, sequence)


class PagedSequence:
    """The positions that a `PagedSession` has run for one text. Closing or dropping it frees its pages."""

    def __init__(self, session: _Session, function: str, *source: int) -> None:
        created = ctypes.c_int64()
        session.call(function, *source, created)
        self._session, self._id = session, created.value
        self._drop = weakref.finalize(self, session.dropped.append, self._id)

    @property
    def length(self) -> int:
        return self._session.length(self._id_in(self._session))

    def fork(self) -> "PagedSequence":
        """Another sequence with the same positions. The two share their pages until one writes to them."""
        return PagedSequence(self._session, "fork_sequence", self._id_in(self._session))

    def rewind(self, length: int) -> None:
        """Keeps the first `length` positions."""
        if not 0 <= operator.index(length) < 2**63:
            raise InvalidArgument(f"cannot rewind to {length} positions: the sequence has {self.length}")
        self._session.call("rewind_sequence", self._id_in(self._session), operator.index(length))

    def close(self) -> None:
        if self._drop.detach():
            self._session.call("free_sequence", self._id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a PagedSequence cannot be pickled or copied; fork() makes another")

    def _id_in(self, session: _Session) -> int:
        if session is not self._session:
            raise InvalidArgument("the sequence belongs to another session")
        if not self._drop.alive:
            raise InvalidArgument("the sequence is closed")
        return self._id


class PagedSession:
    """A model that was compiled with --paged-state. Calls from several threads take turns."""

    def __init__(self, path: str | os.PathLike[str] | bytes, *, max_pages: int | None = None, **options: Any) -> None:
        """`options` are those of `InferenceSession`. An ONNX model is compiled with --paged-state and their flags."""
        if not is_library(source_of(path)) and "--paged-state" not in options.get("flags", ()):
            options["flags"] = [*options.get("flags", ()), "--paged-state"]
        self._session = _Session(path, **options)
        self.max_pages = max_pages

    def get_inputs(self) -> list[NodeArg]:
        """Without the mask and the positions, which the session supplies."""
        return self._session.get_inputs()

    def get_outputs(self) -> list[NodeArg]:
        return self._session.get_outputs()

    def new_sequence(self) -> PagedSequence:
        return PagedSequence(self._session, "create_sequence")

    def run(
        self, sequences: Sequence[PagedSequence], output_names: Sequence[str] | None, input_feed: Mapping[str, object]
    ) -> list[Any]:
        """As `InferenceSession.run`, where row k continues `sequences[k]`. If it fails, no sequence has changed."""
        if not isinstance(sequences, Sequence) or not all(isinstance(each, PagedSequence) for each in sequences):
            raise InvalidArgument("sequences must be a list of what new_sequence() and fork() give, one for each row")
        if not sequences:
            raise InvalidArgument("a run needs at least one sequence")
        ids = [sequence._id_in(self._session) for sequence in sequences]
        self._session.rows.ids = (ctypes.c_int64 * len(ids))(*ids)
        return self._session.run(output_names, input_feed)

    @property
    def page_size(self) -> int:
        """The positions in a page."""
        return int(self._usage().page_size)

    @property
    def page_bytes(self) -> int:
        """What a page takes, over all layers."""
        return int(self._usage().page_bytes)

    @property
    def capacity(self) -> int:
        """The most positions of one sequence."""
        return int(self._usage().capacity)

    @property
    def pages_in_use(self) -> int:
        return int(self._usage().pages_in_use)

    @property
    def pages_allocated(self) -> int:
        """Those in use, and the free ones that are kept for later."""
        return int(self._usage().pages_allocated)

    @property
    def max_pages(self) -> int | None:
        """A run that would have more in use raises `OutOfPages`. None sets no limit."""
        return int(self._usage().page_limit) or None

    @max_pages.setter
    def max_pages(self, pages: int | None) -> None:
        if pages is not None and not 0 < operator.index(pages) < 2**63:
            raise InvalidArgument(f"max_pages cannot be {pages}")
        self._session.call("set_page_limit", operator.index(pages or 0))

    def _usage(self) -> c.PageUsage:
        usage = c.PageUsage(ctypes.sizeof(c.PageUsage))
        self._session.call("get_page_usage", usage)
        return usage
