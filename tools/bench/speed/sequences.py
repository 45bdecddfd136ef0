"""Time sequences that decode together over a paged cache, after 512 tokens each: python sequences.py FOLDER

The batches take turns in one process, and a ratio is the median of the rounds' ratios. Fails if eight sequences decode
under 4 times as many tokens a second as one, or if a sequence's greedy tokens in company differ from its own alone.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import language_model
import page
import race
from onnx_compile import PagedSequence, PagedSession

CONTEXT, STEPS_PER_ROUND = 512, 5
BATCHES = [1, 2, 4, 8, 16]
JUDGED_BATCH, LEAST_GAIN = 8, 4.0
CACHES = {"float32": [], "float16": ["--state-precision", "fp16"]}
# For each request, the step at which it joins, the length of its prompt, and the tokens that it wants.
REQUESTS = [(0, 512, 20), (0, 3, 9), (1, 70, 14), (2, 33, 4), (2, 160, 16), (5, 1, 12), (6, 21, 10), (6, 97, 7)]


def compiled(artifact: Path, args: argparse.Namespace, *flags: str) -> PagedSession:
    flags = ("--paged-state", "--last-position", "logits", *flags)
    race.time_command(race.compile_command(args.folder / "model.onnx", artifact, args, *flags))
    return PagedSession(artifact, threads=args.threads)


def greedy(session: PagedSession, sequences: list[PagedSequence], tokens: list[list[int]]) -> list[int]:
    (logits,) = session.run(sequences, ["logits"], {"input_ids": np.array(tokens)})
    return [int(token) for token in logits[:, -1].argmax(-1)]


def serve(session: PagedSession, text: list[int], numbers: list[int]) -> dict[int, list[int]]:
    """The answers to those requests. Each leaves once it has its tokens."""
    answers: dict[int, list[int]] = {}
    active: dict[int, PagedSequence] = {}
    for step in range(max(start + wanted for start, _, wanted in REQUESTS)):
        if active:
            tokens = greedy(session, list(active.values()), [answers[number][-1:] for number in active])
            for number, token in zip(active, tokens, strict=True):
                answers[number].append(token)
        for number in numbers:
            start, length, wanted = REQUESTS[number]
            if step == start:
                active[number] = session.new_sequence()
                answers[number] = greedy(session, [active[number]], [text[CONTEXT * number :][:length]])
            if number in active and len(answers[number]) == wanted:
                active.pop(number).close()
    return answers


def one_round(session: PagedSession, sequences: list[PagedSequence], tokens: list[int]) -> float:
    """The seconds of a step. The first only wakes the threads."""
    feeds = {"input_ids": np.array(tokens[: len(sequences)])[:, None]}
    time.sleep(race.PAUSE_SECONDS)
    times = [race.seconds(lambda: session.run(sequences, ["logits"], feeds)) for _ in range(STEPS_PER_ROUND)]
    for sequence in sequences:
        sequence.rewind(CONTEXT)
    return statistics.median(times[1:])


def time_batches(session: PagedSession, text: list[int], args: argparse.Namespace) -> race.Rounds:
    """Each sequence reads a prompt of its own, so that they share no page."""
    sequences = [session.new_sequence() for _ in range(max(args.batches))]
    for number, sequence in enumerate(sequences):
        greedy(session, [sequence], [text[number:][:CONTEXT]])
    return [
        {str(batch): one_round(session, sequences[:batch], text) / batch for batch in args.batches}
        for _ in range(args.rounds)
    ]


def main() -> int:
    parser = language_model.make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES, help="default: %(default)s")
    parser.add_argument("--page", type=Path, help="write the table into this page: docs/paged-state.md")
    args = parser.parse_args()
    args.batches = sorted({1, JUDGED_BATCH, *args.batches})
    text = language_model.text_tokens(args, CONTEXT * len(REQUESTS))
    rounds = {}
    with tempfile.TemporaryDirectory() as scratch:
        sessions = {name: compiled(Path(scratch) / f"{name}.so", args, *flags) for name, flags in CACHES.items()}
        # Writing the new libraries to disk would otherwise take memory bandwidth from the rounds.
        os.sync()
        numbers = list(range(len(REQUESTS)))
        together = serve(sessions["float32"], text, numbers)
        differing = [k for k in numbers if serve(sessions["float32"], text, [k])[k] != together[k]]
        for name, session in sessions.items():
            rounds[name] = time_batches(session, text, args)

    def cells(name: str, batch: int) -> list[str]:
        token = statistics.median(times[str(batch)] for times in rounds[name])
        return [
            page.milliseconds(token * batch),
            f"{1 / token:.0f}",
            f"{race.median_ratio(rounds[name], '1', str(batch)):.2f}x",
        ]

    header = ["Cache", "Sequences", "One step", "Tokens/s", "Against one"]
    rows = [[name, str(batch), *cells(name, batch)] for name in CACHES for batch in args.batches]
    report = f"{page.setting(args, [])}\n\n{page.table(header, rows)}"
    print(
        report,
        f"\n{len(numbers) - len(differing)} of {len(numbers)} requests get the tokens that they get alone",
        sep="\n",
    )
    if args.page:
        page.fill_in(args.page, {"sequences": report})
    gain = race.median_ratio(rounds["float32"], "1", str(JUDGED_BATCH))
    if gain < LEAST_GAIN:
        print(f"{JUDGED_BATCH} sequences against one: {gain:.2f}x is below {LEAST_GAIN}x", file=sys.stderr)
    return int(gain < LEAST_GAIN or bool(differing))


if __name__ == "__main__":
    sys.exit(main())
