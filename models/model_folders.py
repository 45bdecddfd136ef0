"""The command line of the scripts that write a folder for each model: python SCRIPT OUT [NAME ...]"""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
# Writes a model's files into the folder, and returns inputs for it.
Maker = Callable[[Path], Feeds]


def write_folders(makers: Mapping[str, Maker], description: str | None, inputs_file: str = "inputs.npz") -> None:
    """The inputs are written last, so a folder that has them is complete and is left as it is."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(makers)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in makers]:
        parser.error(f"no model is named {unknown[0]}")
    for name in args.names or makers:
        folder = args.out / name
        if not (folder / inputs_file).exists():
            folder.mkdir(parents=True, exist_ok=True)
            feeds: dict[str, Any] = makers[name](folder)
            np.savez(folder / inputs_file, **feeds)
        print(folder, flush=True)
