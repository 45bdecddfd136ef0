"""Set image models with an open height and width beside their pinned forms: python open_sizes.py SUITE [NAME ...]

The models in SUITE have fixed sizes and one input of rank 4, with its channels first. No typical size is given.
"""

import argparse
import sys
from pathlib import Path

import onnx

import race


def open_sides(model: onnx.ModelProto) -> None:
    (image,) = model.graph.input
    for side, name in zip(image.type.tensor_type.shape.dim[2:], ("height", "width"), strict=True):
        side.dim_param = name
    # The other shapes in the file were inferred from the fixed ones.
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")


def compare(folder: Path, scratch: Path, args: argparse.Namespace) -> float:
    """The speed of the open form over that of the pinned one."""
    model = onnx.load(folder / "model.onnx")
    open_sides(model)
    onnx.save(model, scratch / "open.onnx")
    opened, pinned = scratch / "open.so", scratch / "pinned.so"
    race.time_command(race.compile_command(scratch / "open.onnx", opened, args))
    race.time_command(race.compile_command(folder / "model.onnx", pinned, args))
    share = race.time_ratio(folder, pinned, opened, args)
    print(f"{folder.name:22} open sizes have {share:.0%} of the pinned speed", flush=True)
    return share


def main() -> int:
    parser = race.suite_parser(__doc__)
    parser.add_argument("--at-least", type=float, default=0.0, help="fail if any model is below this share")
    args = parser.parse_args()
    return int(min(race.on_each_model(args, compare).values()) < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
