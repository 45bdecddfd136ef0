"""Models as their exporters write them, with retained state, against ONNX Runtime with the state fed back by hand."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onnx_compile
import stateful_models as models
from helpers import build

CAPACITY = 40
RETAIN = ["--retain-state", "--state-capacity", CAPACITY]
# A prompt, single tokens, and more of a prompt on top of a past.
LENGTHS = [7, 1, 1, 9, 1]
GROWING = {
    "concat": lambda: models.Llama().build(),
    "group_query": lambda: models.GroupQueryLlama().build(),
    "merged": models.merged_llama,
}
SYMBOLS = [{"batch_size": 2, "seq_len": length, "ctx_len": CAPACITY} for length in (8, 1)]
SPECIALIZATIONS = {
    "flat": [{key: str(value) for key, value in symbols.items()} for symbols in SYMBOLS],
    "named": [{"name": name, "symbols": symbols} for name, symbols in zip(["Prefill", "Decode"], SYMBOLS, strict=True)],
}


def reference(model):
    return onnxruntime.InferenceSession(model.SerializeToString())


def steps(lengths, batch=1, seed=0):
    """The inputs of each run, for any of the spellings."""
    random, seen = np.random.default_rng(seed), 0
    for length in lengths:
        yield {
            "input_ids": random.integers(0, models.VOCABULARY, (batch, length)),
            "position_ids": np.tile(np.arange(seen, seen + length), (batch, 1)),
            "attention_mask": np.ones((batch, seen + length), np.int64),
            "use_cache_branch": np.array([seen > 0]),
        }
        seen += length


def run(session, feeds):
    return session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})


def fed_back(session, all_feeds, positions=0, dtype=np.float32):
    """Each run's logits, from a session that takes and returns its cache."""
    names = [value.name for value in session.get_inputs() if value.name.startswith("past")]
    cache = [np.zeros((len(all_feeds[0]["input_ids"]), models.KV_HEADS, positions, models.HEAD), dtype)] * len(names)
    for feeds in all_feeds:
        logits, *cache = run(session, feeds | dict(zip(names, cache, strict=True)))
        yield logits


def plain_logits(all_feeds):
    """All spellings have the same weights, so the plainest is the reference for each."""
    return list(fed_back(reference(models.Llama().build()), all_feeds))


def assert_close(got, expected, tolerance=2e-5):
    for step, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=f"step {step}")


def assert_decodes(session, all_feeds, tolerance=2e-5):
    assert [output.name for output in session.get_outputs()] == ["logits"]
    assert_close([run(session, feeds)[0] for feeds in all_feeds], plain_logits(all_feeds), tolerance)


def specialized(form="flat"):
    Path("specializations.json").write_text(json.dumps({"specializations": SPECIALIZATIONS[form]}, indent=4))
    return ["--specializations", "specializations.json"]


def test_the_spellings_are_one_model_to_onnxruntime():
    feeds = list(steps(LENGTHS))
    for make in GROWING.values():
        assert_close(fed_back(reference(make()), feeds), plain_logits(feeds))
    # ONNX Runtime refuses the index at which QEfficient reads rows that it has not written.
    assert_close(fed_back(reference(models.QEfficientLlama(unwritten=0).build()), feeds, CAPACITY), plain_logits(feeds))


@pytest.mark.parametrize(("spelling", "target"), [*((name, "cpu") for name in GROWING), ("concat", "opencl")])
def test_a_growing_cache_is_retained(spelling, target):
    session = onnx_compile.InferenceSession(build(GROWING[spelling](), "model.so", *RETAIN, "--target", target))
    assert_decodes(session, list(steps(LENGTHS)))
    session.reset_state()
    assert_decodes(session, list(steps([1, CAPACITY - 2, 1], batch=3, seed=1)))


@pytest.mark.parametrize("spelling", GROWING)
def test_a_run_past_the_capacity_leaves_the_cache_as_it_was(spelling):
    session = onnx_compile.InferenceSession(build(GROWING[spelling](), "model.so", *RETAIN))
    first, second = steps([CAPACITY - 2, 2])
    _, too_long = steps([CAPACITY - 2, 3], seed=1)
    before = run(session, first)
    with pytest.raises(onnx_compile.Error, match="capacity"):
        run(session, too_long)
    assert_close(before + run(session, second), plain_logits([first, second]))


@pytest.mark.parametrize("spelling", GROWING)
def test_a_cache_is_rewound_and_moved_to_another_session(spelling):
    library = build(GROWING[spelling](), "model.so", *RETAIN)
    session, other = (onnx_compile.InferenceSession(library) for _ in range(2))
    (prompt, *kept), (_, rejected) = steps([7, 2, 1], batch=2), steps([7, 4], batch=2, seed=1)
    got = run(session, prompt)
    run(session, rejected)
    session.rewind_state(7)
    got += run(session, kept[0])
    other.set_state(session.get_state())
    assert_close(got + run(other, kept[1]), plain_logits([prompt, *kept]))


def test_a_merged_decoder_starts_again_when_told_not_to_use_its_cache():
    session = onnx_compile.InferenceSession(build(models.merged_llama(), "model.so", *RETAIN))
    for seed in range(2):
        assert_decodes(session, list(steps([CAPACITY - 5, 1, 1], seed=seed)))


@pytest.mark.parametrize("spelling", GROWING)
def test_last_position_leaves_the_cache_whole(spelling):
    flags = ["--last-position", "logits", "--outputs", "logits"]
    session = onnx_compile.InferenceSession(build(GROWING[spelling](), "model.so", *RETAIN, *flags))
    feeds = list(steps(LENGTHS))
    assert_close([run(session, step)[0] for step in feeds], [logits[:, -1:] for logits in plain_logits(feeds)])


def test_sessions_of_one_library_have_their_own_state():
    library = build(models.Llama().build(), "model.so", *RETAIN)
    sessions = [onnx_compile.InferenceSession(library) for _ in range(2)]
    texts = [list(steps(LENGTHS, seed=seed)) for seed in range(2)]
    turns = [[run(*pair)[0] for pair in zip(sessions, feeds, strict=True)] for feeds in zip(*texts, strict=True)]
    for got, text in zip(zip(*turns, strict=True), texts, strict=True):
        assert_close(got, plain_logits(text))


@pytest.mark.parametrize(("form", "target"), [("flat", "cpu"), ("named", "cpu"), ("named", "opencl")])
def test_qefficient_specializations_share_one_state(form, target):
    flags = ["--retain-state", *specialized(form), "--target", target]
    session = onnx_compile.InferenceSession(build(models.QEfficientLlama().build(), "model.so", *flags))
    # Neither specialization has a length of 3.
    assert_decodes(session, list(steps([8, 8, 1, 3, 1], batch=2)))
    session.reset_state()
    assert_decodes(session, list(steps([1, 8], batch=2, seed=1)))


def test_qefficient_pads_a_prompt_with_positions_of_minus_one():
    flags = ["--retain-state", *specialized()]
    session = onnx_compile.InferenceSession(build(models.QEfficientLlama().build(), "model.so", *flags))
    prompt, *rest = steps([5, 1, 1], batch=2)
    padding = {"input_ids": 0, "position_ids": -1}
    padded = {name: np.pad(prompt[name], [(0, 0), (0, 3)], constant_values=value) for name, value in padding.items()}
    got = [run(session, padded)[0][:, :5], *(run(session, feeds)[0] for feeds in rest)]
    assert_close(got, plain_logits([prompt, *rest]))


@pytest.mark.parametrize("retained", [False, True])
def test_qefficient_keeps_its_cache_in_float16(retained):
    spelling = models.QEfficientLlama
    names = [pattern.format(*slot) for pattern in (spelling.past, spelling.present) for slot in models.SLOTS]
    Path("custom_io.yaml").write_text("".join(f" - IOName: {name}\n   Precision: float16\n\n" for name in names))
    flags = ["--io-precision", "custom_io.yaml", "--precision", "fp16", *specialized(), *["--retain-state"] * retained]
    session = onnx_compile.InferenceSession(build(spelling().build(), "model.so", *flags))
    feeds = list(steps([8, 1, 1], batch=2))
    # Float16 rounds by 5e-4, in each of some 25 products, and the logits reach 4.
    if retained:
        assert_decodes(session, feeds, tolerance=2e-2)
    else:
        assert_close(fed_back(session, feeds, CAPACITY, np.float16), plain_logits(feeds), tolerance=2e-2)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_an_lstm_fed_in_pieces_gives_what_it_gives_for_the_whole(target):
    model, x = models.lstm(), np.random.default_rng(0).standard_normal((9, 2, 24), np.float32)
    zeros = np.zeros((2, 2, 24), np.float32)
    (expected,) = reference(model).run(["y"], {"x": x, "h": zeros, "c": zeros})
    session = onnx_compile.InferenceSession(
        build(model, "model.so", "--state", "h=hn", "--state", "c=cn", "--target", target)
    )
    for cuts in ([1, 2, 6], [8]):
        assert_close([session.run(None, {"x": piece})[0] for piece in np.split(x, cuts)], np.split(expected, cuts))
        session.reset_state()
