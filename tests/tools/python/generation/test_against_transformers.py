"""Real exports of tiny models give the tokens that transformers gives in PyTorch."""

import shutil
import wave

import numpy as np
import pytest

import samples
import stateful_models
from helpers import save
from onnx_compile import InvalidArgument
from onnx_compile.generation import Audio, Generator

TEXT_MODELS = ["llama_optimum", "llama_builder", "llama_without_past", "t5", "t5/decoder_model.onnx"]
WHISPER_END = 27


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_each_prompt_alone(name, tiny, cases):
    for case in cases(name):
        assert tiny(name).generate(case["prompt"], **case["settings"]).tokens == case["tokens"], case


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_prompts_of_all_lengths_and_searches_share_runs(name, tiny, cases):
    generator = tiny(name, max_batch=7, chunk_size=5)
    mixed = np.random.default_rng(0).permutation(cases(name))
    requests = [generator.submit(case["prompt"], **case["settings"]) for case in mixed]
    assert [request.result().tokens for request in requests] == [case["tokens"] for case in mixed]


def test_on_a_device_the_cache_is_retained(tiny, cases):
    generator = tiny("llama_optimum", flags=("--target", "opencl"))
    some = [case for case in cases("llama_optimum") if case["settings"].keys() <= {"max_new_tokens", "num_beams"}]
    requests = [generator.submit(case["prompt"], **case["settings"]) for case in some]
    assert [request.result().tokens for request in requests] == [case["tokens"] for case in some]


def test_other_spellings_of_a_decoder_agree(edited):
    """The merged one cannot be paged."""
    source = edited("llama_optimum", generation_config={"eos_token_id": None})
    prompts = [[3, 1, 4, 1, 5, 9, 2, 6], [2, 7], [1, 6, 1, 8, 0]]
    results = []
    for model in (stateful_models.Llama().build(), stateful_models.merged_llama()):
        folder = shutil.copytree(source, str(len(results)))
        save(model, f"{folder}/model.onnx")
        generator = Generator(folder, threads=1, chunk_size=3, max_new_tokens=12)
        results.append([generator.generate_many(prompts, num_beams=beams) for beams in (1, 3)])
    assert results[0] == results[1]
    assert all(len(completion.tokens) == 12 for completion in results[0][0])


def transcript(completion):
    return [token for token in completion.tokens if token != WHISPER_END]


def test_whisper_detects_the_language_and_reads_long_recordings(tiny, cases):
    generator, expected = tiny("whisper"), [case["tokens"] for case in cases("whisper")]
    recordings = [(samples.voice(case["samples"]), case["settings"]) for case in cases("whisper")]
    alone = [generator.generate(audio, **settings) for audio, settings in recordings]
    assert list(map(transcript, alone)) == expected
    requests = [generator.submit(audio, **settings) for audio, settings in recordings]
    assert [request.result() for request in requests] == alone
    letters = " abcdefghijklmnopqrstuvwxyz"
    assert alone[-1].text == "".join(letters[token] for token in expected[-1] if token < len(letters))


def test_whisper_takes_a_wav_file_or_an_audio(tiny):
    integers = np.round(samples.voice(9000) * 32768).astype("<i2")
    with wave.open("voice.wav", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(integers.tobytes())
    floats = integers / 32768
    first, *others = tiny("whisper").generate_many([floats, "voice.wav", Audio(np.stack([floats] * 2, axis=1), 16000)])
    assert first.text
    assert others == [first] * 2


@pytest.mark.parametrize(
    ("audio", "settings", "message"),
    [
        (np.zeros(100, np.int16), {}, "floats from -1 to 1"),
        (np.zeros((2, 100)), {}, r"\[samples, channels\]"),
        (np.zeros(0), {}, "floats"),
        (np.full(9, np.nan), {}, "NaN"),
        (Audio(np.zeros(9), 0), {}, "sampling rate"),
        (np.float32([0, -3000]), {}, "reaches 3000"),
        (np.zeros(9), {"decoder_start_token_id": 3}, "must be 28"),
        (np.zeros(9), {"chat": True}, "chat is not for Whisper"),
        (np.zeros(9), {"template_variables": {"a": 1}}, "template_variables is not for Whisper"),
        (np.zeros(9), {"max_length": 2}, "max_length is 2"),
        (__file__, {}, "WAV"),
        (np.zeros(9), {"language": "klingon"}, "one of en, de, fr"),
        (np.zeros(9), {"task": "sing"}, "transcribe or translate"),
        (np.zeros(9), {"forced_decoder_ids": [[1, 5]]}, "forced_decoder_ids"),
        (np.zeros(9), {"is_multilingual": False, "language": "de"}, "only transcribes English"),
    ],
)
def test_whisper_refuses(audio, settings, message, tiny):
    with pytest.raises(InvalidArgument, match=message):
        tiny("whisper").submit(audio, **settings)


def test_an_encoder_takes_its_inputs_as_a_dict(tiny):
    generator = tiny("t5")
    ids = np.array([generator.tokenizer.encode("a river").ids])
    assert generator.generate({"input_ids": ids}, max_new_tokens=6) == generator.generate("a river", max_new_tokens=6)
    with pytest.raises(InvalidArgument, match="takes input_ids, attention_mask"):
        generator.generate({"pixel_values": ids})
