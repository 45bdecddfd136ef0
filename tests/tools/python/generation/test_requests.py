"""Streaming, stopping, seeds, and requests that come and go."""

import concurrent.futures
from unittest import mock

import numpy as np
import pytest

import onnx_compile
from onnx_compile import Error, InvalidArgument
from onnx_compile.generation import Generator, _loading

PROMPT = "name a river"
LONG = {"max_new_tokens": 40, "eos_token_id": None}


@pytest.fixture
def llama(tiny):
    return tiny("llama_optimum")


@pytest.fixture
def runs(monkeypatch):
    """The shapes of the tokens and of the logits in each run on paged state."""
    shapes, run = [], onnx_compile.PagedSession.run

    def spy(session, sequences, names, feeds):
        results = run(session, sequences, names, feeds)
        shapes.append((feeds["input_ids"].shape, results[0].shape, session))
        return results

    monkeypatch.setattr(onnx_compile.PagedSession, "run", spy)
    return shapes


@pytest.mark.parametrize("name", ["llama_optimum", "llama_builder"])
def test_a_prompt_is_read_in_chunks_with_the_last_logits(name, tiny, runs):
    tiny(name, max_batch=7, chunk_size=5).generate([7] * 12, max_new_tokens=2, eos_token_id=None)
    assert [run[:2] for run in runs] == [((1, count), (1, 1, 32)) for count in (5, 5, 2, 1)]


def test_a_request_takes_the_place_of_one_that_ends(tiny, runs):
    generator = tiny("llama_optimum", max_batch=2)
    requests = [generator.submit([7], max_new_tokens=count, eos_token_id=None) for count in (9, 2, 3, 2)]
    requests[0].result()
    assert [tokens[0] for tokens, *_ in runs] == [2] * 7 + [1] * 2
    assert all(request.done for request in requests)


def test_pages_are_given_back(llama, runs):
    llama.generate(PROMPT, num_beams=4, **LONG)
    stream = llama.stream(PROMPT, **LONG)
    next(stream)
    session = runs[-1][2]
    assert session.pages_in_use > 0
    del stream
    llama.generate(PROMPT, max_new_tokens=1)
    assert session.pages_in_use == 0


def test_text_comes_before_the_end(llama):
    request = llama.submit(PROMPT, **LONG)
    first = next(iter(request))
    assert not request.done
    whole = request.result()
    assert whole.text == llama.tokenizer.decode(whole.tokens) == "".join(request) == str(whole)
    assert whole.text.startswith(first)
    assert (len(whole.tokens), whole.finish_reason) == (40, "length")
    assert "".join(llama.stream(PROMPT, **LONG)) == whole.text


def test_a_loop_of_steps_finishes_all_requests(llama):
    requests = [llama.submit([7], max_new_tokens=count, eos_token_id=None) for count in (5, 3)]
    assert sum(iter(llama.step, False)) == 4
    assert [request.text for request in requests] == [request.result().text for request in requests]
    assert not llama.step()


@pytest.mark.parametrize("beams", [1, 3])
def test_a_stop_string_ends_the_text(beams, llama):
    whole = llama.generate(PROMPT, num_beams=beams, **LONG).text
    stop = whole[6:9]
    cut = llama.generate(PROMPT, num_beams=beams, stop_strings=["never", stop], length_penalty=0, **LONG)
    assert cut.finish_reason == "stop"
    assert llama.tokenizer.decode(cut.tokens) == cut.text + stop
    assert beams > 1 or cut.text == whole[: whole.index(stop)]


def test_the_end_token_and_the_context_end_the_text(llama):
    assert llama.generate("why is the sky blue").finish_reason == "end"
    full = llama.generate([7] * 120, eos_token_id=None)
    assert (len(full.tokens), full.finish_reason, llama.context_length) == (8, "length", 128)


def test_a_seed_gives_one_text_alone_or_among_others(llama):
    settings = {"temperature": 1.5, "top_p": 0.9, **LONG}
    alone = [llama.generate(PROMPT, seed=seed, **settings) for seed in range(4)]
    requests = [llama.submit(PROMPT, seed=seed, **settings) for seed in range(4)]
    assert [request.result() for request in requests] == alone
    assert len({completion.text for completion in alone}) == 4
    assert llama.generate(PROMPT, **settings) != llama.generate(PROMPT, **settings)


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-300}], ids=str
)
def test_the_extremes_of_sampling_are_greedy(settings, llama):
    assert llama.generate(PROMPT, **settings, **LONG) == llama.generate(PROMPT, **LONG)


@pytest.mark.parametrize("name", ["llama_optimum", "t5"])
def test_a_request_that_is_cancelled_or_fails_leaves_the_others(name, tiny):
    generator = tiny(name)
    expected = generator.generate(PROMPT, **LONG)
    cancelled, kept = (generator.submit(PROMPT, **LONG) for _ in range(2))
    failing = generator.submit(PROMPT, no_repeat_ngram_size=1, **LONG)
    next(iter(cancelled))
    cancelled.cancel()
    assert kept.result() == expected
    assert cancelled.result().finish_reason == "cancelled"
    assert expected.text.startswith(cancelled.result().text)
    with pytest.raises(Error, match="rule out every token"):
        list(failing)


def test_an_interrupt_fails_what_was_running_and_nothing_later(llama, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    expected = llama.generate(PROMPT, **LONG)
    other = llama.submit(PROMPT, **LONG)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(onnx_compile.PagedSession, "run", interrupt)
        llama.generate(PROMPT)
    with pytest.raises(Error, match="interrupted"):
        other.result()
    assert llama.generate(PROMPT, **LONG) == expected


@pytest.mark.parametrize("name", ["llama_optimum", "t5"])
def test_threads_share_a_generator(name, tiny):
    generator, prompts = tiny(name), [PROMPT[:length] for length in range(1, 13)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        streamed = list(pool.map(lambda prompt: "".join(generator.stream(prompt, **LONG)), prompts))
    assert streamed == [generator.generate(prompt, **LONG).text for prompt in prompts]


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        (["a", "b"], {}, "generate_many"),
        ([5, 32], {}, "no token 32"),
        ([-1], {}, "no token -1"),
        ("\ud800", {}, "not Unicode"),
        ([5] * 128, {}, "128 tokens.*context_length of 128"),
        ([5] * 9, {"max_length": 9}, "pass max_new_tokens"),
        ("a", {"max_tokens": 9}, "did you mean 'max_new_tokens'"),
        ("a", {"top_p": 90}, "top_p must be a number from 0 to 1"),
        ("a", {"temperature": float("nan")}, "temperature must be"),
        ("a", {"stop_strings": ""}, "not empty"),
        ("a", {"typical_p": 0.5}, "not implemented"),
        ("a", {"num_beams": 2, "top_p": 0.5}, "beam search with sampling"),
        ("a", {"forced_bos_token_id": 99}, "token 99"),
        ("a", {"language": "en"}, "only for Whisper"),
        ([{"role": "user", "content": "a"}], {"chat": False}, "chat is False"),
        ("a", {"output_scores": True}, "no setting 'output_scores'"),
        ("a", {"chunk_size": 0}, "no setting 'chunk_size'"),
        ("a", {"_x": 1}, "no setting '_x'"),
    ],
)
def test_a_bad_request_is_refused_at_once(prompt, settings, message, llama):
    with pytest.raises(InvalidArgument, match=message):
        llama.stream(prompt, **settings)


def test_numpy_scalars_and_harmless_arguments_change_nothing(llama):
    given = llama.generate(
        PROMPT, top_k=np.uint8(5), max_new_tokens=np.uint8(255), seed=1, pad_token_id=0, use_cache=True
    )
    assert given == llama.generate(PROMPT, top_k=5, max_new_tokens=255, seed=1)


@pytest.mark.parametrize(
    ("message", "falls_back"),
    [("the model cannot be paged: why", True), ("--paged-state is for CPUs", True), ("internal error", False)],
)
def test_only_a_refusal_to_page_leads_to_retained_state(message, falls_back, edited, monkeypatch):
    monkeypatch.setattr(_loading, "PagedSession", mock.Mock(side_effect=Error(message)))
    monkeypatch.setattr(_loading, "_open", mock.Mock(side_effect=Error("retained")))
    with pytest.raises(Error, match="retained" if falls_back else message):
        Generator(edited("llama_optimum"))
