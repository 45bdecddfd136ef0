"""The settings of one generation. Their names, meanings and defaults are those of Hugging Face's transformers."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import InvalidArgument


@dataclasses.dataclass(frozen=True)
class _Kind:
    description: str
    accepts: Callable[[Any], bool]


def _is_integer(value: Any, least: int = 0) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) < 2**64


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_list(value: Any, accepts: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(accepts, value))


def _is_forced(pair: Any) -> bool:
    return _is_list(pair, lambda item: item is None or _is_integer(item)) and len(pair) == 2


_FLAG = _Kind("true or false", lambda value: isinstance(value, bool))
_FLAG_OR_NEVER = _Kind('true, false or "never"', lambda value: isinstance(value, bool) or value == "never")
_WHOLE = _Kind("an integer from 0", _is_integer)
_COUNT = _Kind("an integer from 1", lambda value: _is_integer(value, 1))
_NUMBER = _Kind("a number", _is_number)
_POSITIVE = _Kind("a number above 0", lambda value: _is_number(value) and value > 0)
_NOT_NEGATIVE = _Kind("a number from 0", lambda value: _is_number(value) and value >= 0)
_SHARE = _Kind("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1)
_TEXT = _Kind("a string", lambda value: isinstance(value, str))
_TEXTS = _Kind("strings that are not empty", lambda value: _is_list(value, lambda item: _TEXT.accepts(item) and item))
_TOKENS = _Kind("a list of tokens' ids", lambda value: _is_list(value, _is_integer))
_WORDS = _Kind("lists of tokens' ids", lambda value: _is_list(value, lambda item: _TOKENS.accepts(item) and item))
_FORCED = _Kind("pairs of a position and a token's id", lambda value: _is_list(value, _is_forced))
_VARIABLES = _Kind("a dict", lambda value: isinstance(value, Mapping) and all(map(_TEXT.accepts, value)))


def _setting(kind: _Kind, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"kind": kind})


@dataclasses.dataclass(frozen=True)
class Settings:
    max_new_tokens: int | None = _setting(_COUNT)
    max_length: int | None = _setting(_COUNT)
    min_new_tokens: int | None = _setting(_WHOLE)
    min_length: int = _setting(_WHOLE, 0)
    eos_token_id: tuple[int, ...] = _setting(_TOKENS, ())
    stop_strings: tuple[str, ...] = _setting(_TEXTS, ())

    do_sample: bool = _setting(_FLAG, False)
    temperature: float = _setting(_NOT_NEGATIVE, 1.0)
    top_k: int = _setting(_WHOLE, 50)
    top_p: float = _setting(_SHARE, 1.0)
    min_p: float = _setting(_SHARE, 0.0)
    seed: int | None = _setting(_WHOLE)

    num_beams: int = _setting(_COUNT, 1)
    length_penalty: float = _setting(_NUMBER, 1.0)
    early_stopping: bool | str = _setting(_FLAG_OR_NEVER, False)
    renormalize_logits: bool = _setting(_FLAG, False)

    repetition_penalty: float = _setting(_POSITIVE, 1.0)
    no_repeat_ngram_size: int = _setting(_WHOLE, 0)
    bad_words_ids: tuple[list[int], ...] = _setting(_WORDS, ())
    suppress_tokens: tuple[int, ...] = _setting(_TOKENS, ())
    begin_suppress_tokens: tuple[int, ...] = _setting(_TOKENS, ())
    forced_bos_token_id: int | None = _setting(_WHOLE)
    forced_eos_token_id: tuple[int, ...] = _setting(_TOKENS, ())
    bos_token_id: int | None = _setting(_WHOLE)
    decoder_start_token_id: int | None = _setting(_WHOLE)

    chat: bool | None = _setting(_FLAG)
    template_variables: Mapping[str, Any] | None = _setting(_VARIABLES)
    skip_special_tokens: bool = _setting(_FLAG, True)

    language: str | None = _setting(_TEXT)
    task: str | None = _setting(_TEXT)
    is_multilingual: bool | None = _setting(_FLAG)
    forced_decoder_ids: tuple[list[int | None], ...] = _setting(_FORCED, ())
    max_initial_timestamp_index: int | None = _setting(_WHOLE)

    @property
    def samples(self) -> bool:
        return self.do_sample and self.temperature > 0 and self.top_k != 1


_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
_ONE_OR_MANY = {"eos_token_id", "forced_eos_token_id", "stop_strings"}
_OF_SAMPLING = {"temperature", "top_k", "top_p", "min_p"}
_LIMITS = {"max_length", "max_new_tokens"}

# What is not implemented, with the value at which it does nothing.
_NEUTRAL: dict[str, Any] = {
    "batch_size": 1,
    "blank_penalty": 0,
    "condition_on_prev_tokens": False,
    "constraints": [],
    "diversity_penalty": 0,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "guidance_scale": 1,
    "max_time": None,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "remove_invalid_values": False,
    "return_timestamps": False,
    "sequence_bias": [],
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
# Programs pass these to transformers by habit. Nothing is padded here, and a cache is used if there is one.
_HARMLESS_ARGUMENTS = {"pad_token_id", "use_cache"}
# In a file, these say how another engine arranges its work or what else it returns, or repeat what the tokenizer knows.
_NO_EFFECT_ON_TEXT = {
    *("transformers_version", "cache_implementation", "cache_config", "max_cache_len"),
    *("compile_config", "disable_compile", "low_memory", "prefill_chunk_size", "continuous_batching_config"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate"),
    *("return_legacy_cache", "is_assistant", "num_assistant_tokens", "num_assistant_tokens_schedule"),
    *("assistant_confidence_threshold", "assistant_early_exit", "assistant_lookbehind", "target_lookbehind"),
    *("prompt_lookup_num_tokens", "max_matching_ngram_size", "past_present_share_buffer", "chunk_size"),
    *("alignment_heads", "lang_to_id", "task_to_id", "no_timestamps_token_id", "prev_sot_token_id"),
}


def is_about_generation(name: str) -> bool:
    """For a config.json, in which older models keep their settings among the sizes of their layers."""
    return name in _FIELDS or name in _NEUTRAL


def _plain(value: Any) -> Any:
    """Arithmetic on NumPy's narrow scalars would wrap around."""
    return value.item() if isinstance(value, np.generic) else value


def _checked(name: str, value: Any, source: str) -> Any:
    field = _FIELDS[name]
    if value is None:
        return field.default
    given = [value] if name in _ONE_OR_MANY and not isinstance(value, list | tuple) else value
    kind = field.metadata["kind"]
    if not kind.accepts(given):
        raise InvalidArgument(f"{source}{name} must be {kind.description}, not {value!r}")
    return tuple(map(_plain, given)) if isinstance(given, list | tuple) else _plain(given)


def _refuse_unless_neutral(name: str, value: Any, source: str) -> None:
    if value is None or (name in _NEUTRAL and value == _NEUTRAL[name]):
        return
    if source:
        raise InvalidArgument(
            f"{source}{name}={value!r} is not implemented; to generate without it, pass {name}=None to Generator"
        )
    if name in _NEUTRAL:
        raise InvalidArgument(f"{name}={value!r} is not implemented")
    similar = difflib.get_close_matches(name, _FIELDS, 1, cutoff=0.5)
    raise InvalidArgument(f"there is no setting {name!r}" + "".join(f"; did you mean {other!r}?" for other in similar))


def _updated(settings: Settings, values: Mapping[str, Any], source: str) -> Settings:
    changes = {}
    for name, value in values.items():
        if name in _FIELDS:
            changes[name] = _checked(name, value, source)
        elif not (name in _HARMLESS_ARGUMENTS or (source and (name in _NO_EFFECT_ON_TEXT or name.startswith("_")))):
            _refuse_unless_neutral(name, value, source)
    if any(changes.get(name) for name in _LIMITS):
        changes = dict.fromkeys(_LIMITS) | changes
    return dataclasses.replace(settings, **changes)


def from_files(files: Mapping[str, Mapping[str, Any]], overridden: Mapping[str, Any]) -> Settings:
    """A later file wins. What the caller overrides is not read, so that a refusal can be got round."""
    settings = Settings()
    for path, values in files.items():
        settings = _updated(settings, {name: values[name] for name in values if name not in overridden}, f"{path}: ")
    return settings


def with_arguments(settings: Settings, arguments: Mapping[str, Any]) -> Settings:
    """Whoever passes a temperature wants samples, whereas a file may list one that it does not use."""
    if any(arguments.get(name) is not None for name in _OF_SAMPLING):
        arguments = {"do_sample": True, **arguments}
    return _updated(settings, arguments, "")
