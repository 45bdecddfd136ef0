"""Time one token after 512, at each precision and beside ONNX Runtime: python decoding.py FOLDER

The engines take turns in one process, on the same tokens. A ratio is the median of the rounds' ratios.
Fails if a ratio is below its limit.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import language_model
import page
import race
import roofline
from language_model import Decoder

CONTEXT, TOKENS_PER_ROUND = 512, 5
PEER, NBITS, NBITS_LEVEL_4 = "ONNX Runtime ", "MatMulNBits", "MatMulNBits, accuracy level 4"
READING = "the memory bandwidth"
# One of ours, what it is set against, and the least ratio of their speeds.
LIMITS = [
    ("float32", PEER + "float32", 1.6),
    ("float32", READING, 0.75),
    ("int8", "float32", 2.5),
    ("int4", "float32", 3.5),
    ("int5", "int8", 1.0),
    (NBITS, PEER + NBITS, 1.0),
    (NBITS_LEVEL_4, PEER + NBITS_LEVEL_4, 1.0),
]


def load_decoders(scratch: Path, capacity: int, args: argparse.Namespace) -> tuple[dict[str, Decoder], dict[str, int]]:
    """Also gives the size of the file that each runs."""
    files = {
        "float32": args.folder / "model.onnx",
        NBITS: language_model.nbits_model(args.folder),
        NBITS_LEVEL_4: language_model.nbits_model(args.folder, accuracy_level=4),
    }
    builds = {name: (files["float32"], flags) for name, flags in language_model.PRECISIONS.items()}
    builds |= {name: (file, []) for name, file in files.items()}
    ours = {
        name: language_model.compiled(file, scratch / f"{name}.so", capacity, args, *flags)
        for name, (file, flags) in builds.items()
    }
    theirs = {PEER + name: language_model.on_onnxruntime(file, args) for name, file in files.items()}
    paths = {name: scratch / f"{name}.so" for name in ours} | {PEER + name: file for name, file in files.items()}
    return ours | theirs, {name: path.stat().st_size for name, path in paths.items()}


def read_prompt(decoder: Decoder, prompt: list[int]) -> float:
    """A first run pages the weights in."""
    decoder.step(prompt[:2])
    decoder.reset()
    return race.seconds(lambda: decoder.step(prompt))


def one_round(decoder: Decoder, tokens: list[int]) -> float:
    """The first token only wakes the engine's threads."""
    time.sleep(race.PAUSE_SECONDS)
    times = [race.seconds(partial(decoder.step, [token])) for token in tokens]
    return statistics.median(times[1:])


def speed_table(rounds: race.Rounds, prefill: dict[str, float], sizes: dict[str, int]) -> str:
    medians = {name: statistics.median(times[name] for times in rounds) for name in prefill}
    rows = [
        [
            name,
            page.milliseconds(seconds),
            f"{1 / seconds:.0f}",
            f"{prefill[name]:.2f} s",
            f"{sizes[name] / 1e6:.0f} MB",
        ]
        for name, seconds in medians.items()
    ]
    return page.table(["Weights", "One token", "Tokens/s", f"Prompt of {CONTEXT}", "File"], rows)


def main() -> int:
    parser = language_model.make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--page", type=Path, help="write the tables into this page: docs/language-models.md")
    args = parser.parse_args()
    tokens = language_model.text_tokens(args, CONTEXT + args.rounds * TOKENS_PER_ROUND)
    with tempfile.TemporaryDirectory() as scratch:
        decoders, sizes = load_decoders(Path(scratch), len(tokens), args)
        # Writing the new libraries to disk would otherwise take memory bandwidth from the rounds.
        os.sync()
        prefill = {name: read_prompt(decoder, tokens[:CONTEXT]) for name, decoder in decoders.items()}
        cache_bytes = sum(past.nbytes for past in decoders[PEER + "float32"].past.values())
        token_bytes = roofline.weight_bytes(args.folder / "model.onnx") + cache_bytes
        rounds = []
        for start in range(CONTEXT, len(tokens), TOKENS_PER_ROUND):
            times = {READING: token_bytes / roofline.ceilings(args).bytes_per_second}
            piece = tokens[start : start + TOKENS_PER_ROUND]
            rounds.append(times | {name: one_round(decoder, piece) for name, decoder in decoders.items()})

    ratios = [
        (f"{ours} against {other}", race.median_ratio(rounds, other, ours), least) for ours, other, least in LIMITS
    ]
    rows = [[title, f"{ratio:.2f}x"] for title, ratio, _ in ratios]
    bandwidth = token_bytes / statistics.median(times[READING] for times in rounds)
    parts = [
        f"{page.setting(args, ['onnxruntime'])}\nIn float32 a token reads {token_bytes / 1e6:.0f} MB of weights and "
        f"cache. The memory bandwidth in the median round is {bandwidth / 1e9:.1f} GB/s.",
        speed_table(rounds, prefill, sizes),
        page.table(["Speed of", "Ratio"], rows),
    ]
    print(*parts, sep="\n\n")
    if args.page:
        page.fill_in(args.page, {"decoding": "\n\n".join(parts)})
    misses = [f"{title}: {ratio:.2f}x is below {least}x" for title, ratio, least in ratios if ratio < least]
    for miss in misses:
        print(miss, file=sys.stderr)
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
