"""Export language models with ONNX Runtime's model builder: python export_builder.py OUT [NAME ...]

Downloads 420 MB from Hugging Face. OUT/<name> gets the builder's files, and question.npz with the tokens of a prompt.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import transformers as hf
from huggingface_hub import snapshot_download

from model_folders import Feeds, write_folders

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_builder(source: Path, folder: Path, precision: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", str(source), "-o", str(folder)]
        command += ["-p", precision, "-e", "cpu", "-c", scratch, "--extra_options", "hf_token=false"]
        subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})


def build(repository: str, precision: str, folder: Path) -> Feeds:
    source = snapshot_download(repository, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    run_builder(Path(source), folder, precision)
    return {"input_ids": np.array([hf.AutoTokenizer.from_pretrained(folder).encode("Why is the sky blue?")])}


if __name__ == "__main__":
    makers = {
        "smollm2_builder": partial(build, SMOLLM2, "fp32"),
        "smollm2_builder_int4": partial(build, SMOLLM2, "int4"),
        "whisper_builder": partial(build, "openai/whisper-tiny", "fp32"),
    }
    write_folders(makers, __doc__, "question.npz")
