"""The report's tables, as rows of plain values."""

import csv
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.published import published_scores, random_and_human, reference_curves
from sb3_novelty.study.report.results import LAST_EPOCHS, Result, comparable, group
from sb3_novelty.study.report.statistics import chance_of_beating, interquartile_mean

Row = dict[str, Any]
_SCORE_COLUMNS = (
    *("game", "agent", "protocol", "source", "seeds", "steps"),
    *("last_10_epochs", "deviation_over_seeds", "average", "deviation", "best", "note"),
)


def score_rows(results: list[Result], with_bonus: bool) -> list[Row]:
    """The original report's first table or, ``with_bonus``, its second: our rows for a game, then other people's."""
    rows = []
    for game, runs in group(results, lambda result: result.game).items():
        agents = group(runs, lambda result: (result.protocol, result.agent)).values()
        longest = max(comparable(seeds)[1] for seeds in agents)
        ours = [_own_row(seeds, longest) for seeds in agents if seeds[0].has_bonus == with_bonus and comparable(seeds)[0]]
        if ours:
            blank = {**dict.fromkeys(_SCORE_COLUMNS), "game": game}
            rows += [{**blank, **row} for row in [*ours, *_random_rows(runs), *_published_rows(game, with_bonus)]]
    return rows


def _summary(curves: np.ndarray, final_scores: list[float]) -> Row:
    """Each figure is taken for each seed, and then averaged."""
    return {
        "seeds": len(curves),
        "last_10_epochs": np.mean(final_scores),
        "deviation_over_seeds": np.std(final_scores, ddof=1) if len(curves) > 1 else None,
        "average": np.nanmean(curves, 1).mean(),
        "deviation": np.nanstd(curves, 1).mean(),
        "best": np.nanmax(curves, 1).mean(),
    }


def _own_row(seeds: list[Result], longest: int) -> Row:
    pooled, horizon = comparable(seeds)
    notes = {
        "shorter than others": horizon < longest,
        "unfinished": not all(run.finished for run in pooled),
        "longer seeds cut to this length": any(run.scored_steps > horizon for run in pooled),
        f"{len(seeds) - len(pooled)} of {len(seeds)} seeds not yet this far": len(pooled) < len(seeds),
        f"under {LAST_EPOCHS} epochs": horizon < LAST_EPOCHS * EPOCH,
    }
    return {
        **{"agent": seeds[0].agent, "protocol": seeds[0].protocol, "source": "measured", "steps": horizon},
        **_summary(
            pd.concat([run.scores for run in pooled], axis=1).sort_index().loc[:horizon].to_numpy().T,
            [run.final_score(horizon) for run in pooled],
        ),
        "note": "; ".join(note for note, holds in notes.items() if holds),
    }


def _random_rows(runs: list[Result]) -> list[Row]:
    rows = []
    for protocol, members in group(runs, lambda result: result.protocol).items():
        # Agents that share a seed play the same warm-up.
        by_seed = group(members, lambda result: result.seed).values()
        games = [score for twins in by_seed for score in max((run.random_scores for run in twins), key=len)]
        figures = {"average": np.mean(games), "deviation": np.std(games), "best": max(games)} if games else {}
        note = f"{len(games):,} single games of the warm-up" if games else "no game ended within a warm-up"
        rows.append({"agent": "random player", "protocol": protocol, "source": "measured", **figures, "note": note})
    return rows


def _published_rows(game: str, with_bonus: bool) -> list[Row]:
    scores = published_scores(game).replace(np.nan, None).to_dict("records")
    rows = [{**row, "game": game} for row in scores if (row["agent"] != "DQN") == with_bonus]
    if not with_bonus and len(reference := reference_curves(game)):
        horizon = reference.index[-1]
        summary = _summary(reference.to_numpy().T, reference.loc[horizon - LAST_EPOCHS * EPOCH + 1 :].mean().tolist())
        rows.append({"agent": "DQN", "source": "nnabla-rl", "steps": horizon, **summary, "note": "scored every 5 epochs"})
    if anchors := random_and_human(game):
        rows += [
            {"agent": name, "source": "dqn_zoo", "average": score}
            for name, score in zip(("random player", "human"), anchors, strict=True)
        ]
    return rows


def aggregate_rows(results: list[Result]) -> tuple[list[Row], list[Row]]:
    """Each agent's human-normalised interquartile mean, and each pair's chance. Each protocol stands alone."""
    means, chances = [], []
    for protocol, runs in group(results, lambda result: result.protocol).items():
        # For each agent and game, the seeds' final scores at the length that the game's runs share.
        finals: dict[str, dict[str, np.ndarray]] = {}
        horizons = {}
        for game, members in group(runs, lambda result: result.game).items():
            pooled, horizons[game] = comparable(members)
            for agent, seeds in group(pooled, lambda result: result.agent).items():
                finals.setdefault(agent, {})[game] = np.array([run.final_score(horizons[game]) for run in seeds])

        anchors = {game: found for game in horizons if (found := random_and_human(game))}
        shared = [game for game in anchors if all(game in games for games in finals.values())]
        for agent, games in finals.items() if shared else []:
            normalised = [(games[game] - anchors[game][0]) / (anchors[game][1] - anchors[game][0]) for game in shared]
            basis = _basis(shared, horizons, [games])
            means.append({"protocol": protocol, "agent": agent, **interquartile_mean(normalised)._asdict(), **basis})
        for (rival, theirs), (agent, ours) in itertools.combinations(finals.items(), 2):
            if both := [game for game in ours if game in theirs]:
                chance = chance_of_beating([ours[game] for game in both], [theirs[game] for game in both])
                basis = _basis(both, horizons, [ours, theirs])
                chances.append({"protocol": protocol, "agent": agent, "beats": rival, **chance._asdict(), **basis})
    return means, chances


def too_short_to_compare(results: list[Result]) -> list[Result]:
    """The runs that ``aggregate_rows`` leaves out."""
    rivals = group(results, lambda result: (result.protocol, result.game)).values()
    return [run for runs in rivals for run in runs if not 0 < comparable(runs)[1] <= run.scored_steps]


def _basis(games: list[str], horizons: dict[str, int], agents: list[dict[str, np.ndarray]]) -> Row:
    lengths = sorted({horizons[game] for game in games})
    return {
        "fewest_seeds": min(len(finals[game]) for finals in agents for game in games),
        "games": ", ".join(games),
        "steps": " to ".join(f"{steps:,}" for steps in dict.fromkeys([lengths[0], lengths[-1]])),
    }


def _identity(run: Result) -> Row:
    return {"game": run.game, "agent": run.agent, "protocol": run.protocol, "seed": run.seed}


def run_rows(results: list[Result], root: Path) -> list[Row]:
    return [
        {
            **_identity(run),
            "steps": run.steps,
            "state": "finished" if run.finished else "unfinished",
            "evaluations": len(run.scores),
            "hours": run.seconds and run.seconds / 3600,
            "peak_gb": run.peak_bytes and run.peak_bytes / 1e9,
            "folder": str(run.folder.relative_to(root)),
        }
        for run in results
    ]


def evaluation_rows(results: list[Result]) -> list[Row]:
    return [{**_identity(run), "step": step, "mean_score": score} for run in results for step, score in run.scores.items()]


def write_csv(path: Path, rows: list[Row]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:.8g}"
        # A spreadsheet would run such a name as a formula.
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([rows[0], *([cell(value) for value in row.values()] for row in rows)])
