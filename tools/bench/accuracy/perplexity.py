"""Measure what each precision costs in perplexity and KL divergence: python perplexity.py FOLDER [PRECISION ...]

Fails if float32 or MatMulNBits differs from ONNX Runtime on the same file, or if a precision loses or stores more than
it should. Four bits cost a small model much whoever rounds them, so int4 is held against ONNX Runtime's own quantizer.
"""

import math
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import language_model

WINDOW = 512
FLOAT_PEER, NBITS_PEER = "ONNX Runtime float32", "ONNX Runtime MatMulNBits"


class Limit(NamedTuple):
    """What a precision is compared with, by how much its perplexity may be higher, and its most bits for a weight."""

    peer: str
    loss: float
    bits: float = math.inf


LIMITS = {
    "float32": Limit(FLOAT_PEER, 0.0001),
    "float16": Limit(FLOAT_PEER, 0.002),
    "bfloat16": Limit(FLOAT_PEER, 0.01),
    "int8": Limit(FLOAT_PEER, 0.02),
    "int6": Limit(FLOAT_PEER, 0.03),
    "int5": Limit(FLOAT_PEER, 0.05, 6.2),
    "int4": Limit(NBITS_PEER, 0.05),
    "MatMulNBits": Limit(NBITS_PEER, 0.002),
}


def log_probabilities(decoder: language_model.Decoder, windows: np.ndarray, step: int) -> Iterator[np.ndarray]:
    """Of the token that follows each position, for each window. Each starts with an empty cache."""
    for window in windows.tolist():
        decoder.reset()
        logits = np.concatenate([decoder.step(window[at : at + step]) for at in range(0, WINDOW, step)])
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True, dtype=np.float64)).astype(np.float32)
        yield logits


def score(predicted: Iterable[np.ndarray], reference: list[np.ndarray], following: np.ndarray) -> tuple[float, float]:
    """The perplexity, and the mean KL divergence of the prediction from the reference, in nats."""
    losses, divergences = [], []
    for got, exact, tokens in zip(predicted, reference, following, strict=True):
        losses.append(-got[np.arange(WINDOW), tokens])
        divergences.append((np.exp(exact) * (exact - got)).sum(axis=1, dtype=np.float64))
    return math.exp(np.mean(losses, dtype=np.float64)), float(np.mean(divergences))


def count_weights(model: Path) -> int:
    """A tied embedding counts once, though an exporter may store its transpose too."""
    sizes = {}
    for tensor in onnx.load(model).graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = onnx.numpy_helper.to_array(tensor)
            sizes[values.size, int(values.view(np.uint32).sum(dtype=np.uint64))] = values.size
    return sum(sizes.values())


def on_disk(values: np.ndarray, path: Path) -> np.ndarray:
    """A window takes 100 MB or more, and a text may have many."""
    np.save(path, values)
    return np.asarray(np.load(path, mmap_mode="r"))


def main() -> int:
    parser = language_model.make_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="PRECISION", help=f"default: all of {', '.join(LIMITS)}")
    parser.add_argument("--windows", type=int, default=4, help=f"of {WINDOW} tokens; default: %(default)s")
    parser.add_argument("--step", type=int, default=WINDOW, help="tokens in one of our runs; 1 measures decoding")
    args = parser.parse_args()
    if unknown := set(args.names) - set(LIMITS):
        parser.error(f"no such precision: {', '.join(unknown)}")
    if min(args.windows, args.step) < 1:
        parser.error("--windows and --step must be at least 1")
    names = args.names or list(LIMITS)
    tokens = np.array(language_model.text_tokens(args, args.windows * WINDOW + 1))
    windows, following = tokens[:-1].reshape(-1, WINDOW), tokens[1:].reshape(-1, WINDOW)
    files = {FLOAT_PEER: args.folder / "model.onnx"}
    if any(LIMITS[name].peer == NBITS_PEER for name in names):
        files[NBITS_PEER] = language_model.nbits_model(args.folder)
    weights = count_weights(files[FLOAT_PEER])
    perplexities: dict[str, float] = {}
    passed = []

    def on_peer(peer: str) -> Iterator[np.ndarray]:
        return log_probabilities(language_model.on_onnxruntime(files[peer], args), windows, WINDOW)

    def measure(name: str, predicted: Iterable[np.ndarray]) -> str:
        perplexities[name], divergence = score(predicted, reference, following)
        change = perplexities[name] / perplexities[FLOAT_PEER] - 1
        return f"{name:26} {perplexities[name]:10.4f} {change:+8.2%} {abs(divergence):13.5f}"

    print(f"{f'{weights:,} weights':26} {'Perplexity':>10} {'Change':>8} {'KL divergence':>13} {'Bits':>6}")
    with tempfile.TemporaryDirectory() as scratch:
        reference = [on_disk(window, Path(scratch, f"{k}.npy")) for k, window in enumerate(on_peer(FLOAT_PEER))]
        for peer in files:
            print(measure(peer, reference if peer == FLOAT_PEER else on_peer(peer)), flush=True)
        for name in names:
            flags, limit = language_model.PRECISIONS.get(name), LIMITS[name]
            with tempfile.TemporaryDirectory() as folder:
                file = files[NBITS_PEER if flags is None else FLOAT_PEER]
                decoder = language_model.compiled(file, Path(folder, "model.so"), WINDOW, args, *flags or [])
                # All that is shipped counts: scales, padding, code and the runtime.
                shipped = [path for path in Path(folder).iterdir() if path.suffix in (".so", ".weights")]
                bits = 8 * sum(path.stat().st_size for path in shipped) / weights
                row = measure(name, log_probabilities(decoder, windows, args.step))
            passed.append(perplexities[name] <= (1 + limit.loss) * perplexities[limit.peer] and bits <= limit.bits)
            size = f", and {limit.bits} bits" if math.isfinite(limit.bits) else ""
            verdict = f"{'within' if passed[-1] else 'NOT WITHIN'} {limit.loss:.2%} of {limit.peer}{size}"
            print(f"{row} {bits:6.2f}  {verdict}", flush=True)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
