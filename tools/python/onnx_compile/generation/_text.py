"""Turns tokens into text as they come, and ends it at a stop string."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tokenizers import Tokenizer

from ._settings import Settings

FinishReason = Literal["end", "stop", "length", "cancelled"]
# What a decoder gives for the first bytes of a character whose others are in the next token.
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Completion:
    """What was generated for one prompt. It prints as its text."""

    text: str
    tokens: list[int]
    """With the token that ended it, if one did."""
    finish_reason: FinishReason

    def __str__(self) -> str:
        return self.text


class Text:
    """The pieces hold only what is certain: whole characters, which cannot be the start of a stop string.

    How a token is spelled depends on the one before it, as with SentencePiece's spaces. So the new tokens are decoded
    together with those that gave the last piece, and what those give alone is cut off.
    """

    def __init__(self, tokenizer: Tokenizer, settings: Settings, continues: Sequence[int] = ()) -> None:
        self.pieces: list[str] = []
        self.tokens: list[int] = []
        self.stopped = False
        self._tokenizer, self._settings = tokenizer, settings
        # Decoding drops special tokens, so a stop string that is one would never be seen.
        self._stop_tokens = {tokenizer.token_to_id(stop) for stop in settings.stop_strings}
        self._known, self._known_length = list(continues), len(self._decode(continues))
        self._undecoded: list[int] = []
        self._held = ""

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, self._settings.skip_special_tokens))

    def _text_of(self, tokens: list[int]) -> str:
        return self._decode(self._known + tokens)[self._known_length :]

    def would_stop(self, tokens: list[int]) -> bool:
        """Whether a text of these tokens, which is not this one's yet, has a stop string."""
        stops = self._settings.stop_strings
        return bool(stops) and (tokens[-1] in self._stop_tokens or any(map(self._text_of(tokens).__contains__, stops)))

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if token in self._settings.eos_token_id:
            return
        self._undecoded.append(token)
        text = self._text_of(self._undecoded)
        if (text and not text.endswith(_INCOMPLETE)) or self.would_stop(self._undecoded):
            self._known, self._known_length = self._undecoded, len(self._decode(self._undecoded))
            self._undecoded = []
            self._release(text)
        self.stopped |= token in self._stop_tokens

    def _release(self, text: str) -> None:
        text, stops = self._held + text, self._settings.stop_strings
        if starts := [start for start in map(text.find, stops) if start >= 0]:
            text, certain, self.stopped = text[: min(starts)], min(starts), True
        else:
            begun = [size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size])]
            certain = len(text) - max(begun, default=0)
        self._held = text[certain:]
        if certain:
            self.pieces.append(text[:certain])

    def finish(self, reason: FinishReason) -> Completion:
        if self._undecoded and not self.stopped:
            self._release(self._text_of(self._undecoded))
        if self._held:
            self.pieces.append(self._held)
        return Completion("".join(self.pieces), self.tokens, "stop" if self.stopped else reason)
