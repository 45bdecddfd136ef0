"""Check the text that Generator gives for real exports: python generated_text.py FOLDER [NAME ...]

FOLDER is written by models/export_optimum.py and export_builder.py. The peer for Optimum's files is transformers'
`generate` on ONNX Runtime, and for the model builder's it is onnxruntime-genai. Fails if a token differs, alone or in a
batch, or if Whisper gets a word of a sentence wrong that espeak-ng speaks. Weights of four bits are left out, since
engines round their products differently.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import race
from onnx_compile.generation import Generator
from onnx_compile.generation._audio import mono_samples, read_wav

Peer = Callable[[Any, dict[str, Any]], list[int]]

QUESTIONS = ["Why is the sky blue?", "Finish this story. The lighthouse keeper climbed the stairs, and at the top he"]
TASKS = [
    "translate English to German: The old lighthouse keeper climbed the stairs every evening to light the lamp.",
    "Answer the question. What do bees make?",
    "summarize: The council met on Tuesday and voted to close the old bridge, which engineers say is unsafe.",
]
SENTENCE = "Please remember to call your mother before you leave the house."
# Longer than Whisper's window of 30 seconds.
STORY = """We will meet at the station in the morning, and then we can go to the city together. The weather is going to
be very nice, so there is no need to bring a coat. After lunch we would like to visit the museum and the old church near
the river. In the evening my sister is going to cook dinner for all of us. She has been learning how to make bread, and
she is very proud of it. The last train goes back at eleven, and we must not miss it. Tomorrow is another working
day."""
WHISPER_RATE = 16000
NEW_TOKENS = 32


class Case(NamedTuple):
    prompt: Any
    settings: dict[str, Any]


def spoken(text: str, path: Path) -> Path:
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, " ".join(text.split())], check=True)
    return path


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def transformers_peer(folder: Path) -> Peer:
    import torch
    import transformers as hf
    from optimum import onnxruntime as optimum

    hf.logging.set_verbosity_error()
    if (folder / "preprocessor_config.json").exists():
        whisper = optimum.ORTModelForSpeechSeq2Seq.from_pretrained(folder)
        extractor = hf.AutoFeatureExtractor.from_pretrained(folder)

        def transcribe(path: Path, settings: dict[str, Any]) -> list[int]:
            samples = mono_samples(read_wav(path), WHISPER_RATE)
            is_long = len(samples) > extractor.n_samples
            whole = {"truncation": False, "padding": "longest"} if is_long else {}
            features = extractor(samples, sampling_rate=WHISPER_RATE, return_tensors="pt", **whole).input_features
            return list(whisper.generate(features, return_timestamps=is_long, **settings)[0].tolist())

        return transcribe

    has_encoder = (folder / "encoder_model.onnx").exists()
    if has_encoder:
        # Optimum feeds a merged decoder a wrong head size if the heads do not add up to the width, as in Flan-T5.
        model = optimum.ORTModelForSeq2SeqLM.from_pretrained(folder, use_merged=False)
    else:
        model = optimum.ORTModelForCausalLM.from_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)

    def generate(prompt: str, settings: dict[str, Any]) -> list[int]:
        if tokenizer.chat_template:
            ids = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
        else:
            ids = tokenizer.encode(prompt)
        whole = model.generate(
            torch.tensor([ids]), attention_mask=torch.ones(1, len(ids), dtype=torch.long), **settings
        )
        return list(whole[0, 1 if has_encoder else len(ids) :].tolist())

    return generate


def genai_peer(folder: Path) -> Peer:
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))
    tokenizer = genai.Tokenizer(model)

    def generate(prompt: str, settings: dict[str, Any]) -> list[int]:
        chat = json.dumps([{"role": "user", "content": prompt}])
        ids = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True))
        options, parameters = dict(settings), genai.GeneratorParams(model)
        parameters.set_search_options(max_length=len(ids) + options.pop("max_new_tokens"), **options)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(ids)
        while not generator.is_done():
            generator.generate_next_token()
        return list(generator.get_sequence(0)[len(ids) :].tolist())

    return generate


def choose_cases(folder: Path, scratch: Path, speech: Path | None) -> list[Case]:
    limit = {"max_new_tokens": NEW_TOKENS}
    if speech:
        story = spoken(STORY, scratch / "story.wav")
        return [Case(speech, {}), Case(speech, {"num_beams": 3, "language": "en"}), Case(story, {})]
    if (folder / "encoder_model.onnx").exists():
        searches: list[dict[str, Any]] = [{}, {"num_beams": 4}]
        searches += [{"num_beams": 3, "length_penalty": 2.0, "early_stopping": True, "no_repeat_ngram_size": 2}]
        return [Case(task, limit | search) for task in TASKS for search in searches]
    cases = [Case(question, limit) for question in QUESTIONS] + [
        Case(QUESTIONS[0], limit | {"repetition_penalty": 1.3})
    ]
    return cases + ([] if (folder / "genai_config.json").exists() else [Case(QUESTIONS[1], limit | {"num_beams": 3})])


def agrees(folder: Path, scratch: Path, args: argparse.Namespace) -> bool:
    generator = Generator(folder, threads=args.threads, flags=shlex.split(args.flags))
    is_whisper = generator.tokenizer.token_to_id("<|startoftranscript|>") is not None
    speech = spoken(SENTENCE, scratch / "sentence.wav") if is_whisper else None
    from_builder = (folder / "genai_config.json").exists()
    verdicts = []

    def report(right: bool, title: str, text: str) -> None:
        print(f"{folder.name:18} {'agrees ' if right else 'DIFFERS'} {title}: {text!r}", flush=True)
        verdicts.append(right)

    if speech:
        heard = generator.generate(speech).text
        report(words(heard) == words(SENTENCE), "with what was said", heard)
        if from_builder:
            return all(verdicts)
    peer, cases = (genai_peer if from_builder else transformers_peer)(folder), choose_cases(folder, scratch, speech)
    requests = [generator.submit(case.prompt, **case.settings) for case in cases]
    for case, together in zip(cases, [request.result() for request in requests], strict=True):
        alone, theirs = generator.generate(case.prompt, **case.settings), peer(case.prompt, case.settings)
        # Some peers leave out the token that ends the text.
        same = theirs in (alone.tokens, alone.tokens[: -1 if alone.finish_reason == "end" else None])
        report(same and together == alone, f"{case.settings}", alone.text)
        if not same:
            print(f"  the peer gives {generator.tokenizer.decode(theirs)!r}")
    return all(verdicts)


def main() -> int:
    parser = race.threads_parser(__doc__)
    parser.add_argument("suite", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME")
    args = parser.parse_args()
    os.environ["ONNX_COMPILE"] = args.compiler
    exported = [*race.models_in(args.suite, "prompt.npz"), *race.models_in(args.suite, "question.npz")]
    args.names = args.names or [name for name in exported if not re.search("q4|int4", name)]
    return int(not all(race.on_each_model(args, agrees).values()))


if __name__ == "__main__":
    sys.exit(main())
