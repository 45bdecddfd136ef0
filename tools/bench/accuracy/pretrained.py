"""Check the published MiniLM against ONNX Runtime, at several shapes from one artifact: python pretrained.py"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import race
from download import download

SHAPES = [(1, 1), (1, 7), (1, 128), (2, 33), (3, 64), (8, 17), (1, 512)]
VOCABULARY = 30522
MAX_RELATIVE_ERROR = 1e-4


def padded_batch(batch: int, length: int) -> race.Feeds:
    random = np.random.default_rng(length)
    mask = (np.arange(length) < random.integers(1, length + 1, (batch, 1))).astype(np.int64)
    return {
        "input_ids": random.integers(0, VOCABULARY, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape),
    }


def main() -> int:
    args = race.compiler_parser(__doc__).parse_args()
    model = download("minilm")
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch) / "minilm.so"
        race.time_command(race.compile_command(model, artifact, args))
        feeds: race.Feeds = {}
        ours, theirs = race.load_artifact(artifact, feeds, 0), race.load_onnxruntime(model, feeds, 0)
        for batch, length in SHAPES:
            feeds.update(padded_batch(batch, length))
            errors.append(race.relative_error(ours(), theirs()))
            print(f"batch {batch}, length {length:3}: relative error {errors[-1]:.1e}")
    return int(not all(error <= MAX_RELATIVE_ERROR for error in errors))


if __name__ == "__main__":
    sys.exit(main())
