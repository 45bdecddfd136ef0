"""Write the tiny exports that the tests of generation use: python export_tiny_generators.py OUT NAME ...

OUT is tests/tools/python/generation/exports. The weights are random, and the exporters are the real ones: the model
builder for llama_builder, which needs tools/requirements/genai.txt, and Optimum for the others, which needs
optimum.txt. Each folder gets expected.json, with what transformers generates from the same weights in PyTorch.
"""

import argparse
import json
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

import samples
from export_builder import run_builder

Case = dict[str, Any]

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|{{ message.role }}|>{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
PROMPTS = ["why is the sky blue", "a", "name a river in the north of spain and say how long it is"]
SETTINGS: list[dict[str, Any]] = [
    {},
    {"repetition_penalty": 1.7},
    {"no_repeat_ngram_size": 1, "min_new_tokens": 9},
    {"no_repeat_ngram_size": 2, "suppress_tokens": [7, 11, 12], "begin_suppress_tokens": list(range(4, 20))},
    {"bad_words_ids": [[9], *([first, second] for first in (5, 14, 17, 22, 25) for second in (8, 16, 20))]},
    {"forced_bos_token_id": 6, "forced_eos_token_id": 1, "min_new_tokens": 16, "begin_suppress_tokens": [13, 21]},
    {"num_beams": 3},
    {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "no_repeat_ngram_size": 2, "min_new_tokens": 4},
    {"num_beams": 2, "length_penalty": 1.5, "early_stopping": "never", "eos_token_id": [1, 15]},
    {"num_beams": 3, "length_penalty": 0.0, "repetition_penalty": 1.3, "renormalize_logits": True},
    {"num_beams": 3, "forced_bos_token_id": 6, "forced_eos_token_id": 1},
]
NEW_TOKENS = 16
TIMESTAMPS = 51
WHISPER_TOKENS = ["endoftext", "startoftranscript", "en", "de", "fr", "translate", "transcribe", "notimestamps"]


def randomized(model: Any, spread: float) -> Any:
    """Large weights make the text vary, and their names seed them alike in every version of transformers."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(weight.shape)
                weight.copy_(torch.from_numpy(spread * values))
    return model.eval()


def letters(template: str) -> Tokenizer:
    """In the manner of SentencePiece."""
    specials = ["<pad>", "</s>", "<s>", "<|user|>", "<|assistant|>"]
    pieces = [*specials, "▁", *"abcdefghijklmnopqrstuvwxyz"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    tokenizer.add_special_tokens(specials)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single=template, special_tokens=[("</s>", 1), ("<s>", 2)])
    return tokenizer


def text_cases(model: Any, tokenizer: Any) -> list[Case]:
    cases = []
    for prompt in PROMPTS:
        text = prompt
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": prompt}]
            text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        ids = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template, return_tensors="pt")
        for settings in ({"max_new_tokens": NEW_TOKENS, **some} for some in SETTINGS):
            history = set() if model.config.is_encoder_decoder else set(ids[0].tolist())
            if settings.get("no_repeat_ngram_size") == 1 and len(history) + NEW_TOKENS > model.config.vocab_size:
                continue  # The tokens would run out.
            (whole,) = model.generate(ids, attention_mask=torch.ones_like(ids), **settings).tolist()
            tokens = whole[1 if model.config.is_encoder_decoder else ids.shape[1] :]
            cases.append({"prompt": prompt, "settings": settings, "tokens": tokens})
    return cases


def llama(source: Path) -> list[Case]:
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=letters("<s> $A"), bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    # The model builder takes any layer that is as wide as the vocabulary for the last one.
    sizes = {"hidden_size": 48, "intermediate_size": 16, "num_attention_heads": 3, "num_key_value_heads": 1}
    tokens = {"vocab_size": 32, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = hf.LlamaConfig(num_hidden_layers=2, max_position_embeddings=128, **sizes, **tokens)
    model = randomized(hf.LlamaForCausalLM(config), 0.3)
    model.save_pretrained(source)
    tokenizer.save_pretrained(source)
    return text_cases(model, tokenizer)


def t5(source: Path) -> list[Case]:
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=letters("$A </s>"), eos_token="</s>")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "num_layers": 1}
    config = hf.T5Config(vocab_size=32, decoder_start_token_id=0, tie_word_embeddings=False, **sizes)
    model = randomized(hf.T5ForConditionalGeneration(config), 0.4)
    model.save_pretrained(source)
    tokenizer.save_pretrained(source)
    return text_cases(model, tokenizer)


def whisper(source: Path) -> list[Case]:
    """Its window is one second."""
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate("Ġabcdefghijklmnopqrstuvwxyz")}, []))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in WHISPER_TOKENS])
    tokenizer.add_tokens([AddedToken(f"<|{index / 50:.2f}|>") for index in range(TIMESTAMPS)])
    ids = {name: tokenizer.token_to_id(f"<|{name}|>") for name in WHISPER_TOKENS}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), ids["endoftext"])
    tokens["decoder_start_token_id"] = ids["startoftranscript"]
    layers = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in layers.items()}
    sizes |= {"d_model": 16, "max_source_positions": TIMESTAMPS - 1, "max_target_positions": 24}
    config = hf.WhisperConfig(vocab_size=tokenizer.get_vocab_size(), begin_suppress_tokens=None, **sizes, **tokens)
    model = randomized(hf.WhisperForConditionalGeneration(config), 0.7)
    model.generation_config = hf.GenerationConfig(
        **tokens,
        max_length=24,
        is_multilingual=True,
        forced_decoder_ids=[[1, None], [2, ids["transcribe"]]],
        lang_to_id={f"<|{name}|>": ids[name] for name in ("en", "de", "fr")},
        task_to_id={name: ids[name] for name in ("translate", "transcribe")},
        no_timestamps_token_id=ids["notimestamps"],
        max_initial_timestamp_index=5,
        begin_suppress_tokens=[0, ids["endoftext"]],
        suppress_tokens=[ids[name] for name in WHISPER_TOKENS[1:]],
    )
    extractor = hf.WhisperFeatureExtractor(chunk_length=1)
    model.save_pretrained(source)
    extractor.save_pretrained(source)
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(source)

    # A trained model gives no timestamps unless it is asked to.
    short = {"suppress_tokens": list(range(ids["startoftranscript"], tokenizer.get_vocab_size()))}
    cases = []
    for count in (5000, 16000, 41000, 70000):
        is_long = count > extractor.n_samples
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        features = extractor(samples.voice(count), sampling_rate=16000, return_tensors="pt", **whole).input_features
        for some in ({}, {"language": "de"}, {"language": "fr", "task": "translate"}, {"num_beams": 3}):
            settings = some if is_long else some | short
            (result,) = model.generate(features, return_timestamps=is_long, **settings).tolist()
            cases.append({"samples": count, "settings": settings, "tokens": result})
    return cases


def with_optimum(source: Path, folder: Path, task: str, **options: Any) -> None:
    from optimum.exporters.onnx import main_export

    main_export(str(source), folder, task=task, **options)
    shutil.copy(source / "tokenizer.json", folder)


def main() -> None:
    makers = {"llama_optimum": llama, "llama_without_past": llama, "llama_builder": llama, "t5": t5, "whisper": whisper}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", choices=makers)
    args = parser.parse_args()
    for name in args.names:
        folder = args.out / name
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch)
            cases = makers[name](source)
            if name == "llama_builder":
                run_builder(source, folder, "fp32")
            elif name == "whisper":
                with_optimum(source, folder, "automatic-speech-recognition-with-past", nb_max_frames=100)
                shutil.copy(source / "preprocessor_config.json", folder)
                # The T5 keeps the pair that is not merged.
                for part in ("decoder_model", "decoder_with_past_model"):
                    (folder / f"{part}.onnx").unlink()
            else:
                task = "text2text-generation" if name == "t5" else "text-generation"
                with_optimum(source, folder, task if name == "llama_without_past" else f"{task}-with-past")
        (folder / "expected.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main()
