"""Train the demo model, a small transformer that reads a handwritten digit row by row: python train.py

Writes model.onnx and held_out.npz beside this file. Needs the packages of tools/requirements/export.txt.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent
SIDE, BRIGHTEST, CLASSES = 8, 16, 10
LAYERS, WIDTH, HEADS = 6, 48, 3
EPOCHS, BATCH = 40, 64


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(rows)
        heads = [
            projection(normed).reshape(-1, SIDE, HEADS, WIDTH // HEADS).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        ]
        attended = functional.scaled_dot_product_attention(*heads)
        rows = rows + self.mix(attended.transpose(1, 2).reshape(-1, SIDE, WIDTH))
        return rows + self.mlp(self.mlp_norm(rows))


class DigitReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(SIDE, WIDTH)
        self.positions = nn.Parameter(0.5 * torch.randn(SIDE, WIDTH))
        self.layers = nn.Sequential(*(Layer() for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        rows = self.layers(self.embed(images / BRIGHTEST) + self.positions)
        return self.head(self.norm(rows).mean(dim=1))


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            noisy = images[batch] + 2 * torch.randn_like(images[batch])
            optimizer.zero_grad()
            functional.cross_entropy(model(noisy), labels[batch], label_smoothing=0.02).backward()
            optimizer.step()
            schedule.step()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(
        digits.images.astype(np.float32), digits.target, test_size=0.2, random_state=0, stratify=digits.target
    )
    model = DigitReader()
    train(model, torch.from_numpy(images), torch.from_numpy(labels))
    model.eval()
    logits = model(torch.from_numpy(test_images)).detach().numpy()
    print(f"held-out accuracy {np.mean(logits.argmax(axis=1) == test_labels):.1%}")
    np.savez_compressed(FOLDER / "held_out.npz", images=test_images, labels=test_labels, logits=logits)
    torch.onnx.export(
        model,
        (torch.from_numpy(images[:2]),),
        str(FOLDER / "model.onnx"),
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=18,
        # The newer exporter records stack traces, with this machine's paths, in the file.
        dynamo=False,
    )


if __name__ == "__main__":
    main()
