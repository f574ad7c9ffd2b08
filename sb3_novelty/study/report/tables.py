"""The report's tables, as rows of plain values."""

import csv
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_novelty.study.families import LAST_EPOCHS, Atari
from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.comparison import Row
from sb3_novelty.study.report.labels import Labels
from sb3_novelty.study.report.published import published_scores, random_and_human, reference_curves, reference_final_scores
from sb3_novelty.study.report.results import Result, comparable, group

_NAMED_IN_LATEX = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"\\text{name}{{}}" for sign, name in _NAMED_IN_LATEX.items()}
)
_SCORE_COLUMNS = (
    *("game", "agent", "protocol", "source", "seeds", "steps"),
    *("last_10_epochs", "deviation_over_seeds", "average", "deviation", "best", "note"),
)


def score_rows(results: list[Result], with_bonus: bool) -> list[Row]:
    """For each Atari game, our rows and then other people's."""
    rows = []
    for game, runs in group((run for run in results if isinstance(run.family, Atari)), lambda run: run.game).items():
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
            [run.final_score(horizon, LAST_EPOCHS * EPOCH) for run in pooled],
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
        summary = _summary(reference.to_numpy().T, reference_final_scores(game, horizon).tolist())
        note = f"scored every 5 epochs, and interpolated for the last {LAST_EPOCHS}"
        rows.append({"agent": "DQN", "source": "nnabla-rl", "steps": horizon, **summary, "note": note})
    if anchors := random_and_human(game):
        rows += [
            {"agent": name, "source": "dqn_zoo", "average": score}
            for name, score in zip(("random player", "human"), anchors, strict=True)
        ]
    return rows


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


def as_figure(value: float | None) -> str:
    """At least three significant figures."""
    if value is None or math.isinf(value):
        return "" if value is None else "never"
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


def write_latex(path: Path, rows: list[Row], labels: Labels) -> None:
    """The comparison, for the package booktabs."""
    lines = [
        r"\begin{tabular}{llrrlrr}",
        r"\toprule",
        r"Env & Agent & Seeds & Score & 95\% interval & First reward & Cells \\",
    ]
    for before, row in zip([None, *rows], rows, strict=False):
        is_first = before is None or before["env"] != row["env"]
        interval = "" if row["low"] is None else f"[{as_figure(row['low'])}, {as_figure(row['high'])}]"
        numbers = [
            str(row["seeds"]),
            as_figure(row["score"]),
            interval,
            as_figure(row["first_reward"]),
            as_figure(row["cells"]),
        ]
        names = [labels.env(row["env"]) if is_first else "", labels.agent(row["agent"], row["protocol"])]
        cells = [f"{{{name.translate(_LATEX)}}}" for name in names] + [number.replace("-", "$-$") for number in numbers]
        lines += [*[r"\midrule"] * is_first, " & ".join(cells) + r" \\"]
    path.write_text("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), encoding="utf-8")


def write_csv(path: Path, rows: list[Row]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:.8g}"
        # A spreadsheet would run such a name as a formula.
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([rows[0], *([cell(value) for value in row.values()] for row in rows)])
