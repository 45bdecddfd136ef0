"""Check that Optimum's exports generate ONNX Runtime's tokens: python generation.py FOLDER [NAME ...]

FOLDER is written by models/export_optimum.py. Each model decodes greedily, once with its cache fed back and once with
--retain-state, and gets the inputs that Optimum gives it. Fails if a token differs, or if the relative error of any
step's logits is above 1e-3, or 1e-2 for a model that computes in float16.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

import onnx_compile
import race

PAST = "past_key_values"
MAX_FLOAT16_ERROR = 1e-2
DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Generated(NamedTuple):
    tokens: np.ndarray  # [batch, step]
    logits: list[np.ndarray]


def run(session: Any, available: race.Feeds) -> race.Feeds:
    """Feeds the session those of the values that it takes."""
    results = session.run(None, {value.name: available[value.name] for value in session.get_inputs()})
    return {value.name: result for value, result in zip(session.get_outputs(), results, strict=True)}


def encode(encoder: Any, prompt: race.Feeds) -> race.Feeds:
    """The decoder's inputs that are the same in every step."""
    context = {"encoder_hidden_states": run(encoder, prompt)["last_hidden_state"]}
    if "attention_mask" in prompt:
        context["encoder_attention_mask"] = prompt["attention_mask"]
    return context


def empty_cache(decoder: Any, batch: int) -> race.Feeds:
    """Nothing for a session that retains its cache."""
    cache = [value for value in decoder.get_inputs() if value.name.startswith(PAST)]
    return {value.name: np.zeros((batch, value.shape[1], 0, value.shape[3]), DTYPES[value.type]) for value in cache}


def generate(decoder: Any, ids: np.ndarray, context: race.Feeds, steps: int) -> Generated:
    batch, seen = len(ids), 0
    past = empty_cache(decoder, batch)
    logits = []
    for _ in range(steps):
        positions = np.arange(seen, seen + ids.shape[1])
        step = {
            "input_ids": ids,
            "attention_mask": np.ones((batch, seen + len(positions)), np.int64),
            "position_ids": np.tile(positions, (batch, 1)),
            "cache_position": positions,
            "use_cache_branch": np.array([seen > 0]),
        }
        results = run(decoder, step | context | past)
        # After its first step, a merged decoder returns empty tensors in place of the cross-attention cache.
        past |= {name: results[name.replace(PAST, "present")] for name in past if seen == 0 or ".encoder." not in name}
        logits.append(results["logits"][:, -1].astype(np.float32))
        ids, seen = logits[-1].argmax(-1)[:, None], seen + len(positions)
    return Generated(np.argmax(logits, -1).T, logits)


def text_of(tokens: np.ndarray, folder: Path) -> list[str]:
    end = json.loads((folder / "config.json").read_text())["eos_token_id"]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [tokenizer.decode(row[np.cumsum(row == end) == 0].tolist()) for row in tokens]


def agrees(folder: Path, scratch: Path, args: argparse.Namespace) -> bool:
    def compiled(model: Path, *flags: str) -> onnx_compile.InferenceSession:
        race.time_command(race.compile_command(model, scratch / "model.so", args, *flags))
        return onnx_compile.InferenceSession(scratch / "model.so", threads=args.threads)

    prompt = dict(np.load(folder / "prompt.npz"))
    ids, encoder = prompt["decoder_input_ids"], folder / "encoder_model.onnx"
    decoder = folder / ("decoder_model_merged.onnx" if encoder.exists() else "model.onnx")
    context = encode(race.onnxruntime_session(encoder, args.threads), prompt) if encoder.exists() else {}
    reference = race.onnxruntime_session(decoder, args.threads)
    theirs = generate(reference, ids, context, args.tokens)
    in_float16 = any(value.type == "tensor(float16)" for value in reference.get_inputs())
    print(f"{folder.name}: ONNX Runtime generates {text_of(theirs.tokens, folder)}", flush=True)

    verdicts = []
    for label, flags in (("cache fed back", []), ("--retain-state", ["--retain-state"])):
        try:
            context = encode(compiled(encoder), prompt) if encoder.exists() else {}
            ours = generate(compiled(decoder, *flags), ids, context, args.tokens)
        except (subprocess.CalledProcessError, onnx_compile.Error) as failure:
            print(f"  {label:24} FAILS: {failure}", flush=True)
            verdicts.append(False)
            continue
        equal = int(np.cumprod((ours.tokens == theirs.tokens).all(0)).sum())
        error = race.relative_error(ours.logits[: equal + 1], theirs.logits[: equal + 1])
        right = equal == args.tokens and error <= (MAX_FLOAT16_ERROR if in_float16 else race.MAX_RELATIVE_ERROR)
        verdict = "agrees " if right else "DIFFERS"
        print(f"  {label:24} {verdict} {error:.1e}  {equal} of {args.tokens} tokens are equal", flush=True)
        verdicts.append(right)
    return all(verdicts)


def main() -> int:
    parser = race.threads_parser(__doc__)
    parser.add_argument("suite", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--tokens", type=int, default=24, help="default: %(default)s")
    return int(not all(race.on_each_model(parser.parse_args(), agrees, "prompt.npz").values()))


if __name__ == "__main__":
    sys.exit(main())
