"""A library's own code for Python gives what the package's code gives, which older libraries depend on."""

import gc
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from helpers import build
from onnx_compile import InferenceSession, InvalidArgument, _library, _runner

MODEL = """
<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
labels (string[n] words, float[n, 2] scores) => (
    string[n] same, seq(map(string, float)) named, seq(map(int64, float)) numbered,
    float[n, 2] twice, int64[2, m] places
) {
    same = Identity(words)
    named = ai.onnx.ml.ZipMap<classlabels_strings = ["yes", "nö"]>(scores)
    numbered = ai.onnx.ml.ZipMap<classlabels_int64s = [-7, 1000000]>(scores)
    twice = Add(scores, scores)
    places = NonZero(scores)
}
"""


def feeds_of(words):
    scores = np.arange(2 * len(words), dtype=np.float32).reshape(-1, 2)
    return {"words": np.array(words, dtype=object), "scores": scores}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(onnx.parser.parse_model(MODEL), tmp_path_factory.mktemp("native") / "model.so")


@pytest.fixture(params=["native", "python"])
def session(request, library, monkeypatch):
    if request.param == "native":
        monkeypatch.delattr(_runner.Runner, "_run_in_python")
    else:
        monkeypatch.setattr(_library, "find_entry", lambda library: None)
    return InferenceSession(library, threads=1)


@pytest.mark.parametrize("words", [[], [""], ["a", "größer", b"bytes", "\N{SNOWMAN}" * 50], ["many"] * 3000])
def test_strings_and_maps(session, words):
    feeds = feeds_of(words)
    same, named, numbered, twice, places = session.run(None, feeds)
    assert same.dtype == object
    assert same.tolist() == [word.decode() if isinstance(word, bytes) else word for word in words]
    assert named == [{"yes": a, "nö": b} for a, b in feeds["scores"].tolist()]
    assert numbered == [{-7: a, 1000000: b} for a, b in feeds["scores"].tolist()]
    assert_array_equal(twice, 2 * feeds["scores"], strict=True)
    assert_array_equal(places, np.nonzero(feeds["scores"]))


@pytest.mark.parametrize("words", [["b", "a"], np.array(["b", "a"]), np.array(["a", "b"], dtype=object)[::-1]])
def test_any_form_of_strings(session, words):
    twice, same = session.run(["twice", "same"], {"words": words, "scores": [[1, 2], [3, 4]]})
    assert (same.tolist(), twice.tolist()) == (["b", "a"], [[2, 4], [6, 8]])


def test_strings_that_are_left_to_the_package(library):
    session = InferenceSession(library, threads=1)
    assert session.run(["same"], feeds_of(["\udcff", b"\xfe"]))[0].tolist() == ["\udcff", "\udcfe"]
    with pytest.raises(InvalidArgument, match="only strings"):
        session.run(None, feeds_of(["a", 1]))


def test_runs_leak_nothing(session):
    feeds = feeds_of(["one", "two", "three"])
    wrong = {**feeds, "scores": np.zeros((3, 5), np.float32)}
    watched = [*feeds.values(), *wrong.values(), feeds["words"][0], feeds["scores"].dtype, np.ndarray]

    def run_often():
        for _ in range(300):
            session.run(None, feeds)
            with pytest.raises(InvalidArgument):
                session.run(None, wrong)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(item) for item in watched]

    tracemalloc.start()
    sizes, references = zip(*(run_often() for _ in range(4)), strict=True)
    tracemalloc.stop()
    assert references[-1] == references[0]
    # The interpreter's caches grow now and then, and a leak in every round.
    assert min(np.diff(sizes)) < 4000
