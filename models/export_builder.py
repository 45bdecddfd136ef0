"""Export language models with ONNX Runtime's model builder: python export_builder.py OUT [NAME ...]

Downloads 270 MB from Hugging Face. OUT/<name> gets the builder's files, and question.npz with the tokens of a prompt.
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


def smollm2(precision: str, folder: Path) -> Feeds:
    source = snapshot_download(SMOLLM2, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source, "-o", str(folder)]
        command += ["-p", precision, "-e", "cpu", "-c", scratch, "--extra_options", "hf_token=false"]
        subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    return {"input_ids": np.array([hf.AutoTokenizer.from_pretrained(folder).encode("Why is the sky blue?")])}


if __name__ == "__main__":
    makers = {"smollm2_builder": partial(smollm2, "fp32"), "smollm2_builder_int4": partial(smollm2, "int4")}
    write_folders(makers, __doc__, "question.npz")
