"""Chooses a token from its scores.

A run of the model leaves the CPU's caches cold, and each call of NumPy then takes some 10 microseconds. So there are
few calls, and they sort only the values of likely tokens. The token is looked up by its value at the end.
"""

import math
from random import Random

import numpy as np

from .._errors import Error
from ._settings import Settings

_TINY = float(np.finfo(np.float32).tiny)
# A pass over the vocabulary costs about as much as sorting a few thousand weights, so there are few, far apart.
_FLOORS = (2.0**-7, 2.0**-11, 2.0**-15, _TINY)


def likeliest(scores: np.ndarray) -> int:
    token = int(scores.argmax())  # A NaN wins.
    if scores[token] == -np.inf:
        raise Error("the settings rule out every token")
    if not math.isfinite(scores[token]):
        raise Error(f"the model gives {scores[token]} as the score of token {token}")
    return token


def among_best(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices, in rising order, of the `count` best scores and of any that equal the last of those."""
    if count >= len(scores):
        return np.arange(len(scores))
    return np.flatnonzero(scores >= np.partition(scores, -count)[-count])


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return np.asarray(shifted)


def _weights(scores: np.ndarray, best: float, temperature: float) -> np.ndarray:
    """In proportion to the probabilities, with 1 for the best."""
    with np.errstate(over="ignore", under="ignore"):
        weights: np.ndarray = scores - best
        if temperature != 1:
            weights /= max(temperature, _TINY)
        np.exp(weights, out=weights)
    return weights


def _heaviest(weights: np.ndarray, wanted_sum: float, least: float) -> np.ndarray:
    """In falling order: enough of the largest weights to reach the sum, or all those from `least` up."""
    for floor in _FLOORS:
        above = weights[(weights >= floor).nonzero()]
        if floor <= least or above.sum() >= wanted_sum:
            break
    above.sort()
    return above[::-1]


def sample(scores: np.ndarray, settings: Settings, random: Random) -> int:
    """Applies the temperature, top-k, top-p and min-p, in that order."""
    draw, has_cutoff = random.random(), settings.top_p < 1 or settings.min_p > 0
    # How far down the falling probabilities this has to look.
    share = settings.top_p if has_cutoff else draw
    if 0 < settings.top_k < len(scores):
        values, falling = scores, scores.copy()
        falling.partition(-settings.top_k)
        falling[-settings.top_k :].sort()
        falling = falling[: -settings.top_k - 1 : -1]
        best = falling[0] if math.isfinite(falling[0]) else scores[likeliest(scores)]
        weights = _weights(falling, best, settings.temperature)
        bounds = weights.cumsum(dtype=np.float64)
        total = float(bounds[-1])
    else:
        values = _weights(scores, scores[likeliest(scores)], settings.temperature)
        total = float(values.sum())
        falling = weights = _heaviest(values, share * total, settings.min_p)
        bounds = weights.cumsum(dtype=np.float64)

    rank = min(int(bounds.searchsorted(share * total)), len(bounds) - 1)
    if settings.min_p:
        rank = min(rank, int(np.count_nonzero(weights >= settings.min_p)) - 1)
    if has_cutoff:
        rank = int(bounds.searchsorted(draw * bounds[rank]))
    (equals,) = (values == falling[rank]).nonzero()
    return int(equals[0 if len(equals) == 1 else random.randrange(len(equals))])
