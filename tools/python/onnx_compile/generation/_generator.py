import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from .._compile import to_flags
from .._errors import Error, InvalidArgument
from . import _loading, _settings, _whisper
from ._audio import Audio
from ._chat import Messages
from ._export import Export
from ._prompts import TextModel
from ._scheduler import Request, Scheduler
from ._text import Completion

Prompt = str | Messages | Sequence[int] | np.ndarray | Audio | os.PathLike[str] | Mapping[str, np.ndarray]


def _read_tokenizer(export: Export) -> Tokenizer:
    path = export.folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # The library raises nothing narrower.
        raise Error(f"{path}: {error}") from None
    # A file keeps these from whatever the tokenizer last did before it was saved.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class Generator:
    """Generates text with an exported model. Several threads may use it at once, and their prompts share its runs.

    A prompt is a string, a list of messages or a list of tokens' ids. Whisper takes the path of a WAV file, an Audio,
    or an array of samples at its own rate. Any other encoder takes a dict of its inputs.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        threads: int | None = None,
        max_batch: int = 16,
        chunk_size: int = 256,
        context_length: int | None = None,
        flags: Sequence[str] = (),
        compile_options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """Compiles the export in the folder `path`, unless the cache has it. `settings` override those of its files.

        Up to `max_batch` sequences decode together, and a prompt is read `chunk_size` tokens at a time.
        `threads`, `flags` and `compile_options` are as for InferenceSession.
        """
        sizes = {"max_batch": max_batch, "chunk_size": chunk_size, "context_length": context_length}
        for name, size in sizes.items():
            if not (isinstance(size, int) and size > 0) and (name, size) != ("context_length", None):
                raise InvalidArgument(f"{name} must be an integer from 1, not {size!r}")
        export = Export(path)
        self._defaults = _settings.with_arguments(_settings.from_files(export.settings_files(), settings), settings)
        self.tokenizer = _read_tokenizer(export)
        options = _loading.Options(to_flags(flags, compile_options or {}), threads, context_length, chunk_size)
        encoder, self._decoder = _loading.load(export, options, self.tokenizer.get_vocab_size())
        self._scheduler = Scheduler(self._decoder, self._decoder.most_rows or max_batch)
        self._model: TextModel | _whisper.Whisper
        if encoder and self.tokenizer.token_to_id(_whisper.START) is not None:
            self._model = _whisper.Whisper(export.folder, self.tokenizer, encoder, self._decoder)
        else:
            self._model = TextModel(export, self.tokenizer, encoder, self._decoder)

    @property
    def context_length(self) -> int:
        """The most tokens in a decoder's prompt and its answer together."""
        return self._decoder.context_length

    def generate(self, prompt: Prompt, **settings: Any) -> Completion:
        return self.generate_many([prompt], **settings)[0]

    def generate_many(self, prompts: Iterable[Prompt], **settings: Any) -> list[Completion]:
        """In the order of the prompts. One starts whenever another ends."""
        if isinstance(prompts, str):
            raise InvalidArgument("generate_many takes a list of prompts; for one, use generate")
        requests = [self._prepare(prompt, settings) for prompt in prompts]
        try:
            for request in requests:
                self._scheduler.add(request)
            return [request.result() for request in requests]
        finally:
            for request in requests:
                request.cancel()

    def stream(self, prompt: Prompt, **settings: Any) -> Iterator[str]:
        """The text in pieces. Dropping the iterator ends the work."""
        request = self._prepare(prompt, settings)

        def pieces() -> Iterator[str]:
            try:
                self._scheduler.add(request)
                yield from request
            finally:
                request.cancel()

        return pieces()

    def submit(self, prompt: Prompt, **settings: Any) -> Request:
        """Queues a prompt, and returns at once. It advances whenever anyone waits for this generator."""
        request = self._prepare(prompt, settings)
        self._scheduler.add(request)
        return request

    def step(self) -> bool:
        """Advances the submitted requests by a token or a chunk of a prompt, and returns whether any is left."""
        return self._scheduler.step()

    def _prepare(self, prompt: Prompt, arguments: Mapping[str, Any]) -> Request:
        settings = _settings.with_arguments(self._defaults, arguments)
        if settings.num_beams > 1 and settings.samples:
            raise InvalidArgument("beam search with sampling is not implemented; pass do_sample=False or num_beams=1")
        if settings.num_beams > (self._decoder.most_rows or settings.num_beams):
            raise InvalidArgument("the export takes one sequence at a time, so num_beams must be 1")
        return Request(self._scheduler, *self._model.prepare(prompt, settings), settings.num_beams)
