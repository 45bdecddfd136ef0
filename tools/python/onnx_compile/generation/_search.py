"""Greedy decoding, sampling and beam search, each as a coroutine that knows only its own prompt."""

from random import Random

import numpy as np

from ._decoder import Cache, Search, Step
from ._rules import Rules
from ._sampling import among_best, likeliest, log_softmax, sample
from ._text import FinishReason, Text


def search(cache: Cache, prompt: list[int], rules: Rules, text: Text) -> Search[FinishReason]:
    """Adds the answer to `text`. The cache may hold the start of the prompt already."""
    if rules.settings.num_beams == 1:
        yield from _follow_one(cache, prompt, rules, text)
    else:
        for token in (yield from _search_beams(cache, prompt, rules, text)):
            text.add(token)
    return "end" if text.tokens[-1] in rules.settings.eos_token_id else "length"


def _follow_one(cache: Cache, prompt: list[int], rules: Rules, text: Text) -> Search[None]:
    settings = rules.settings
    random = Random(None if settings.seed is None else int(settings.seed)) if settings.samples else None
    history = np.empty(rules.max_length, np.int64)
    history[: len(prompt)] = prompt
    for length in range(len(prompt), rules.max_length):
        (scores,) = yield Step(cache, history[None, cache.length : length])
        rules.apply(history[:length], scores)
        history[length] = token = sample(scores, settings, random) if random else likeliest(scores)
        text.add(token)
        if token in settings.eos_token_id or text.stopped:
            return


def _search_beams(cache: Cache, prompt: list[int], rules: Rules, text: Text) -> Search[list[int]]:
    """Transformers' beam search.

    Each step ranks all continuations of the beams by their summed log-probability. Of the best `num_beams`, those that
    end are set aside, with that sum divided by a power of their length. The best `num_beams` that do not end go on.
    """
    settings = rules.settings
    width = settings.num_beams
    # Enough that `width` go on even if every beam ends in every way.
    candidate_count = width * max(2, 1 + len(settings.eos_token_id))
    beams, sums = np.array([prompt], np.int64), np.zeros(1, np.float32)
    ended: list[tuple[float, list[int]]] = []
    while True:
        scores = log_softmax((yield Step(cache, beams[:, cache.length :])))
        for beam, row in zip(beams, scores, strict=True):
            rules.apply(beam, row)
        if settings.renormalize_logits:
            scores = log_softmax(scores)
        totals = (scores + sums[:, None]).ravel()
        likeliest(totals)  # Refuses a NaN, and having no way to go on.
        candidates = among_best(totals, candidate_count)
        candidates = candidates[np.argsort(-totals[candidates], kind="stable")[:candidate_count]]

        length, going_on = beams.shape[1] + 1, []
        for rank, candidate in enumerate(candidates[totals[candidates] > -np.inf].tolist()):
            parent, token = divmod(candidate, scores.shape[1])
            answer = [*beams[parent, len(prompt) :].tolist(), token]
            if not (token in settings.eos_token_id or length == rules.max_length or text.would_stop(answer)):
                going_on.append(candidate)
            elif rank < width:
                ended.append((float(totals[candidate]) / len(answer) ** settings.length_penalty, answer))
        ended = sorted(ended, key=lambda entry: -entry[0])[:width]
        sums = totals[going_on[:width]]
        if not going_on or (len(ended) == width and not _may_overtake(float(sums[0]), length, ended[-1][0], rules)):
            return ended[0][1]
        parents, tokens = np.divmod(going_on[:width], scores.shape[1])
        beams = np.column_stack([beams[parents], tokens])
        cache.reorder(parents.tolist())


def _may_overtake(best_sum: float, length: int, worst_ended: float, rules: Rules) -> bool:
    """Only "never" allows for a beam that improves its score by growing."""
    settings = rules.settings
    if settings.early_stopping is True:
        return False
    if settings.early_stopping == "never" and settings.length_penalty > 0:
        length = rules.max_length
    return bool(best_sum / (length - rules.prompt_length) ** settings.length_penalty > worst_ended)
