"""From a prompt of text, messages or tokens to the search that answers it."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence

import numpy as np
from tokenizers import Tokenizer

from .._errors import InvalidArgument
from ._chat import ChatTemplate
from ._decoder import Decoder, Feeds, Search
from ._encoder import Encoder
from ._export import Export
from ._rules import Rules
from ._search import search
from ._settings import Settings
from ._text import FinishReason, Text

_ONLY_FOR_WHISPER = ("language", "task", "forced_decoder_ids")


class TextModel:
    """A decoder that continues its prompt, or an encoder-decoder that starts from one token."""

    def __init__(self, export: Export, tokenizer: Tokenizer, encoder: Encoder | None, decoder: Decoder) -> None:
        self._tokenizer, self._encoder, self._decoder = tokenizer, encoder, decoder
        self._template = ChatTemplate(export.folder)
        self._encoder_positions = export.config.get("max_position_embeddings")

    def prepare(self, prompt: object, settings: Settings) -> tuple[Search[FinishReason], Text]:
        for name in _ONLY_FOR_WHISPER:
            if getattr(settings, name):
                raise InvalidArgument(f"{name} is implemented only for Whisper; pass {name}=None")
        if settings.chat is False and _is_chat(prompt):
            raise InvalidArgument("chat is False, and messages need the chat template; pass a string, or chat=True")
        if settings.chat or (settings.chat is None and self._template):
            prompt = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if settings.template_variables and not _is_chat(prompt):
            raise InvalidArgument("template_variables is given, and this prompt goes through no chat template")

        feeds: Feeds = {}
        if self._encoder:
            feeds = self._encoder_feeds(prompt, settings, self._encoder)
            start = (
                settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
            )
            if start is None:
                raise InvalidArgument("no file gives the decoder's first token; pass decoder_start_token_id")
            tokens = self._checked([start])
        else:
            tokens = self._tokenize(prompt, settings)
        rules = Rules(settings, len(tokens), self._decoder.context_length, self._decoder.vocabulary)
        text = Text(self._tokenizer, settings, () if self._encoder or _is_chat(prompt) else tokens)
        return self._answer(feeds, tokens, rules, text), text

    def _answer(self, feeds: Feeds, tokens: list[int], rules: Rules, text: Text) -> Search[FinishReason]:
        encoded = self._encoder.encode(feeds) if self._encoder else {}
        with contextlib.closing(self._decoder.new_cache(encoded)) as cache:
            return (yield from search(cache, tokens, rules, text))

    def _encoder_feeds(self, prompt: object, settings: Settings, encoder: Encoder) -> Feeds:
        if isinstance(prompt, Mapping):
            feeds = {name: np.asarray(value) for name, value in prompt.items()}
        else:
            ids = np.array([self._tokenize(prompt, settings)])
            if isinstance(self._encoder_positions, int) and ids.size > self._encoder_positions:
                raise InvalidArgument(
                    f"the prompt has {ids.size} tokens, and the model reads {self._encoder_positions}"
                )
            feeds = {"input_ids": ids}
        if "input_ids" in feeds and "attention_mask" in encoder.inputs:
            feeds.setdefault("attention_mask", np.ones_like(feeds["input_ids"]))
        encoder.check(feeds)
        return feeds

    def _tokenize(self, prompt: object, settings: Settings) -> list[int]:
        if isinstance(prompt, np.ndarray):
            prompt = prompt.tolist()
        if isinstance(prompt, str):
            tokens = self._encode(prompt, add_special_tokens=True)
        elif isinstance(prompt, Sequence) and _is_chat(prompt):
            # The template spells the special tokens itself.
            tokens = self._encode(self._template.render(prompt, settings.template_variables or {}), False)
        elif isinstance(prompt, list | tuple) and all(isinstance(token, numbers.Integral) for token in prompt):
            tokens = [int(token) for token in prompt]
        else:
            raise InvalidArgument(
                "a prompt is a string, or a list of messages or of ids; for several, use generate_many"
            )
        if not tokens and settings.bos_token_id is None:
            raise InvalidArgument("the prompt is empty, and the model has no bos_token_id to start from")
        return self._checked(tokens or [settings.bos_token_id or 0])

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeError as error:
            raise InvalidArgument(f"the prompt is not Unicode: {error}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def _checked(self, tokens: list[int]) -> list[int]:
        """One bad token would otherwise fail every request in its run."""
        if wrong := [token for token in tokens if not 0 <= token < self._decoder.vocabulary]:
            raise InvalidArgument(f"there is no token {wrong[0]}: the model has {self._decoder.vocabulary}")
        return tokens


def _is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and all(isinstance(item, Mapping) for item in prompt)
