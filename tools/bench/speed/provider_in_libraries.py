"""Run sentence-transformers and Optimum's Whisper pipeline with and without the plug-in.

    python provider_in_libraries.py EXPORTS

EXPORTS has whisper_tiny from models/export_optimum.py, and gets an export of all-MiniLM-L6-v2. Only the provider's name
differs between the two. The run fails if the results differ, or if the plug-in is not faster. It needs espeak-ng.
"""

import argparse
import io
import statistics
import subprocess
import sys
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import onnxruntime_ep_onnx_compile as ep
from race import median_ratio, take_turns

# After race, which turns off its telemetry.
import onnxruntime  # isort: skip

SPEECH = "The weather will be cold tomorrow, so please remember to bring a warm coat when you come to the station."
SENTENCES = [" ".join(SPEECH.split()[start % 7 : 8 + start % 13]) for start in range(64)]
SAMPLE_RATE = 16000


def sentence_transformer(exports: Path, provider: str) -> Callable[[], Any]:
    from sentence_transformers import SentenceTransformer

    folder = exports / "minilm_sentence_transformer"
    if not folder.exists():
        SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx").save_pretrained(str(folder))
    model = SentenceTransformer(str(folder), backend="onnx", model_kwargs={"provider": provider})
    return lambda: model.encode(SENTENCES)


def spoken(text: str) -> np.ndarray:
    with wave.open(io.BytesIO(subprocess.check_output(["espeak-ng", "--stdout", "-s", "150", text]))) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
        times = np.arange(0, len(samples), sound.getframerate() / SAMPLE_RATE)
    return np.asarray(np.interp(times, np.arange(len(samples)), samples), np.float32)


def whisper_pipeline(exports: Path, provider: str) -> Callable[[], Any]:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor, pipeline

    model = ORTModelForSpeechSeq2Seq.from_pretrained(exports / "whisper_tiny", provider=provider)
    processor = AutoProcessor.from_pretrained(exports / "whisper_tiny")
    recognize = pipeline(
        "automatic-speech-recognition",
        model=model,
        tokenizer=processor.tokenizer,
        feature_extractor=processor.feature_extractor,
    )
    sound = spoken(SPEECH)
    return lambda: recognize(sound)["text"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("exports", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="keep the library whose name contains this")
    args = parser.parse_args()
    onnxruntime.register_execution_provider_library(ep.get_ep_name(), ep.get_library_path())
    passed = True
    for library in sentence_transformer, whisper_pipeline:
        if args.only not in library.__name__:
            continue
        engines = {
            "alone": library(args.exports, "CPUExecutionProvider"),
            "plug-in": library(args.exports, ep.get_ep_name()),
        }
        expected, result = (engine() for engine in engines.values())
        passed &= result == expected if isinstance(result, str) else bool(np.allclose(result, expected, atol=1e-5))
        shown = (
            f"{expected!r} and {result!r}"
            if isinstance(result, str)
            else f"differ by {abs(result - expected).max():.0e}"
        )
        print(f"{library.__name__}: the results {shown}", flush=True)
        if args.rounds:
            rounds = take_turns(engines, args.rounds)
            speed_up = median_ratio(rounds, "alone", "plug-in")
            times = "  ".join(f"{name} {1e3 * statistics.median(r[name] for r in rounds):.0f} ms" for name in engines)
            print(f"{library.__name__}: {times}  {speed_up:.2f}x", flush=True)
            passed &= speed_up > 1
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
