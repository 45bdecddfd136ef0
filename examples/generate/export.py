"""Export a causal language model from Hugging Face, with its cache as inputs and outputs: python export.py FOLDER

Writes FOLDER/model.onnx, the tokenizer and the configurations. Batch, length and past length all stay dynamic, so the
one file both reads a prompt and decodes. The names are those that Optimum and Transformers.js use.
"""

import argparse
import warnings
from pathlib import Path

import torch
import transformers

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Decoder(torch.nn.Module):
    """Takes and returns the cache as plain tensors: a key and a value for each layer."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> list[torch.Tensor]:
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            # The first update of a layer would put a Concat with an empty tensor into the graph.
            cache.update(key, value, layer)
            cache.layers[layer].keys, cache.layers[layer].values = key, value
        logits = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def export_decoder(model: torch.nn.Module, path: Path) -> None:
    # The sample's sizes differ and are above 1, or tracing would take the model's short cuts for them.
    batch, length, past = 2, 3, 5
    with torch.no_grad():
        layers = model(torch.zeros(batch, past, dtype=torch.long), use_cache=True).past_key_values.layers
    cache = {
        f"{index}.{kind}": tensor
        for index, layer in enumerate(layers)
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }
    inputs = {
        "input_ids": torch.zeros(batch, length, dtype=torch.long),
        "attention_mask": torch.ones(batch, past + length, dtype=torch.long),
        "position_ids": torch.arange(past, past + length).repeat(batch, 1),
        **{f"past_key_values.{slot}": tensor for slot, tensor in cache.items()},
    }
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch_size", 1: "total_sequence_length"}
    for slot in cache:
        axes[f"past_key_values.{slot}"] = {0: "batch_size", 2: "past_sequence_length"}
        axes[f"present.{slot}"] = {0: "batch_size", 2: "total_sequence_length"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Decoder(model).eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["logits", *(f"present.{slot}" for slot in cache)],
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
        )


def export(repository: str, folder: Path) -> None:
    transformers.AutoTokenizer.from_pretrained(repository).save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    model.config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)
    # Under another name first, so that an interrupted export is not taken for a finished one.
    export_decoder(model, folder / "partial.onnx")
    (folder / "partial.onnx").rename(folder / "model.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a repository or a folder; default: %(default)s")
    args = parser.parse_args()
    export(args.model, args.folder)
