"""Continuous batching. There is no thread of its own: whoever waits for text runs the model, for all requests."""

import collections
import threading
from collections.abc import Callable, Iterator

import numpy as np

from .._errors import Error
from ._decoder import Decoder, Run, Search, Step
from ._text import Completion, FinishReason, Text


class Request:
    """A prompt that is being answered. Iterating gives its text in pieces, from the start."""

    def __init__(self, scheduler: "Scheduler", search: Search[FinishReason], text: Text, rows: int) -> None:
        self._scheduler, self._search, self._text, self._rows = scheduler, search, text, rows
        self._outcome: Completion | Exception | None = None

    @property
    def done(self) -> bool:
        return self._outcome is not None

    @property
    def text(self) -> str:
        """So far. Unlike iterating, this never waits."""
        return "".join(self._text.pieces)

    def __iter__(self) -> Iterator[str]:
        pieces, given = self._text.pieces, 0

        def has_news() -> bool:
            return self.done or given < len(pieces)

        while True:
            self._scheduler.work_until(has_news)
            if given == len(pieces):
                self.result()
                return
            yield pieces[given]
            given += 1

    def result(self) -> Completion:
        """Waits for the end. Raises what made the request fail."""
        self._scheduler.work_until(lambda: self.done)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    def cancel(self) -> None:
        """Ends the request before the model next runs. The text so far stays."""
        if not self.done:
            self._scheduler.cancel(self)

    def _resume(self, logits: np.ndarray | None) -> Step | None:
        """The search's next step, or None if it is over."""
        try:
            return next(self._search) if logits is None else self._search.send(logits)
        except StopIteration as end:
            self._end(end.value)
        except Exception as error:
            self._end(error)
        return None

    def _end(self, reason: FinishReason | Exception) -> None:
        if not self.done:
            self._search.close()
            self._outcome = reason if isinstance(reason, Exception) else self._text.finish(reason)


class Scheduler:
    def __init__(self, decoder: Decoder, most_rows: int) -> None:
        self._decoder, self._most_rows = decoder, most_rows
        # Any thread, and a finalizer, may append to these without a lock.
        self._waiting: collections.deque[Request] = collections.deque()
        self._cancelled: collections.deque[Request] = collections.deque()
        # These belong to the thread that is working.
        self._running: dict[Request, Step | None] = {}
        self._is_working = False
        self._turns_taken = 0
        self._turn = threading.Condition()

    def add(self, request: Request) -> None:
        self._waiting.append(request)

    def cancel(self, request: Request) -> None:
        self._cancelled.append(request)

    def step(self) -> bool:
        """Works once, or waits while another thread does. Returns whether any request is left."""
        before = self._turns_taken
        self.work_until(lambda: self._turns_taken > before)
        return bool(self._waiting) or not all(request.done for request in list(self._running))

    def work_until(self, is_ready: Callable[[], bool]) -> None:
        while True:
            with self._turn:
                self._turn.wait_for(lambda: is_ready() or not self._is_working)
                if is_ready():
                    return
                self._is_working = True
            try:
                self._work()
            except BaseException:
                # After a KeyboardInterrupt, say, a cache may or may not hold the tokens of its step.
                for request in self._running:
                    request._end(Error("generation was interrupted"))
                raise
            finally:
                with self._turn:
                    self._is_working = False
                    self._turns_taken += 1
                    self._turn.notify_all()

    def _work(self) -> None:
        while self._cancelled:
            self._cancelled.popleft()._end("cancelled")
        self._running = {request: step for request, step in self._running.items() if not request.done}
        self._admit()
        if owners := {step: request for request, step in self._running.items() if step}:
            for run in self._decoder.plan(list(owners)):
                self._run(run, [owners[step] for step in run.steps])

    def _admit(self) -> None:
        """In the order of arrival. A search with more beams than there are rows goes alone."""
        rows = sum(request._rows for request in self._running)
        while self._waiting and (not rows or rows + self._waiting[0]._rows <= self._most_rows):
            if not (request := self._waiting[0]).done:
                self._running[request] = None
                self._running[request] = request._resume(None)
                rows += request._rows
            self._waiting.popleft()

    def _run(self, run: Run, requests: list[Request]) -> None:
        try:
            logits = self._decoder.run(run)
        except (Error, MemoryError) as error:
            for request in requests:
                request._end(error)
            return
        for request, step in zip(requests, run.steps, strict=True):
            own, logits = logits[: len(step.tokens)], logits[len(step.tokens) :]
            step.tokens = step.tokens[:, run.count :]
            if not step.tokens.size:
                self._running[request] = request._resume(own)
