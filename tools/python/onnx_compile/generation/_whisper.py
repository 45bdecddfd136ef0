"""Whisper: its prompt of a language and a task, and recordings that are longer than its window.

A long recording is read as transformers reads it. The model then marks each stretch of speech with a timestamp before
and after, and the next window starts at the end of the last whole stretch.
"""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from .._errors import Error, InvalidArgument
from ._audio import Audio, LogMel, mono_samples, read_wav
from ._decoder import Decoder, Search, Step
from ._encoder import Encoder
from ._rules import Rules
from ._search import search
from ._settings import Settings
from ._signature import fixed_size
from ._text import FinishReason, Text

START = "<|startoftranscript|>"
_TASKS = ("transcribe", "translate")
_FRAMES_PER_TIMESTAMP = 2
_USUAL_WINDOW_FRAMES = 3000
# English-only models have one token fewer, and no other mark in the model builder's files.
_LEAST_MULTILINGUAL_VOCABULARY = 51865


class _TimestampRules(Rules):
    """Timestamps come first, then in pairs, and never go back. They follow <|notimestamps|> in the vocabulary."""

    def __init__(self, settings: Settings, prompt_length: int, decoder: Decoder, no_timestamps: int) -> None:
        super().__init__(settings, prompt_length, decoder.context_length, decoder.vocabulary)
        self._zero = no_timestamps + 1

    def apply(self, history: np.ndarray, scores: np.ndarray) -> None:
        super().apply(history, scores)
        zero, answer = self._zero, history[self.prompt_length :]
        scores[zero - 1] = -np.inf
        if len(answer) == 0:
            scores[:zero] = -np.inf
            if (latest := self.settings.max_initial_timestamp_index) is not None:
                scores[zero + latest + 1 :] = -np.inf
        elif answer[-1] < zero:
            scores[zero : answer.max() + 1] = -np.inf
        elif len(answer) == 1 or answer[-2] >= zero:
            scores[zero:] = -np.inf
        else:  # A stretch has ended. So does the text, or another stretch begins.
            scores[: min(self.settings.eos_token_id, default=zero)] = -np.inf
            scores[zero : answer[-1]] = -np.inf
        if np.logaddexp.reduce(scores[zero:]) > scores[:zero].max():
            scores[:zero] = -np.inf


class _Transcript(Text):
    """Spells no timestamps, which are not among the tokenizer's special tokens."""

    def __init__(self, tokenizer: Tokenizer, settings: Settings, no_timestamps: int) -> None:
        super().__init__(tokenizer, settings)
        self._no_timestamps = no_timestamps

    def add(self, token: int) -> None:
        if token > self._no_timestamps:
            self.tokens.append(token)
        else:
            super().add(token)


class Whisper:
    def __init__(self, folder: Path, tokenizer: Tokenizer, encoder: Encoder, decoder: Decoder) -> None:
        self._tokenizer, self._encoder, self._decoder = tokenizer, encoder, decoder
        features = next(iter(encoder.inputs.values()))
        if len(encoder.inputs) > 1 or len(features.shape) != 3:
            raise Error(f"{folder}: Whisper's encoder takes one input, of [batch, bands, frames]")
        self._input, self._window = features.name, fixed_size(features, 2) or _USUAL_WINDOW_FRAMES
        self._log_mel = LogMel(folder, fixed_size(features, 1))

        def token(name: str) -> int:
            if (found := tokenizer.token_to_id(name)) is None:
                raise Error(f"{folder / 'tokenizer.json'}: lacks Whisper's token {name}")
            return int(found)

        self._start, self._no_timestamps = token(START), token("<|notimestamps|>")
        self._tasks = {task: token(f"<|{task}|>") for task in _TASKS}
        languages = range(self._start + 1, min(self._tasks.values()))
        self._languages = {tokenizer.id_to_token(language).strip("<|>"): language for language in languages}

    def prepare(self, prompt: object, settings: Settings) -> tuple[Search[FinishReason], Text]:
        for name in ("chat", "template_variables"):
            if getattr(settings, name):
                raise InvalidArgument(f"{name} is not for Whisper, which has no chat template")
        if settings.decoder_start_token_id not in (None, self._start):
            raise InvalidArgument(f"Whisper starts from {START}, so decoder_start_token_id must be {self._start}")
        if isinstance(prompt, str | os.PathLike):
            prompt = read_wav(prompt)
        audio = prompt if isinstance(prompt, Audio) else Audio(np.asarray(prompt), self._log_mel.sampling_rate)
        samples = mono_samples(audio, self._log_mel.sampling_rate)
        text = _Transcript(self._tokenizer, settings, self._no_timestamps)
        opening, decoder = self._opening(settings), self._decoder
        if self._log_mel.count_frames(samples) <= self._window:
            rules = Rules(settings, len(opening) + 1, decoder.context_length, decoder.vocabulary)
        else:
            rules = _TimestampRules(settings, len(opening), decoder, self._no_timestamps)
        return self._transcribe(samples, opening, rules, text), text

    def _opening(self, settings: Settings) -> list[int | None]:
        """The decoder's first tokens, with None for a language that is to be detected."""
        forced = {token for _, token in settings.forced_decoder_ids} - {None, self._no_timestamps}
        language = next((token for token in self._languages.values() if token in forced), None)
        task = next((token for token in self._tasks.values() if token in forced), self._tasks["transcribe"])
        if forced - {language, task}:
            raise InvalidArgument("forced_decoder_ids may hold only a language, a task and <|notimestamps|>")
        if settings.language is not None:
            language = self._languages.get(settings.language.lower().strip("<|>"))
            if language is None:
                raise InvalidArgument(f"language is one of {', '.join(self._languages)}, not {settings.language!r}")
        if settings.task is not None:
            if settings.task not in self._tasks:
                raise InvalidArgument(f"task is {' or '.join(_TASKS)}, not {settings.task!r}")
            task = self._tasks[settings.task]
        is_multilingual = settings.is_multilingual
        if is_multilingual is None:
            is_multilingual = self._decoder.vocabulary >= _LEAST_MULTILINGUAL_VOCABULARY
        if is_multilingual:
            return [self._start, language, task]
        if language not in (None, self._languages.get("en")) or settings.task == "translate":
            raise InvalidArgument("this model only transcribes English")
        return [self._start]

    def _transcribe(
        self, samples: np.ndarray, opening: list[int | None], rules: Rules, text: Text
    ) -> Search[FinishReason]:
        features, decoder, settings = self._log_mel(samples, self._window), self._decoder, rules.settings
        frames, position = features.shape[1], 0
        reason: FinishReason = "end"
        while position < frames and not text.stopped:
            window = features[None, :, position : position + self._window]
            window = np.pad(window, [(0, 0), (0, 0), (0, self._window - window.shape[2])])
            with contextlib.closing(decoder.new_cache(self._encoder.encode({self._input: window}))) as cache:
                if None in opening:
                    (scores,) = yield Step(cache, np.array([[self._start]]))
                    opening[1] = max(self._languages.values(), key=scores.__getitem__)
                prompt = [token for token in opening if token is not None]
                if frames == self._window:
                    return (yield from search(cache, [*prompt, self._no_timestamps], rules, text))
                draft = Text(self._tokenizer, dataclasses.replace(settings, stop_strings=()))
                ended = yield from search(cache, prompt, rules, draft)
            tokens, heard = self._whole_stretches(
                [token for token in draft.tokens if token not in settings.eos_token_id]
            )
            position += heard or self._window
            if ended == "length" and not heard:
                reason = ended
            for token in tokens:
                if not text.stopped:
                    text.add(token)
        return reason

    def _whole_stretches(self, tokens: list[int]) -> tuple[list[int], int | None]:
        """The tokens to keep, and the frames that they cover if that is not the whole window."""
        is_time = [token > self._no_timestamps for token in tokens]
        pairs = [index for index in range(len(tokens) - 1) if is_time[index] and is_time[index + 1]]
        if not pairs or is_time[-2:] == [False, True]:
            return tokens, None
        return tokens[: pairs[-1] + 2], (tokens[pairs[-1]] - self._no_timestamps - 1) * _FRAMES_PER_TIMESTAMP
