"""Quantize models with ONNX Runtime's tools, as their users do.

python quantize.py int8 SUITE OUT     MiniLM (dynamic) and ResNet-50 (QDQ) from the suite, to OUT/<name>/
python quantize.py nbits MODEL OUT    the MatMuls of MODEL as 4-bit MatMulNBits, to the file OUT
"""

import argparse
import logging
import os
import shutil
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# After the setting above.
from onnxruntime import quantization

Feeds = dict[str, np.ndarray]

# Weights are unsigned because ONNX Runtime's sums of int8 saturate on CPUs without VNNI.
UNSIGNED = quantization.QuantType.QUInt8


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.batches = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def quantize_dynamic(model: Path, out: Path) -> None:
    quantization.quantize_dynamic(onnx.load(model), out, weight_type=UNSIGNED)


def quantize_static(model: Path, out: Path, feeds: Feeds, operators: list[str] | None = None) -> None:
    quantization.quantize_static(
        onnx.load(model),
        out,
        Calibration(feeds),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=operators,
        activation_type=UNSIGNED,
        weight_type=UNSIGNED,
    )


def quantize_suite(suite: Path, out: Path) -> None:
    for source, name, static in (("minilm_dynamic", "minilm_int8", False), ("resnet50", "resnet50_int8", True)):
        model, inputs, folder = suite / source / "model.onnx", suite / source / "inputs.npz", out / name
        folder.mkdir(parents=True, exist_ok=True)
        if static:
            quantize_static(model, folder / "model.onnx", dict(np.load(inputs)))
        else:
            quantize_dynamic(model, folder / "model.onnx")
        shutil.copyfile(inputs, folder / "inputs.npz")
        print(folder)


def quantize_nbits(model: Path, out: Path, accuracy_level: int | None = None) -> None:
    """An accuracy level of 4 allows an engine to round the activations to int8; with none, they stay float32."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.INFO)
    quantizer = MatMulNBitsQuantizer(onnx.load(model), block_size=32, is_symmetric=True, accuracy_level=accuracy_level)
    quantizer.process()
    onnx.save(quantizer.model.model, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["int8", "nbits"])
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--accuracy-level", type=int, help="for nbits: 4 allows int8 activations")
    args = parser.parse_args()
    if args.kind == "int8":
        quantize_suite(args.source, args.out)
    else:
        quantize_nbits(args.source, args.out, args.accuracy_level)
