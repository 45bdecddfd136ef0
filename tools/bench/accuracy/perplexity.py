"""Measure what each precision costs in perplexity: python perplexity.py FOLDER [PRECISION ...]

Fails if float32 or MatMulNBits differs from ONNX Runtime on the same file, or if a precision loses more than it should.
Four bits cost a small model much whoever rounds them, so int4 is held against ONNX Runtime's own quantizer.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import language_model

WINDOW = 512
FLOAT_PEER, NBITS_PEER = "ONNX Runtime float32", "ONNX Runtime MatMulNBits"
# What each is compared with, and by how much its perplexity may be higher.
LIMITS = {
    "float32": (FLOAT_PEER, 0.0001),
    "float16": (FLOAT_PEER, 0.002),
    "bfloat16": (FLOAT_PEER, 0.01),
    "int8": (FLOAT_PEER, 0.02),
    "int4": (NBITS_PEER, 0.05),
    "MatMulNBits": (NBITS_PEER, 0.002),
}


def perplexity(decoder: language_model.Decoder, tokens: list[int], step: int) -> float:
    """Each window starts with an empty cache."""
    losses = []
    for start in range(0, len(tokens) - 1, WINDOW):
        decoder.reset()
        window, following = tokens[start : start + WINDOW], tokens[start + 1 : start + WINDOW + 1]
        logits = np.concatenate([decoder.step(window[at : at + step]) for at in range(0, WINDOW, step)])
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1, dtype=np.float64)) - logits[np.arange(WINDOW), following])
    return float(np.exp(np.mean(losses)))


def main() -> int:
    parser = language_model.make_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="PRECISION", help=f"default: all of {', '.join(LIMITS)}")
    parser.add_argument("--windows", type=int, default=4, help=f"of {WINDOW} tokens; default: %(default)s")
    parser.add_argument("--step", type=int, default=WINDOW, help="tokens in one of our runs; 1 measures decoding")
    args = parser.parse_args()
    if unknown := set(args.names) - set(LIMITS):
        parser.error(f"no such precision: {', '.join(unknown)}")
    names = args.names or list(LIMITS)
    tokens = language_model.text_tokens(args, args.windows * WINDOW + 1)
    files = {FLOAT_PEER: args.folder / "model.onnx", NBITS_PEER: language_model.nbits_model(args.folder)}

    results = {}
    for peer, file in files.items():
        results[peer] = perplexity(language_model.on_onnxruntime(file, args), tokens, WINDOW)
        print(f"{peer:26} {results[peer]:8.4f} {results[peer] / results[FLOAT_PEER] - 1:+8.2%}", flush=True)
    passed = []
    for name in names:
        flags, (peer, limit) = language_model.PRECISIONS.get(name), LIMITS[name]
        with tempfile.TemporaryDirectory() as scratch:
            file = files[NBITS_PEER if flags is None else FLOAT_PEER]
            decoder = language_model.compiled(file, Path(scratch) / "model.so", WINDOW, args, *flags or [])
            value = perplexity(decoder, tokens, args.step)
        passed.append(value <= (1 + limit) * results[peer])
        verdict = f"{'within' if passed[-1] else 'NOT WITHIN'} {limit:.2%} of {peer}"
        print(f"{name:26} {value:8.4f} {value / results[FLOAT_PEER] - 1:+8.2%}  {verdict}", flush=True)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
