"""Scores across games, after Agarwal et al. (2021). An agent's sample is one array of seeds for each game."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """With a 95% interval, unless a game has fewer than ``MIN_SEEDS``."""

    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(games: Sequence[np.ndarray]) -> Estimate:
    """The mean of the middle half of all runs."""
    return _estimate(games, lambda *drawn, axis: stats.trim_mean(np.concatenate(drawn, axis), 0.25, axis))


def chance_of_beating(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Estimate:
    """That a run of the first agent outscores one of the second on a game picked at random. A tie counts half."""

    def chance(*drawn: np.ndarray, axis: int) -> np.ndarray:
        pairs = zip(drawn[: len(first)], drawn[len(first) :], strict=True)
        return np.mean([np.sign(ours[..., None] - theirs[..., None, :]).mean((-2, -1)) for ours, theirs in pairs], 0) / 2 + 0.5

    return _estimate([*first, *second], chance)


def _estimate(strata: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    """Seeds are drawn again within each stratum."""
    value = float(statistic(*strata, axis=-1))
    if min(map(len, strata)) < MIN_SEEDS:
        return Estimate(value)
    interval = stats.bootstrap(strata, statistic, n_resamples=_RESAMPLES, method="percentile", axis=-1, rng=0)
    return Estimate(value, *map(float, interval.confidence_interval))
