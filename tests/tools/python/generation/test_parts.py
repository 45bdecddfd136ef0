"""Sampling, detokenizing, chat templates and audio, without a model."""

import json
import wave
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from onnx_compile import Error, InvalidArgument
from onnx_compile.generation._audio import Audio, mono_samples, read_wav
from onnx_compile.generation._chat import ChatTemplate
from onnx_compile.generation._sampling import sample
from onnx_compile.generation._settings import Settings
from onnx_compile.generation._text import Text

CHANCES = np.array([0.04, 0.4, 0.01, 0.2, 0.1, 0.25])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"top_k": 0}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 3}, [0, 0.4, 0, 0.2, 0, 0.25]),
        ({"top_k": 0, "top_p": 0.9}, [0, 0.4, 0, 0.2, 0.1, 0.25]),
        # Of the best three, two make up 76%; of all, 65%.
        ({"top_k": 3, "top_p": 0.7}, [0, 0.4, 0, 0, 0, 0.25]),
        # The temperature comes first: the two best squares make up 81%.
        ({"temperature": 0.5, "top_p": 0.8}, [0, 0.16, 0, 0, 0, 0.0625]),
        ({"top_k": 5, "min_p": 0.3}, [0, 0.4, 0, 0.2, 0, 0.25]),
        ({"top_k": 4, "temperature": 2}, np.sqrt([0, 0.4, 0, 0.2, 0.1, 0.25])),
        ({"min_p": 0.2}, [0, 0.4, 0, 0.2, 0.1, 0.25]),
    ],
)
def test_samples_follow_the_distribution(settings, weights):
    random, scores, count = Random(0), np.log(CHANCES, dtype=np.float32) + 90, 3000
    settings = Settings(**settings)
    seen = np.bincount([sample(scores, settings, random) for _ in range(count)], minlength=len(CHANCES))
    chances = np.array(weights) / np.sum(weights)
    assert (abs(seen - count * chances) <= 4 * np.sqrt(count * chances * (1 - chances))).all()


@pytest.mark.parametrize("top_p", [0.3, 0.9, 0.999, 1])
@pytest.mark.parametrize("draw", [0, 0.5, 0.95, 0.999])
def test_a_long_tail_gives_what_sorting_it_all_gives(top_p, draw):
    weights = np.random.default_rng(0).permutation(np.arange(1.0, 20001) ** -1.3)
    order = np.argsort(-weights)
    nucleus = order[np.cumsum(weights[order]) - weights[order] < top_p * weights.sum()]
    expected = nucleus[np.argmax(np.cumsum(weights[nucleus]) >= draw * weights[nucleus].sum())]
    random = mock.Mock(random=lambda: draw)
    assert sample(np.log(weights), Settings(top_k=0, top_p=top_p), random) == expected


@pytest.mark.parametrize("top_k", [0, 3])
def test_equal_scores_take_turns_and_a_nan_is_refused(top_k):
    settings, random = Settings(top_k=top_k), Random(0)
    assert {sample(np.float32([2, -np.inf, 2, -np.inf]), settings, random) for _ in range(50)} == {0, 2}
    with pytest.raises(Error, match="nan as the score of token 1"):
        sample(np.float32([5, np.nan, 1, 2]), settings, random)


def byte_level():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    return tokenizer


def byte_fallback():
    tokenizer = Tokenizer(models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True))
    tokenizer.decoder = decoders.ByteFallback()
    tokenizer.add_special_tokens(["<|end|>"])
    return tokenizer


@pytest.mark.parametrize("make", [byte_level, byte_fallback])
@pytest.mark.parametrize(
    ("said", "settings", "pieces", "reason"),
    [
        ("é<|end|>日🙂", {}, ["é", "日", "🙂"], "length"),
        ("a<|end|>b", {"skip_special_tokens": False}, ["a", "<|end|>", "b"], "length"),
        ("a<|end|>b", {"stop_strings": ("<|end|>",)}, ["a"], "stop"),
        ("xaaab!", {"stop_strings": ("aab",)}, ["x", "a"], "stop"),
        ("a日c日本!", {"stop_strings": ("日本", "!")}, ["a", "日c"], "stop"),
        ("xab", {"stop_strings": ("abc",)}, ["x", "ab"], "length"),
    ],
)
def test_pieces_hold_whole_characters_and_no_part_of_a_stop_string(make, said, settings, pieces, reason):
    tokenizer = make()
    text = Text(tokenizer, Settings(**settings))
    for token in tokenizer.encode(said).ids:
        if not text.stopped:
            text.add(token)
    assert text.finish("length").finish_reason == reason
    assert text.pieces == pieces


def test_a_character_that_is_cut_off_is_marked():
    tokenizer = byte_level()
    text = Text(tokenizer, Settings())
    for token in tokenizer.encode("a日").ids[:-1]:
        text.add(token)
    assert text.finish("length").text == "a\N{REPLACEMENT CHARACTER}"


def rendered(template, **variables):
    config = {"chat_template": template, "bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": None}
    Path("tokenizer_config.json").write_text(json.dumps(config))
    return ChatTemplate(Path()).render([{"role": "user", "content": "{{ 1 + 1 }} <é>"}] * 2, variables)


def test_templates_have_what_transformers_gives_them():
    template = """{{ bos_token }}
    {% for message in messages %}
        {% generation %}{{ message | tojson }}{% endgeneration %}
        {% break %}
    {% endfor %}
{{ eos_token }}{{ strftime_now('%%') }}{{ thinking }}{{ add_generation_prompt }}"""
    assert rendered(template, thinking=7) == '<s>\n{"role": "user", "content": "{{ 1 + 1 }} <é>"}</s>%7True'
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "{{ tools[0] }}"}]
    assert (rendered(named), rendered(named, tools=["saw"])) == ("plain", "saw")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ strftime_now.__globals__.keys() }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'tokenizer_config.json' %}", "no loader"),
        ("{% for %}", "template fails"),
    ],
)
def test_a_template_stays_in_its_sandbox(template, message):
    with pytest.raises(InvalidArgument, match=f"tokenizer_config.json: .*{message}"):
        rendered(template)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav_files_of_any_width(width):
    values = [-(2 ** (8 * width - 1)), -3 * 256 ** (width - 1), 0, 2 ** (8 * width - 2) + 1]
    data = b"".join((value + 128 * (width == 1)).to_bytes(width, "little", signed=width > 1) for value in values)
    with wave.open("stereo.wav", "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(data)
    audio = read_wav("stereo.wav")
    assert audio.sampling_rate == 8000
    np.testing.assert_allclose(audio.samples, np.reshape(values, (2, 2)) / 2 ** (8 * width - 1), rtol=1e-7)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_resampling_keeps_a_tone_and_drops_what_would_alias(rate):
    def tone(frequency, rate):
        time = np.arange(rate // 2) / rate
        return np.sin(2 * np.pi * frequency * time) * np.sin(2 * np.pi * time) ** 2

    recorded = tone(440, rate) + (tone(10000, rate) if rate > 20000 else 0)
    np.testing.assert_allclose(mono_samples(Audio(recorded, rate), 16000), tone(440, 16000), atol=1e-5)
