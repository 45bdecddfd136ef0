"""Download pretrained ONNX models from Hugging Face and print their paths: python download.py [NAME ...]"""

import argparse
from pathlib import Path

from huggingface_hub import hf_hub_download

# The repository, and the file within it.
PRETRAINED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def download(name: str) -> Path:
    """The model's path in the Hugging Face cache."""
    return Path(hf_hub_download(*PRETRAINED[name]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(PRETRAINED)}")
    for model in parser.parse_args().names or PRETRAINED:
        print(download(model))
