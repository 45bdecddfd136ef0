"""What the files of an export say is honoured or refused."""

import pytest

from onnx_compile import Error
from onnx_compile.generation import Generator

PROMPT = "why is the sky blue"
PLACES = {
    "generation_config.json": lambda values: ("llama_optimum", {"generation_config": values}),
    "config.json": lambda values: ("llama_optimum", {"generation_config": None, "config": values}),
    "genai_config.json": lambda values: ("llama_builder", {"genai_config": {"search": values}}),
}


@pytest.mark.parametrize("file", PLACES)
def test_settings_in_a_file_are_honoured(file, edited, cases):
    case = next(case for case in cases("llama_optimum") if case["settings"].get("num_beams") == 4)
    name, changes = PLACES[file](case["settings"])
    generator = Generator(edited(name, **changes), threads=1)
    assert generator.generate(case["prompt"]).tokens == case["tokens"]
    assert len(generator.generate([7], max_length=3).tokens) == 2


@pytest.mark.parametrize("file", PLACES)
@pytest.mark.parametrize("values", [{"diversity_penalty": 0.5}, {"num_return_sequences": 2}, {"top_k": "50"}], ids=str)
def test_what_is_not_implemented_is_refused(file, values, edited):
    name, changes = PLACES[file](values)
    with pytest.raises(Error, match=f"/{file}: {next(iter(values))}"):
        Generator(edited(name, **changes))


def test_an_unknown_setting_is_refused_until_it_is_waived(edited, tiny):
    folder = edited("llama_optimum", generation_config={"presence_penalty": 1.5, "temperature": 9, "typical_p": 1.0})
    with pytest.raises(Error, match="pass presence_penalty=None"):
        Generator(folder)
    # A file's temperature does not turn sampling on.
    assert Generator(folder, presence_penalty=None).generate(PROMPT) == tiny("llama_optimum").generate(PROMPT)


def test_the_model_builders_seed_is_used(edited, tiny):
    folder = edited("llama_builder", genai_config={"search": {"do_sample": True, "random_seed": 5, "top_p": 0}})
    assert Generator(folder).generate(PROMPT) == tiny("llama_builder").generate(PROMPT, do_sample=True, seed=5)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("t5", {"tokenizer": None}, "no tokenizer.json"),
        ("t5", {"tokenizer": "{}"}, "tokenizer.json: "),
        ("t5", {"generation_config": "{"}, "generation_config.json: this is not JSON"),
        ("llama_optimum", {"config": None, "generation_config": None}, "how text ends"),
        ("t5", {"config": "[]"}, "config.json: expected a JSON object"),
        ("llama_optimum", {"config": {"is_encoder_decoder": True}}, "encoder_model"),
        ("llama_builder", {"genai_config": {"model": {"decoder": {"filename": "../model.onnx"}}}}, "in this folder"),
        ("llama_builder", {"genai_config": {"model": {"decoder": {"filename": "other.onnx"}}}}, "other.onnx"),
        ("llama_builder", {"genai_config": {"model": {"vision": {"filename": "v.onnx"}}}}, "model.vision"),
        ("llama_builder", {"genai_config": {"search": []}}, "search must be an object"),
    ],
)
def test_a_bad_folder_is_refused(name, changes, message, edited):
    with pytest.raises(Error, match=message):
        Generator(edited(name, **changes))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_batch": 0}, "max_batch must be"),
        ({"context_length": 129}, "at most 128"),
        ({"compile_options": {"state_capacity": 9}}, "pass context_length"),
        ({"flags": ["--no-such-flag"]}, "no-such-flag"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, edited):
    with pytest.raises(Error, match=message):
        Generator(edited("llama_optimum"), **arguments)


def test_models_may_be_in_a_subfolder_and_have_a_suffix(edited, tiny):
    folder = edited("t5")
    (folder / "onnx").mkdir()
    for model in folder.glob("*.onnx"):
        model.rename(folder / "onnx" / f"{model.stem}_q4.onnx")
    expected = tiny("t5").generate(PROMPT, max_new_tokens=5)
    assert Generator(folder).generate(PROMPT, max_new_tokens=5) == expected
    (folder / "onnx/decoder_model_merged_fp16.onnx").touch()
    with pytest.raises(Error, match="give the path of one of"):
        Generator(folder)
    assert Generator(folder / "onnx/decoder_model_merged_q4.onnx").generate(PROMPT, max_new_tokens=5) == expected


def test_plain_text_skips_the_template_and_keeps_its_first_space(tiny):
    generator = tiny("llama_optimum")
    ids = generator.tokenizer.encode("a river").ids
    space, letter = map(generator.tokenizer.token_to_id, "▁b")
    only = {"suppress_tokens": sorted(set(range(32)) - {space, letter}), "begin_suppress_tokens": [letter]}
    plain = generator.generate("a river", chat=False, max_new_tokens=8, **only)
    assert plain == generator.generate(ids, max_new_tokens=8, **only)
    assert plain.text == "".join(" " if token == space else "b" for token in plain.tokens)
