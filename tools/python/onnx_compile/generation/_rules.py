"""The settings that rule tokens in or out before one is chosen: transformers' logits processors, in their order."""

import numpy as np

from .._errors import InvalidArgument
from ._settings import Settings


class Rules:
    """For one prompt. A history is the decoder's whole sequence, with the prompt."""

    def __init__(self, settings: Settings, prompt_length: int, context_length: int, vocabulary: int) -> None:
        self.settings, self.prompt_length = settings, prompt_length
        if prompt_length >= context_length:
            raise InvalidArgument(
                f"the prompt has {prompt_length} tokens, which leave no room in a context_length of {context_length}"
            )
        wanted = prompt_length + settings.max_new_tokens if settings.max_new_tokens else settings.max_length
        self.max_length = min(wanted or context_length, context_length)
        if prompt_length >= self.max_length:
            raise InvalidArgument(
                f"the prompt has {prompt_length} tokens, and max_length is {self.max_length}; pass max_new_tokens"
            )
        least_new = settings.min_new_tokens
        self._min_length = settings.min_length if least_new is None else prompt_length + least_new

        forced_first = [] if settings.forced_bos_token_id is None else [settings.forced_bos_token_id]
        self._forced = {1: forced_first}
        if settings.forced_eos_token_id:
            self._forced[self.max_length - 1] = list(settings.forced_eos_token_id)
        self._bad_words = [word for word in settings.bad_words_ids if word[1:] or word[0] not in settings.eos_token_id]
        for tokens in (*self._forced.values(), *self._bad_words):
            if tokens and max(tokens) >= vocabulary:
                raise InvalidArgument(f"the settings name token {max(tokens)}, and the model has {vocabulary}")
        self._ends, self._never, self._not_first = (
            np.array([token for token in tokens if token < vocabulary], np.intp)
            for tokens in (settings.eos_token_id, settings.suppress_tokens, settings.begin_suppress_tokens)
        )
        self._first_free = prompt_length + int(prompt_length == 1 and bool(forced_first))

    def apply(self, history: np.ndarray, scores: np.ndarray) -> None:
        length, penalty = len(history), self.settings.repetition_penalty
        if penalty != 1:
            seen = scores[history]
            scores[history] = np.where(seen < 0, seen * penalty, seen / penalty)
        if 0 < (size := self.settings.no_repeat_ngram_size) <= length:
            ngrams = np.lib.stride_tricks.sliding_window_view(history, size)
            scores[ngrams[(ngrams[:, :-1] == history[length - size + 1 :]).all(axis=1), -1]] = -np.inf
        for *start, last in self._bad_words:
            if not start or history[-len(start) :].tolist() == start:
                scores[last] = -np.inf
        if length < self._min_length:
            scores[self._ends] = -np.inf
        if forced := self._forced.get(length):
            scores[:] = -np.inf
            scores[forced] = 0
        if len(self._never):
            scores[self._never] = -np.inf
        if length == self._first_free:
            scores[self._not_first] = -np.inf
