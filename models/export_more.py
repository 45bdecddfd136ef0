"""Export nine architectures outside the suite: python export_more.py OUT [NAME ...]

They show whether the speed carries over from the suite. As there, the sizes are the published ones and the weights are
seeded. Writes OUT/<name>/model.onnx and OUT/<name>/inputs.npz.
"""

from collections.abc import Callable

import torch
import transformers as hf

from export_suite import Workload, image, main, plain, text


class LstmLanguageModel(torch.nn.Module):
    """The medium model of Zaremba, Sutskever and Vinyals, "Recurrent Neural Network Regularization"."""

    def __init__(self, vocabulary: int = 10_000, width: int = 650) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(vocabulary, width)
        self.lstm = torch.nn.LSTM(width, width, num_layers=2, batch_first=True)
        self.head = torch.nn.Linear(width, vocabulary)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embedding(ids))[0])


def efficientnet_b0_batch8() -> Workload:
    config = hf.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, image_size=224, hidden_dim=1280, num_labels=1000
    )
    model = hf.EfficientNetForImageClassification(config)
    # The library spells this as a pooling window far larger than the picture, which OpenVINO refuses.
    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    # The library starts the scales of its batch norms near zero, where the picture would not reach the output.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_parameters()
    return plain(model, {"pixel_values": torch.randn(8, 3, 224, 224)}, dynamo=False)


def deberta_v3_xsmall() -> Workload:
    config = hf.DebertaV2Config(
        vocab_size=128_100,
        hidden_size=384,
        num_hidden_layers=12,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
    )
    return plain(hf.DebertaV2Model(config), text(), dynamo=False)


def mobilevit_small_batch8() -> Workload:
    model = hf.MobileViTForImageClassification(hf.MobileViTConfig(num_labels=1000))
    # The library's small weights would leave nothing of the picture after so many convolutions.
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
    return plain(model, {"pixel_values": torch.randn(8, 3, 256, 256)}, dynamo=False)


MORE: dict[str, Callable[[], Workload]] = {
    "convnext_tiny": lambda: plain(hf.ConvNextForImageClassification(hf.ConvNextConfig(num_labels=1000)), image()),
    "efficientnet_b0_batch8": efficientnet_b0_batch8,
    "lstm_language_model": lambda: Workload(LstmLanguageModel(), {"input_ids": text()["input_ids"]}, dynamo=False),
    "wav2vec2_base": lambda: plain(
        hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config()), {"input_values": torch.randn(1, 16_000)}, dynamo=False
    ),
    "swin_tiny": lambda: plain(hf.SwinForImageClassification(hf.SwinConfig(num_labels=1000)), image(), dynamo=False),
    "deberta_v3_xsmall": deberta_v3_xsmall,
    "bit_50": lambda: plain(hf.BitForImageClassification(hf.BitConfig(num_labels=1000)), image()),
    "mobilevit_small_batch8": mobilevit_small_batch8,
    "segformer_b0": lambda: plain(hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=150)), image(512)),
}

if __name__ == "__main__":
    main(MORE, __doc__)
