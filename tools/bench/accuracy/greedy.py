"""Check that greedy decoding with retained state gives ONNX Runtime's tokens: python greedy.py FOLDER

Fails if a token differs, or if the relative error of any step's logits is above 1e-3.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import language_model
import race

PROMPT = "<|im_start|>user\nWrite a story about a lighthouse keeper.<|im_end|>\n<|im_start|>assistant\n"


def decode(decoder: language_model.Decoder, prompt: list[int], count: int) -> list[np.ndarray]:
    """The logits from which each token was chosen."""
    steps = [decoder.step(prompt)[-1]]
    while len(steps) < count:
        steps.append(decoder.step([int(steps[-1].argmax())])[-1])
    return steps


def main() -> int:
    parser = language_model.make_parser(__doc__)
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=64)
    args = parser.parse_args()
    model, tokenizer = args.folder / "model.onnx", language_model.tokenizer(args.folder)
    prompt = tokenizer.encode(args.prompt).ids
    with tempfile.TemporaryDirectory() as scratch:
        decoder = language_model.compiled(model, Path(scratch) / "model.so", len(prompt) + args.tokens, args)
        ours = decode(decoder, prompt, args.tokens)
    theirs = decode(language_model.on_onnxruntime(model, args), prompt, args.tokens)
    our_tokens, their_tokens = np.argmax(ours, axis=1), np.argmax(theirs, axis=1)
    equal, error = int(np.cumprod(our_tokens == their_tokens).sum()), race.relative_error(ours, theirs)
    print(tokenizer.decode(our_tokens.tolist()))
    print(f"the first {equal} of {args.tokens} tokens equal ONNX Runtime's; relative error of the logits {error:.1e}")
    return int(equal < args.tokens or not error <= race.MAX_RELATIVE_ERROR)


if __name__ == "__main__":
    sys.exit(main())
