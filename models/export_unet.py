"""Export a U-Net for open_sizes.py in tools/bench: python export_unet.py OUT

It has the form of Ronneberger, Fischer and Brox's, with padded convolutions and half the channels, and seeded weights.
"""

import torch

from export_suite import Workload, image, main


def double_convolution(inputs: int, outputs: int) -> torch.nn.Sequential:
    layers = torch.nn.Sequential()
    for channels in inputs, outputs:
        convolution = torch.nn.Conv2d(channels, outputs, 3, padding=1)
        layers.extend([convolution, torch.nn.BatchNorm2d(outputs), torch.nn.ReLU()])
    return layers


class Level(torch.nn.Module):
    """One resolution, with `depth` coarser ones inside it."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.encode = double_convolution(inputs, width)
        if depth > 0:
            up = torch.nn.ConvTranspose2d(2 * width, width, 2, stride=2)
            self.coarser = torch.nn.Sequential(torch.nn.MaxPool2d(2), Level(width, 2 * width, depth - 1), up)
            self.decode = double_convolution(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip: torch.Tensor = self.encode(x)
        return self.decode(torch.cat([skip, self.coarser(skip)], dim=1)) if self.depth > 0 else skip


def unet() -> Workload:
    return Workload(torch.nn.Sequential(Level(3, 32, 4), torch.nn.Conv2d(32, 4, 1)), image(256), dynamo=False)


if __name__ == "__main__":
    main({"unet": unet}, __doc__)
