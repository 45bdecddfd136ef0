"""Sampling, elementary functions and classical models."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from operators.examples import Example, Input, boxes, floats, ints, node, rng, x

ML = "ai.onnx.ml"


def leafwise_forest(trees: int, leaves: int, features: int, classes: int) -> dict[str, Any]:
    """As LightGBM grows them: lopsided, with a way for missing values, and each for one class."""
    tree_ids: list[int] = []
    node_ids: list[int] = []
    firsts: list[int] = []
    for tree in range(trees):
        first_child, open_leaves = [0], [0]
        for _ in range(leaves - 1):
            newest = min(int(rng.geometric(0.25)), len(open_leaves))
            first_child[open_leaves.pop(-newest)] = len(first_child)
            open_leaves += [len(first_child), len(first_child) + 1]
            first_child += [0, 0]
        tree_ids += [tree] * len(first_child)
        node_ids += range(len(first_child))
        firsts += first_child
    owner, first = np.array(tree_ids), np.array(firsts)
    leaf = first == 0
    return {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_featureids": rng.integers(0, features, len(first)).tolist(),
        "nodes_values": floats(len(first)).tolist(),
        "nodes_modes": ["LEAF" if is_leaf else "BRANCH_LEQ" for is_leaf in leaf],
        "nodes_truenodeids": firsts,
        "nodes_falsenodeids": np.where(leaf, 0, first + 1).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(first)).tolist(),
        "class_treeids": owner[leaf].tolist(),
        "class_nodeids": np.array(node_ids)[leaf].tolist(),
        "class_ids": (owner[leaf] % classes).tolist(),
        "class_weights": floats(int(leaf.sum()), scale=0.1).tolist(),
        "classlabels_int64s": list(range(classes)),
        "post_transform": "SOFTMAX",
    }


def more_examples() -> Iterator[tuple[str, Example]]:
    volume, twice = x(1, 16, 24, 48, 48, dynamic=(2, 3, 4)), np.array([1, 1, 2, 2, 2], np.float32)
    yield "resize_trilinear", node("Resize", volume, None, twice, mode="linear")
    frame = x(1, 720, 1280, 3, dynamic=(1, 2))
    yield "resize_frame_channels_last", node("Resize", frame, None, None, ints(1, 360, 640, 3), mode="linear")
    grid = np.stack(np.meshgrid(np.linspace(-1, 1, 640), np.linspace(-1, 1, 360)), -1)[None].astype(np.float32)
    flow = Input(grid + floats(1, 360, 640, 2, scale=0.01))
    yield "warp_photo", node("GridSample", x(1, 3, 360, 640), flow, padding_mode="border", align_corners=1)
    regions = x(2, 64, 100, 136), Input(boxes(100, 400), (0,)), Input(rng.integers(0, 2, 100), (0,))
    yield "roi_align_adaptive", node("RoiAlign", *regions, output_height=14, output_width=14, spatial_scale=0.25)
    yield "inverse_sinh", node("Asinh", x(300, 2000, dynamic=(0,)))
    bases = Input(np.abs(floats(400, 500, dtype=np.float64)))
    yield "power_float64", node("Pow", bases, floats(500, dtype=np.float64))
    rows = np.where(rng.uniform(size=(1000, 60)) < 0.1, np.float32("nan"), floats(1000, 60))
    trees = leafwise_forest(500, 63, 60, 5)
    yield "trees_lopsided", node("TreeEnsembleClassifier", Input(rows, (0,)), outputs=2, domain=ML, **trees)
    keys = rng.integers(0, 10**12, 20000)
    codes = {"keys_int64s": keys.tolist(), "values_int64s": list(range(len(keys)))}
    yield "label_encoder", node("LabelEncoder", Input(rng.choice(keys, 5000), (0,)), domain=ML, **codes)
    few = x(1, 256, 200, 272), Input(boxes(10, 200), (0,)), Input(np.zeros(10, np.int64), (0,))
    yield "roi_align_few_regions", node("RoiAlign", *few, output_height=7, output_width=7, sampling_ratio=2)
    yield "remainder_float64", node("Mod", x(500, 1000, dtype=np.float64), x(500, 1000, dtype=np.float64), fmod=1)
    dividends, divisors = (rng.integers(1, limit, (500, 1000)).astype(np.int32) for limit in (10**6, 100))
    yield "integer_division", node("Div", Input(dividends), Input(divisors))
