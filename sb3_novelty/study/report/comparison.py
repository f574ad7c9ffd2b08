"""Compare agents: on each env, and across the envs of a suite."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_novelty.study.families import Atari
from sb3_novelty.study.report.measures import coverage
from sb3_novelty.study.report.published import random_and_human
from sb3_novelty.study.report.results import Result, comparable, group
from sb3_novelty.study.report.statistics import chance_of_beating, interquartile_mean, mean

Row = dict[str, Any]


@dataclass
class Suite:
    """Envs across which scores may be pooled.

    :param protocol: The one that they share. ``None``: each env has its own.
    :param finals: For each agent and env, the seeds' scores at the length that the env's runs share.
    :param anchors: For each env that all the agents have played, the scores that count as 0 and 1.
    """

    protocol: str | None
    finals: dict[str, dict[str, np.ndarray]]
    horizons: dict[str, int]
    anchors: dict[str, tuple[float, float]]

    def normalised(self, agent: str) -> list[np.ndarray]:
        return [(self.finals[agent][game] - low) / (high - low) for game, (low, high) in self.anchors.items()]


def suite_keys(results: list[Result]) -> dict[str, str | None]:
    """For each protocol, that of its suite. Envs other than Atari's differ in their wrappers as a matter of course."""
    others = [run for run in results if not isinstance(run.family, Atari)]
    one_each = len({(run.game, run.protocol) for run in others}) == len({run.game for run in others})
    return {run.protocol: run.protocol for run in results} | ({run.protocol: None for run in others} if one_each else {})


def suites(results: list[Result]) -> list[Suite]:
    found, keys = [], suite_keys(results)
    for protocol, runs in group(results, lambda run: keys[run.protocol]).items():
        suite, by_game = Suite(protocol, {}, {}, {}), group(runs, lambda run: run.game)
        for game, members in by_game.items():
            pooled, suite.horizons[game] = comparable(members)
            for agent, seeds in group(pooled, lambda run: run.agent).items():
                suite.finals.setdefault(agent, {})[game] = np.array([run.final_score(suite.horizons[game]) for run in seeds])
        for game, members in by_game.items():
            if suite.finals and all(game in games for games in suite.finals.values()):
                suite.anchors[game] = _anchors(members)
        found.append(suite)
    return found


def _anchors(runs: list[Result]) -> tuple[float, float]:
    family = runs[0].family
    if known := random_and_human(runs[0].game) if isinstance(family, Atari) else family.score_range:
        return known
    seen = np.concatenate([run.scores for run in runs])
    # Where all the scores are the same, each counts as 0.
    return seen.min(), seen.min() + (np.ptp(seen) or 1)


def comparison_rows(results: list[Result]) -> list[Row]:
    """A row for each env and agent, with the env's runs cut to one length."""
    rows: list[Row] = []
    for (game, protocol), rivals in group(results, lambda run: (run.game, run.protocol)).items():
        pooled, horizon = comparable(rivals)
        for agent, seeds in group(pooled, lambda run: run.agent).items():
            score = mean(np.array([run.final_score(horizon) for run in seeds]))
            firsts = np.array([run.first_reward() for run in seeds])
            firsts[firsts > horizon] = np.inf
            cells = [np.interp(horizon, curve.index, curve) for curve in map(coverage, seeds) if len(curve)]
            rows.append(
                {
                    **{"env": game, "agent": agent, "protocol": protocol, "seeds": len(seeds), "steps": horizon},
                    **{"score": score.value, "low": score.low, "high": score.high},
                    "first_reward": None if np.isnan(firsts).any() else float(np.median(firsts)),
                    "cells": float(np.mean(cells)) if len(cells) == len(seeds) else None,
                }
            )
    return rows


def aggregate_rows(results: list[Result]) -> tuple[list[Row], list[Row]]:
    """Each agent's interquartile mean of normalised scores, and each pair's chance. Each suite stands alone."""
    means, chances = [], []
    for suite in suites(results):
        for agent, games in suite.finals.items() if suite.anchors else []:
            estimate = interquartile_mean(suite.normalised(agent))._asdict()
            means.append({"protocol": suite.protocol, "agent": agent, **estimate, **_basis([*suite.anchors], suite, [games])})
        for (rival, theirs), (agent, ours) in itertools.combinations(suite.finals.items(), 2):
            if both := [game for game in ours if game in theirs]:
                chance = chance_of_beating([ours[game] for game in both], [theirs[game] for game in both])
                basis = _basis(both, suite, [ours, theirs])
                chances.append({"protocol": suite.protocol, "agent": agent, "beats": rival, **chance._asdict(), **basis})
    return means, chances


def too_short_to_compare(results: list[Result]) -> list[Result]:
    """The runs that the comparisons leave out."""
    left_out = []
    for rivals in group(results, lambda run: (run.protocol, run.game)).values():
        pooled, _ = comparable(rivals)
        left_out += [run for run in rivals if run not in pooled]
    return left_out


def _basis(games: list[str], suite: Suite, agents: list[dict[str, np.ndarray]]) -> Row:
    lengths = sorted({suite.horizons[game] for game in games})
    return {
        "fewest_seeds": min(len(finals[game]) for finals in agents for game in games),
        "games": ", ".join(games),
        "steps": " to ".join(f"{steps:,}" for steps in dict.fromkeys([lengths[0], lengths[-1]])),
    }
