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


def mean(seeds: np.ndarray) -> Estimate:
    return _estimate([seeds], np.mean)


def mean_band(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of the mean at each point, for a row of points for each seed. It is NaN where seeds are too few."""
    known, count = np.isfinite(curves), len(curves)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES // 4).astype(float)
    weights = draws @ known
    # A draw may hold none of the seeds that have come this far, and then stands at their mean.
    overall = np.nansum(curves, 0) / np.maximum(known.sum(0), 1)
    means = np.where(weights > 0, draws @ np.nan_to_num(curves) / np.maximum(weights, 1), overall)
    low, high = np.where(known.sum(0) >= MIN_SEEDS, np.quantile(means, [0.025, 0.975], axis=0), np.nan)
    return low, high


def performance_profile(games: Sequence[np.ndarray], thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs that score at least each threshold, with each game weighed alike; and its 95% interval."""
    rng, reached = np.random.default_rng(0), [seeds[:, None] >= thresholds for seeds in games]
    shares = np.mean([each.mean(0) for each in reached], 0)
    if min(map(len, games)) < MIN_SEEDS:
        return shares, shares, shares
    draws = [
        rng.multinomial(len(each), np.full(len(each), 1 / len(each)), _RESAMPLES // 4) @ each / len(each) for each in reached
    ]
    low, high = np.quantile(np.mean(draws, 0), [0.025, 0.975], axis=0)
    return shares, low, high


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
