"""Strings, sequences, optionals and maps, through Python and `run`."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import onnx_compile
from helpers import build, cli

WORDS = np.array([["Grüße aus  Köln", ""], [" a--b---c ", "ΑΒΓ-ḁ"]], dtype=object)
RAGGED = [np.float32([1, 2, 3]), np.float32([]), np.float32([4]), np.float32([5, 6])]


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> {graph}')


def assert_same(actual, expected):
    if isinstance(expected, list):
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


def assert_agrees(graph, *all_feeds):
    reference = onnxruntime.InferenceSession(parse(graph).SerializeToString())
    session = onnx_compile.InferenceSession(build(parse(graph)))
    for ours, theirs in zip(session.get_outputs(), reference.get_outputs(), strict=True):
        assert ours.type == theirs.type
    for feeds in all_feeds:
        assert_same(session.run(None, feeds), reference.run(None, feeds))


def test_strings_go_through_views():
    assert_agrees(
        """m (string[n, 2] x, int64[k] at) => (string[] joined, string[] picked, bool[] same, int64[] shape) {
            more = Constant<value = string[1, 2] {"a longer one than the rest", ""}>()
            all = Concat<axis = 0>(x, more)
            joined = StringConcat(all, more)
            turned = Transpose(all)
            same = Equal(x, more)
            chosen = Where(same, more, x)
            picked = Gather<axis = 1>(turned, at)
            shape = Shape(chosen)
        }""",
        {"x": WORDS, "at": np.int64([2, 0, -2])},
        {"x": WORDS[:1], "at": np.int64([])},
    )


@pytest.mark.parametrize(("delimiter", "most"), [("", -1), ("", 1), ("--", -1), ("-", 2), (" ", 0)])
def test_string_split_follows_python(delimiter, most):
    attributes = f'delimiter = "{delimiter}"' + (f", maxsplit = {most}" if most >= 0 else "")
    graph = f"m (string[n] x) => (string[] parts, int64[] count) {{ parts, count = StringSplit<{attributes}>(x) }}"
    parts, count = onnx_compile.InferenceSession(build(parse(graph))).run(None, {"x": WORDS.ravel()})
    expected = [text.split(delimiter or None, most) for text in WORDS.flat]
    assert count.tolist() == [len(row) for row in expected]
    assert parts.tolist() == [row + [""] * (max(count) - len(row)) for row in expected]


def test_case_changes_beyond_ascii():
    graph = """m (string[n] x) => (string[] y) {
        y = StringNormalizer<case_change_action = "UPPER", stopwords = ["ÄRGER"]>(x)
    }"""
    session = onnx_compile.InferenceSession(build(parse(graph)))
    assert session.run(None, {"x": ["köln", "ärger", "αβγ ḁ 1 😀"]})[0].tolist() == ["KÖLN", "ΑΒΓ Ḁ 1 😀"]
    assert session.run(None, {"x": ["Ärger"]})[0].tolist() == [""]


def test_labels_and_maps():
    assert_agrees(
        """m (string[n] x) => (int64[] code, string[] name, seq(map(string, float)) scores) {
            code = ai.onnx.ml.LabelEncoder<keys_strings = ["cat", "", "catfish"], values_int64s = [5, 6, 7]>(x)
            name = ai.onnx.ml.CategoryMapper<cats_int64s = [7, 5], cats_strings = ["b", "a"], default_string="?">(code)
            hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["dog", "cat"]>(x)
            scores = ai.onnx.ml.ZipMap<classlabels_strings = ["is a dog", "is a cat"]>(hot)
        }""",
        {"x": np.array(["cat", "catfish", "dog", "", "catfishes", "ca"], dtype=object)},
    )


def test_sequences_of_any_length():
    assert_agrees(
        """m (seq(float[k]) s, float[n] x, int64 at) => (seq(float[k]) t, float[] item, float[] all, int64 length) {
            longer = SequenceInsert(s, x, at)
            item = SequenceAt(longer, at)
            t = SequenceErase(longer)
            all = ConcatFromSequence<axis = 0>(longer)
            length = SequenceLength(t)
        }""",
        *({"s": RAGGED[:size], "x": np.float32([9, 8]), "at": np.array(at)} for size, at in [(4, 1), (3, -2), (1, 0)]),
    )


def test_split_along_a_dynamic_axis():
    assert_agrees(
        "m (float[2, n] x, int64 size) => (seq(float[2, k]) s) { s = SplitToSequence<axis = 1>(x, size) }",
        *({"x": np.arange(2 * n, dtype=np.float32).reshape(2, n), "size": np.array(3)} for n in (7, 1)),
    )


def test_optionals():
    graph = """m (optional(float[n]) x) => (bool present, optional(float[n]) same) {
        present = OptionalHasElement(x)
        same = Identity(x)
    }"""
    session = onnx_compile.InferenceSession(build(parse(graph)))
    assert session.get_inputs()[0].type == "optional(tensor(float))"
    assert_same(session.run(None, {"x": RAGGED[0]}), [np.array(True), RAGGED[0]])
    assert_same(session.run(None, {"x": None}), [np.array(False), None])
    assert_same(session.run(None, {}), [np.array(False), None])


def test_wrong_values_are_errors():
    graph = """m (seq(float[k]) s, int64 at, optional(string[1]) word) => (float[] item, string[] held) {
        item = SequenceAt(s, at)
        held = OptionalGetElement(word)
    }"""
    session = onnx_compile.InferenceSession(build(parse(graph)))
    good = {"s": RAGGED, "at": 0, "word": ["a"]}
    for change, message in [
        ({"at": 4}, "out of range"),
        ({"s": [np.zeros((1, 1), np.float32)]}, "another rank"),
        ({"s": RAGGED[0]}, "list of arrays"),
        ({"word": None}, "the optional is empty"),
        ({"word": [1]}, "only strings"),
        ({"word": [["a"]]}, "shape"),
    ]:
        with pytest.raises(onnx_compile.Error, match=message):
            session.run(None, good | change)
    assert_same(session.run(None, good), [RAGGED[0], np.array(["a"], dtype=object)])


def test_npz_files_hold_strings_and_sequences():
    graph = """m (string[2, 2] x, float[3] v) => (string[] y, seq(float[1]) s) {
        y = StringConcat(x, x)
        s = SplitToSequence(v)
    }"""
    np.savez("in.npz", x=np.asfortranarray(WORDS.astype(str)), v=RAGGED[0])
    cli("run", build(parse(graph)), "--inputs", "in.npz", "--outputs", "out.npz")
    outputs = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert outputs == {"y": (WORDS * 2).tolist(), "s/0": [1], "s/1": [2], "s/2": [3]}
