"""Random trees against a walk in Python, and large tables of labels against a dict."""

import operator

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from helpers import build
from onnx_compile import InferenceSession

# In the order of TreeEnsemble's modes.
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne, lambda x, members: x in members]
EQUAL, MEMBER = 4, 6
AVERAGE, SUM, MIN, MAX = range(4)
# Features and thresholds are both drawn from these, so that they often tie.
NUMBERS = [-np.inf, -2.0, -1.0, -0.0, 0.0, 2.0**-149, 0.5, 1.0, 2.0, 3.0, np.inf, np.nan]
FEATURES = 7


def session_for(op, x, result_type, **attributes):
    node = onnx.helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    given = onnx.helper.make_tensor_value_info("x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]])
    result = onnx.helper.make_tensor_value_info("y", onnx.helper.np_dtype_to_tensor_dtype(np.dtype(result_type)), None)
    opsets = [onnx.helper.make_opsetid("", 23), onnx.helper.make_opsetid("ai.onnx.ml", 5)]
    model = onnx.helper.make_model(onnx.helper.make_graph([node], op, [given], [result]), opset_imports=opsets)
    return InferenceSession(build(model), threads=3)


class Forest:
    """A child is (is a leaf, its number)."""

    def __init__(self, modes, features=range(FEATURES)):
        self.random, self.modes, self.features = np.random.default_rng(1), modes, features
        self.nodes, self.leaves, self.roots = [], [], []

    def leaf(self, target, weight=None):
        self.leaves.append((target, float(self.random.integers(1, 99)) / 8 if weight is None else weight))
        return 1, len(self.leaves) - 1

    def branch(self, mode, feature, split, if_true, if_false):
        self.nodes.append((mode, feature, split, int(self.random.integers(2)), if_true, if_false))
        return 0, len(self.nodes) - 1

    def subtree(self, depth, targets):
        """One side has the whole depth, and the other at most 2."""
        if depth == 0:
            return self.leaf(int(self.random.choice(targets)))
        depths = self.random.permutation([depth - 1, self.random.integers(min(depth, 3))])
        mode = int(self.random.choice(self.modes))
        split = self.random.choice(NUMBERS[:-1], 4).tolist() if mode == MEMBER else float(self.random.choice(NUMBERS))
        children = [self.subtree(side, targets) for side in depths]
        return self.branch(mode, int(self.random.choice(self.features)), split, *children)

    def vote(self, row, child):
        while not child[0]:
            mode, feature, split, true_if_missing, if_true, if_false = self.nodes[child[1]]
            passes = TESTS[mode](row[feature], split) or (true_if_missing and np.isnan(row[feature]))
            child = if_true if passes else if_false
        return self.leaves[child[1]]

    def scores(self, row, targets, aggregate):
        votes = [self.vote(row, root) for root in self.roots]
        combine = [lambda weights: sum(weights) / len(votes), sum, min, max][aggregate]
        return [combine([weight for target, weight in votes if target == own] or [0]) for own in range(targets)]

    def check(self, targets, aggregate=SUM, dtype=np.float32):
        """Gives the scores, and those that are expected."""
        modes, features, splits, missing, if_true, if_false = zip(*self.nodes, strict=True)
        attributes = {
            "nodes_modes": np.array(modes, np.uint8),
            "nodes_splits": np.array([0 if isinstance(split, list) else split for split in splits], dtype),
            "leaf_weights": np.array([weight for _, weight in self.leaves], dtype),
        }
        if members := [number for split in splits if isinstance(split, list) for number in [*split, np.nan]]:
            attributes["membership_values"] = np.array(members, dtype)
        x = self.random.choice(NUMBERS, (277, FEATURES)).astype(dtype)
        session = session_for(
            *("TreeEnsemble", x, dtype),
            **{name: onnx.numpy_helper.from_array(array) for name, array in attributes.items()},
            nodes_featureids=features,
            nodes_missing_value_tracks_true=missing,
            nodes_trueleafs=[child[0] for child in if_true],
            nodes_truenodeids=[child[1] for child in if_true],
            nodes_falseleafs=[child[0] for child in if_false],
            nodes_falsenodeids=[child[1] for child in if_false],
            leaf_targetids=[target for target, _ in self.leaves],
            tree_roots=[number for _, number in self.roots],
            n_targets=targets,
            aggregate_function=aggregate,
        )
        (scores,) = session.run(None, {"x": x})
        expected = np.array([self.scores(row, targets, aggregate) for row in x.tolist()])
        assert_allclose(scores, expected, rtol=1e-6)
        for rows in (0, 1, 8, 13):
            assert_array_equal(session.run(None, {"x": x[:rows]})[0], scores[:rows])
        return scores, expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("targets", "aggregate"), [(1, SUM), (3, AVERAGE), (23, MIN), (2, MAX)])
def test_every_kind_of_test_in_trees_of_any_depth(targets, aggregate, dtype):
    forest = Forest(range(len(TESTS)))
    forest.roots = [forest.subtree(depth, range(targets)) for depth in [1, 2, 3, 40, 4, 5, 3, 2, 17, 1, 6]]
    forest.check(targets, aggregate, dtype)


def test_many_trees_that_each_vote_for_one_target():
    forest = Forest([0], features=[2, 6])
    forest.roots = [forest.subtree(2, [tree % 3]) for tree in range(800)]
    forest.check(targets=4)


def test_classes_with_equally_many_votes_tie():
    forest = Forest([0])
    forest.roots = [forest.subtree(2, [0, 1]) for _ in range(300)]
    forest.leaves = [(target, float(np.float32(1 / 300))) for target, _ in forest.leaves]
    scores, expected = forest.check(targets=2)
    ties = expected[:, 0] == expected[:, 1]
    assert ties.any()
    assert_array_equal(scores[ties, 0], scores[ties, 1])


def test_a_set_written_as_a_chain_of_equalities():
    forest = Forest([EQUAL])
    for weights in ([1, 1, 1, 1], [2, 2, 4, 2]):
        chain = forest.subtree(2, [0])
        for category, weight in zip([3.0, -1.0, 0.0, 0.5], weights, strict=True):
            chain = forest.branch(EQUAL, 1, category, forest.leaf(0, weight), chain)
        forest.roots.append(chain)
    forest.check(targets=1)


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("special_keys", [0, 3])
def test_a_large_label_encoder(dtype, special_keys):
    random = np.random.default_rng(1)
    special = [-0.0, np.nan, np.inf] if np.dtype(dtype).kind == "f" else [0, np.iinfo(dtype).min]
    keys = np.concatenate([random.integers(-900, 900, 1000).astype(dtype), np.array(special[:special_keys], dtype)])
    x = np.concatenate([np.arange(-1000, 1000).astype(dtype), np.array(special, dtype)])
    # Of equal keys the last counts, and NaN equals NaN.
    places = {repr(key + 0): place for place, key in enumerate(keys.tolist())}
    keys_tensor, values = onnx.numpy_helper.from_array(keys), list(range(len(keys)))
    session = session_for("LabelEncoder", x, np.int64, keys_tensor=keys_tensor, values_int64s=values, default_int64=-7)
    assert session.run(None, {"x": x})[0].tolist() == [places.get(repr(key + 0), -7) for key in x.tolist()]
