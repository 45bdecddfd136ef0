"""Export a decoder whose layers are a `torch.compiler.nested_compile_region`: python export_newest_torch.py OUT

The exporter writes such a region as a function, and by default inlines it again, so there is a model of each
kind. The decoder is a small Llama with random weights and a KV cache, whose batch, length and past length stay open.
Writes OUT/<name>/model.onnx and inputs.npz.
"""

from functools import partial
from pathlib import Path
from unittest import mock

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from model_folders import Feeds, write_folders

VOCABULARY, WIDTH, HIDDEN_WIDTH, LAYERS = 1000, 256, 688, 4
HEADS, KEY_HEADS, HEAD_WIDTH = 8, 2, 32


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.feed_forward_norm = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.projection = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD_WIDTH, bias=False)
        self.output = nn.Linear(HEADS * HEAD_WIDTH, WIDTH, bias=False)
        self.gate, self.up = nn.Linear(WIDTH, HIDDEN_WIDTH, bias=False), nn.Linear(WIDTH, HIDDEN_WIDTH, bias=False)
        self.down = nn.Linear(HIDDEN_WIDTH, WIDTH, bias=False)

    @torch.compiler.nested_compile_region
    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor, past_keys: Tensor, past_values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        heads = self.projection(self.attention_norm(x)).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
        queries, keys, values = heads.split([HEADS, KEY_HEADS, KEY_HEADS], 1)
        keys, values = torch.cat([past_keys, rotate(keys, cos, sin)], 2), torch.cat([past_values, values], 2)
        mixed = functional.scaled_dot_product_attention(rotate(queries, cos, sin), keys, values, mask, enable_gqa=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        normed = self.feed_forward_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), keys, values


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(VOCABULARY, WIDTH), nn.RMSNorm(WIDTH, 1e-5)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.register_buffer("frequencies", 1e4 ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH))

    def forward(self, ids: Tensor, past: list[Tensor]) -> list[Tensor]:
        seen = past[0].shape[2]
        positions = torch.arange(seen, seen + ids.shape[1])[:, None]
        angles, mask = positions * self.frequencies, torch.arange(seen + ids.shape[1]) <= positions
        x, cos, sin, present = self.embedding(ids), angles.cos(), angles.sin(), []
        for layer, past_keys, past_values in zip(self.layers, past[::2], past[1::2], strict=True):
            x, keys, values = layer(x, cos, sin, mask, past_keys, past_values)
            present += [keys, values]
        return [self.head(self.norm(x)), *present]


def inputs(batch: int, length: int, seen: int) -> tuple[Tensor, list[Tensor]]:
    past = [torch.randn(batch, KEY_HEADS, seen, HEAD_WIDTH) for _ in range(2 * LAYERS)]
    return torch.randint(VOCABULARY, (batch, length)), past


def export(folder: Path, keep_functions: bool) -> Feeds:
    torch.manual_seed(0)
    decoder = Decoder().eval().requires_grad_(False)
    for parameter in decoder.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    slots = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
    names = ["input_ids", *(f"past_key_values.{slot}" for slot in slots)]
    sample = inputs(batch=2, length=3, seen=5)
    batch, length, seen = (torch.export.Dim(name, max=4096) for name in ("batch", "length", "past_length"))
    open_sizes = ({0: batch, 1: length}, [{0: batch, 2: seen}] * len(slots))
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    path = folder / "model.onnx"
    options = {"dynamic_shapes": open_sizes, "input_names": names, "output_names": outputs, "verbose": False}
    if keep_functions:
        # Each of these would inline the region: Dynamo, which sees one call at a time; the optimizer; and the
        # conversion between opsets, which runs even for the opset that the exporter writes.
        with (
            torch._dynamo.config.patch(inline_single_use_invoke_subgraph=False),
            mock.patch("onnxscript.version_converter.convert_version"),
        ):
            torch.onnx.export(decoder, sample, path, optimize=False, opset_version=18, **options)
        if not any(len(function.output) == 3 for function in onnx.load(path, load_external_data=False).functions):
            raise SystemExit(f"PyTorch {torch.__version__} did not keep the layer as a function")
    else:
        torch.onnx.export(decoder, sample, path, **options)
    ids, past = inputs(batch=3, length=7, seen=11)
    return {name: tensor.numpy() for name, tensor in zip(names, [ids, *past], strict=True)}


if __name__ == "__main__":
    write_folders(
        {
            "nested_regions_as_functions": partial(export, keep_functions=True),
            "nested_regions": partial(export, keep_functions=False),
        },
        __doc__,
    )
