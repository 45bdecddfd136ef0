"""Time Generator beside onnxruntime-genai, on the model builder's files: python generating.py FOLDER [NAME ...]

FOLDER is written by models/export_builder.py. The engines take turns in one process, and a ratio is the median of the
rounds' ratios. Fails if onnxruntime-genai is faster, or if generation with top-p adds 5% to the time of a model in
float32. Four bits make a small model so fast that the same microseconds are a larger share, which is only reported.
"""

import argparse
import os
import shlex
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import language_model
import onnx_compile
import page
import race
from onnx_compile.generation import Generator, Request

CONTEXT, TOKENS_PER_ROUND, MANY = 512, 5, 8
# Room for the rounds, and for the tokens that one request makes while the others' prompts are read.
NEW_TOKENS = 256
SAMPLED_TOKENS = 64
MAX_OVERHEAD = 0.05
OURS, PEER = "onnx-compile", "onnxruntime-genai"
# Reads prompts, and returns what makes one more token for each.
Engine = Callable[[np.ndarray], Callable[[], object]]


def load_ours(generator: Generator) -> Engine:
    requests: list[Request] = []

    def start(prompts: np.ndarray) -> Callable[[], object]:
        for request in requests:
            request.cancel()
        requests[:] = [generator.submit(prompt, max_new_tokens=NEW_TOKENS, eos_token_id=None) for prompt in prompts]
        while not requests[-1].text:
            generator.step()
        return generator.step

    return start


def load_genai(folder: Path, threads: int) -> Engine:
    import onnxruntime_genai as genai  # After `race` has turned its telemetry off.

    config = genai.Config(str(folder))
    config.overlay(f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {threads}}}}}}}}}')
    model = genai.Model(config)

    def start(prompts: np.ndarray) -> Callable[[], object]:
        parameters, length = genai.GeneratorParams(model), prompts.shape[1] + NEW_TOKENS
        parameters.set_search_options(batch_size=len(prompts), max_length=length, min_length=length, do_sample=False)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompts.astype(np.int32))
        generator.generate_next_token()
        return lambda: generator.generate_next_token()

    return start


def one_round(step: Callable[[], object]) -> float:
    """The first token only wakes the engine's threads."""
    time.sleep(race.PAUSE_SECONDS)
    return statistics.median([race.seconds(step) for _ in range(TOKENS_PER_ROUND)][1:])


def decode(engines: dict[str, Engine], prompts: np.ndarray, rounds: int) -> race.Rounds:
    steps = {name: start(prompts) for name, start in engines.items()}
    return [{name: one_round(step) for name, step in steps.items()} for _ in range(rounds)]


def read_prompt(start: Engine, prompt: np.ndarray) -> float:
    time.sleep(race.PAUSE_SECONDS)
    return race.seconds(lambda: start(prompt))


def overhead(generator: Generator, **sampling: Any) -> float:
    """The time outside the model's runs, over that in them. A short prompt keeps the runs at their fastest."""
    run, inside = onnx_compile.PagedSession.run, []

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        results = run(*arguments)
        inside.append(time.perf_counter() - start)
        return results

    settings = {"max_new_tokens": SAMPLED_TOKENS, "eos_token_id": None, "seed": 0, "chat": False, **sampling}
    with mock.patch.object(onnx_compile.PagedSession, "run", timed):
        whole = race.seconds(lambda: list(generator.stream("Once upon a time", **settings)))
    return whole / sum(inside) - 1


def measure(folder: Path, args: argparse.Namespace) -> tuple[list[list[str]], list[str], list[str]]:
    """Rows of the table of speeds, a row of the table of overheads, and the limits that were missed."""
    generator = Generator(folder, threads=args.threads, flags=shlex.split(args.flags))
    os.sync()  # Writing a new library to disk would take memory bandwidth from the rounds.
    tokens = language_model.text_tokens(argparse.Namespace(folder=folder, text=language_model.TEXT), MANY * CONTEXT)
    prompts = np.reshape(tokens, (MANY, CONTEXT))
    generator.generate(prompts[0, :2], max_new_tokens=2, top_p=0.9)  # Pages the weights in.
    overheads = [overhead(generator, top_p=0.9), overhead(generator, top_p=0.9, top_k=0)]
    misses = []
    if max(overheads) >= MAX_OVERHEAD and b"MatMulNBits" not in (folder / "model.onnx").read_bytes():
        misses.append(f"{folder.name}: generation adds {max(overheads):.1%}")

    engines = {OURS: load_ours(generator), PEER: load_genai(folder, args.threads)}
    timings = {1: decode(engines, prompts[:1], args.rounds)}
    timings[CONTEXT] = [{name: read_prompt(start, prompts[:1]) for name, start in engines.items()} for _ in range(3)]
    timings[MANY] = decode(engines, prompts, args.rounds)
    rows = []
    for count, title in ((CONTEXT, f"A prompt of {CONTEXT}"), (1, "One sequence"), (MANY, f"{MANY} sequences")):
        speeds = [count / statistics.median(times[name] for times in timings[count]) for name in engines]
        ratio = race.median_ratio(timings[count], PEER, OURS)
        rows.append([folder.name, title, *(f"{speed:,.0f}" for speed in speeds), f"{ratio:.2f}x"])
        if ratio < 1:
            misses.append(f"{folder.name}: {title}: {ratio:.2f}x")
    return rows, [folder.name, *(f"{share:.1%}" for share in overheads)], misses


def main() -> int:
    parser = race.threads_parser(__doc__)
    parser.add_argument("suite", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", default=["smollm2_builder", "smollm2_builder_int4"])
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 41), metavar="N")
    parser.add_argument("--page", type=Path, help="write the tables into this page: docs/language-models.md")
    args = parser.parse_args()
    os.environ["ONNX_COMPILE"] = args.compiler
    results = [measure(args.suite / name, args) for name in args.names]
    speeds = [row for rows, _, _ in results for row in rows]
    parts = [
        page.setting(args, [PEER]),
        page.table(["Export", "Tokens a second for", OURS, PEER, "Ratio"], speeds, text_columns=2),
        page.table(["Export", "Added by top-p of the best 50", "Of all tokens"], [row for _, row, _ in results]),
    ]
    print(*parts, sep="\n\n")
    if args.page:
        page.fill_in(args.page, {"generating": "\n\n".join(parts)})
    misses = [miss for _, _, misses in results for miss in misses]
    for miss in misses:
        print(miss, file=sys.stderr)
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
