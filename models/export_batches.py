"""Export text models as services run them, on padded batches: python export_batches.py OUT [NAME ...]

Batch and length stay dynamic. About 60% of each batch is real tokens, as when texts are sorted by length first.
Writes OUT/<name>/model.onnx and OUT/<name>/inputs.npz.
"""

from collections.abc import Callable

import torch
import transformers as hf

from export_suite import Workload, main, plain


class MeanPooled(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor]:
        states, mask = self.model(input_ids=input_ids, attention_mask=attention_mask)[0], attention_mask[..., None]
        return (torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1).clamp(min=1)),)


def on_padded_batch(model: torch.nn.Module, batch: int, length: int) -> Workload:
    mask = (torch.arange(length) < torch.linspace(0.2 * length, length, batch)[torch.randperm(batch), None]).long()
    inputs = {"input_ids": torch.randint(5, 1000, (batch, length)) * mask, "attention_mask": mask}
    workload = plain(model, inputs, dynamo=False)
    workload.dynamic_axes = {name: {0: "batch", 1: "sequence"} for name in inputs} | {"output": {0: "batch"}}
    return workload


def minilm() -> hf.PretrainedConfig:
    return hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536, num_labels=1)


BATCHES: dict[str, Callable[[], Workload]] = {
    "embedder": lambda: on_padded_batch(MeanPooled(hf.BertModel(minilm())), 32, 48),
    "reranker": lambda: on_padded_batch(hf.BertForSequenceClassification(minilm()), 12, 160),
}

if __name__ == "__main__":
    main(BATCHES, __doc__)
