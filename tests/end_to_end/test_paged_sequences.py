"""Sequences that join, leave, fork and rewind, and the pages that they take."""

import copy
import gc
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import onnx_compile
from helpers import AFFINE, build
from onnx_compile import InvalidArgument, OutOfPages, PagedSession

PAGE, CAPACITY, TOKENS = 4, 300, 10
# Token t is the vector (t, 1). A query gives weights to all the keys of its sequence, and so shows any that is wrong.
AVERAGING = f"""
averaging (int64[batch, new] ids, float[batch, 1, old, 2] past)
    => (float[batch, 1, new, 2] y, float[batch, 1, ?, 2] present)
    <float[{TOKENS}, 2] table = {{{", ".join(f"{token}, 1" for token in range(TOKENS))}}}, int64[1] one = {{1}}> {{
    rows = Gather(table, ids)
    x = Unsqueeze(rows, one)
    y, present = Attention <scale = 0.01> (x, x, x, , past, past)
}}"""


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    flags = ["--paged-state", "--page-size", PAGE, "--state-capacity", CAPACITY]
    return build(AVERAGING, tmp_path_factory.mktemp("paged") / "averaging.so", *flags)


@pytest.fixture
def session(artifact):
    return PagedSession(artifact, threads=2)


def extend(session, texts, tokens):
    """Runs the sequences that `texts` maps to what they have so far, checks the results, and adds the tokens."""
    (y,) = session.run(list(texts), None, {"ids": np.array(tokens)})
    for text, added, got in zip(texts.values(), tokens, y[:, 0], strict=True):
        text.extend(added)
        keys = np.stack([text, np.ones(len(text))], 1)
        weights = np.exp(0.01 * keys[-len(added) :] @ keys.T)
        np.testing.assert_allclose(got, weights @ keys / weights.sum(1, keepdims=True), rtol=1e-5)


def started(session, tokens):
    sequence, text = session.new_sequence(), []
    extend(session, {sequence: text}, [tokens])
    return sequence, text


def test_a_random_history(session):
    random, texts = np.random.default_rng(1), {}
    for _ in range(600):
        action = random.choice(["join", "fork", "rewind", "leave", "run"], p=[0.06, 0.12, 0.12, 0.17, 0.53])
        some = [list(texts)[k] for k in random.permutation(len(texts))[: random.integers(1, 6)]]
        if action == "join" or not some:
            texts[session.new_sequence()] = []
        elif action == "fork":
            texts[some[0].fork()] = list(texts[some[0]])
        elif action == "rewind":
            del texts[some[0]][random.integers(len(texts[some[0]]) + 1) :]
            some[0].rewind(len(texts[some[0]]))
        elif action == "leave":
            some[0].close()
            del texts[some[0]]
        elif (count := random.choice([1, 1, 2, 7, 40])) + max(len(texts[each]) for each in some) <= CAPACITY:
            extend(session, {each: texts[each] for each in some}, random.integers(0, TOKENS, (len(some), count)))
        assert [sequence.length for sequence in texts] == list(map(len, texts.values()))
        pages = [-(-len(text) // PAGE) for text in texts.values()]
        assert max(pages, default=0) <= session.pages_in_use <= sum(pages)
        assert session.pages_allocated <= 4 * session.pages_in_use + 3


def test_a_fork_shares_its_prefix(session):
    original, text = started(session, [1, 2, 3, 4, 5, 6, 7, 8, 9, 0])
    forks = {original.fork(): list(text) for _ in range(3)}
    assert session.pages_in_use == 3
    # All but the last to write copy the page that is partly filled.
    session.max_pages = 6
    extend(session, {original: text, **forks}, [[1], [2], [3], [4]])
    assert session.pages_in_use == 6


def test_memory_follows_the_tokens(session):
    assert (session.page_size, session.capacity, session.page_bytes) == (PAGE, CAPACITY, PAGE * 2 * 4)
    long, _ = started(session, [3] * 200)
    short, text = started(session, [1, 2, 3, 4, 5])
    assert (session.pages_in_use, session.pages_allocated) == (52, 52)
    del long
    gc.collect()
    assert (session.pages_in_use, session.pages_allocated) == (2, 2)
    with short:
        extend(session, {short: text}, [[6]])
    assert session.pages_allocated == 0


@pytest.mark.parametrize(
    ("tokens", "error", "message"),
    [
        ([[1] * 9] * 2, OutOfPages, "needs 5 more, and 2 of at most 6 are in use"),
        ([[1] * 3, [1, 1, TOKENS]], onnx_compile.Error, "out of range"),
        ([[1] * (CAPACITY - 5)] * 2, InvalidArgument, "more than the capacity of 300"),
        ([[1]], InvalidArgument, "a batch of 1, and the run has 2 sequences"),
        (np.zeros((2, 0), np.int64), InvalidArgument, "axis 1 must be from 1"),
    ],
)
def test_a_run_that_fails_leaves_every_sequence_intact(artifact, tokens, error, message):
    session = PagedSession(artifact, max_pages=6)
    first, text = started(session, [1, 2, 3, 4, 5, 6])
    second = first.fork()
    second.rewind(5)
    with pytest.raises(error, match=message):
        session.run([first, second], None, {"ids": np.array(tokens)})
    assert (first.length, second.length) == (6, 5)
    assert session.pages_in_use == (3 if message == "out of range" else 2)
    extend(session, {first: text, second: text[:5]}, [[7], [8]])


def test_wrong_calls_are_refused(artifact, session):
    sequence, _ = started(session, [1, 2])
    closed, feeds = session.new_sequence(), {"ids": np.ones((2, 1), np.int64)}
    closed.close()
    calls = {
        "that of an earlier row": lambda: session.run([sequence, sequence], None, feeds),
        "is closed": lambda: session.run([sequence, closed], None, feeds),
        "another session": lambda: session.run([sequence, PagedSession(artifact).new_sequence()], None, feeds),
        "must be a list": lambda: session.run(sequence, None, feeds),
        "at least one": lambda: session.run([], None, feeds),
        "the sequence has 2": lambda: sequence.rewind(3),
        "max_pages cannot be 0": lambda: PagedSession(artifact, max_pages=0),
        "in Python a PagedSession": lambda: onnx_compile.InferenceSession(artifact).run(None, feeds),
        "only sequences have state": lambda: onnx_compile.InferenceSession(artifact).get_state(),
        "compile it with --paged-state": lambda: PagedSession(build(AFFINE)),
    }
    for message, call in calls.items():
        with pytest.raises(InvalidArgument, match=message):
            call()
    with pytest.raises(TypeError, match="fork"):
        copy.copy(sequence)
    assert sequence.length == 2


def test_threads_take_turns(session):
    def decode(token):
        sequence, text = started(session, [token])
        for step in range(30):
            extend(session, {sequence: text}, [[(token + step) % TOKENS]])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, range(8)))
    assert session.pages_in_use == 0


def test_the_c_calls(artifact):
    Path("main.c").write_text("""
    #include "averaging.h"
    #define EXPECT(condition) if (!(condition)) return __LINE__
    int main(void) {
      onnxc_model* model;
      onnxc_session* session;
      onnxc_sequence_id ids[2], later;
      onnxc_page_usage usage = {sizeof usage, 0, 0, 0, 0, 0, 0};
      const int64_t tokens[] = {0, 0}, prompt[] = {1, 1}, step[] = {2, 1}, six = 6;
      onnxc_value input = onnxc_input("ids", ONNXC_INT64, 2, prompt, &six), output = onnxc_output("y", NULL, 0);
      EXPECT(!averaging_load(NULL, &model, NULL) && !averaging_create_session(model, NULL, &session, NULL));
      EXPECT(!averaging_create_sequence(session, &ids[0], NULL));
      EXPECT(!averaging_run_sequences(session, ids, 1, &input, 1, &output, 1, NULL));
      EXPECT(!averaging_fork_sequence(session, ids[0], &ids[1], NULL) && !averaging_set_page_limit(session, 1, NULL));
      input = onnxc_input("ids", ONNXC_INT64, 2, step, tokens);
      EXPECT(averaging_run_sequences(session, ids, 2, &input, 1, &output, 1, NULL) == ONNXC_OUT_OF_PAGES);
      EXPECT(!averaging_set_page_limit(session, 0, NULL) && !averaging_rewind_sequence(session, ids[1], 0, NULL));
      EXPECT(!averaging_run_sequences(session, ids, 2, &input, 1, &output, 1, NULL));
      EXPECT(((const float*)output.data)[0] == 3 && ((const float*)output.data)[2] == 0);
      EXPECT(averaging_get_sequence_length(session, ids[0]) == 2);
      EXPECT(!averaging_get_page_usage(session, &usage, NULL) && usage.pages_in_use == 2);
      EXPECT(!averaging_free_sequence(session, ids[1], NULL) && !averaging_create_sequence(session, &later, NULL));
      EXPECT(later != ids[1] && averaging_get_sequence_length(session, ids[1]) == ONNXC_UNKNOWN);
      EXPECT(averaging_free_sequence(session, ids[1], NULL) == ONNXC_INVALID_ARGUMENT);
      EXPECT(averaging_free_sequence(session, 0, NULL) == ONNXC_INVALID_ARGUMENT);
      averaging_free_session(session);
      averaging_free_model(model);
      return 0;
    }\n""")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{artifact.parent}"]
    subprocess.run(["clang-19", *flags, "main.c", artifact, f"-Wl,-rpath,{artifact.parent}"], check=True)
    assert subprocess.run(["./a.out"], check=False).returncode == 0
