"""Stream a language model's answer: python generate.py [PROMPT] [-- COMPILE OPTIONS]

The first time, this downloads the model and exports it to ONNX. It then compiles the model so that the key/value
cache stays inside the session, and decodes greedily. For instance: generate.py "Name a river." -- --precision fp16
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import transformers

import onnx_compile
from export import DEFAULT_MODEL, export


def generate(session: onnx_compile.InferenceSession, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The session remembers the tokens that it has been given."""
    session.reset_state()
    seen, tokens = 0, prompt
    while True:
        total = seen + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
        }
        (logits,) = session.run(["logits"], feeds)
        seen, tokens = total, [int(logits[0, -1].argmax())]
        yield tokens[0]


def encode(tokenizer: transformers.PreTrainedTokenizerBase, prompt: str) -> list[int]:
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(prompt, add_special_tokens=not tokenizer.chat_template))


def stream(tokens: Iterator[int], tokenizer: transformers.PreTrainedTokenizerBase, limit: int) -> list[float]:
    """Prints the text as it comes, and returns the seconds that each token took."""
    printer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    times: list[float] = []
    token = None
    while len(times) < limit and token != tokenizer.eos_token_id:
        start = time.perf_counter()
        token = next(tokens)
        times.append(time.perf_counter() - start)
        printer.put(np.array([token]))
    printer.end()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Explain in a few sentences why the sky is blue.")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a repository or a folder; default: %(default)s")
    parser.add_argument("--folder", type=Path, help="where to keep the export; default: build/generate/MODEL")
    parser.add_argument("--tokens", type=int, default=256, help="the most to generate; default: %(default)s")
    parser.add_argument("--compiler", default=os.environ.get("ONNX_COMPILE", "build/bin/onnx-compile"))
    split = [*sys.argv, "--"].index("--")
    args, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if args.tokens < 1 or not args.prompt:
        parser.error("give a prompt, and at least 1 for --tokens")

    folder = args.folder or Path("build/generate") / Path(args.model).name
    if not (folder / "model.onnx").exists():
        print(f"Exporting {args.model} to {folder}", file=sys.stderr)
        export(args.model, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = encode(tokenizer, args.prompt)

    state = ["--retain-state", "--state-capacity", str(len(prompt) + args.tokens), "--dim", "batch_size=1"]
    command = [args.compiler, folder / "model.onnx", "-o", folder / "model.so", *state, *options]
    if status := subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        sys.exit(status)

    session = onnx_compile.InferenceSession(folder / "model.so")
    first, *rest = stream(generate(session, prompt), tokenizer, args.tokens)
    print(f"\nPrompt: {len(prompt)} tokens in {first:.2f} s", file=sys.stderr)
    if rest:
        print(f"Answer: {1 + len(rest)} tokens, {len(rest) / sum(rest):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()
