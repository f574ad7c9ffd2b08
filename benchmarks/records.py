"""Condense a sweep's run into what docs/data keeps of it: a row for each epoch, and its best agent's fresh games."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from tqdm import trange

from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.results import Result, read_results
from sb3_novelty.study.watch.player import Player

# Far from the seeds of a run's envs, which count up from the run's own.
FRESH_SEED = 1000
BONUS_FIGURES = ["bonus_mean", "game_reward_mean", "top_tenth_share", "normaliser", "variance_explained", "forward_vs_copy"]


def scored_runs(sweep: Path) -> list[Result]:
    """A report goes on without a damaged file, but a record must be whole."""
    problems: list[tuple[Path, str]] = []
    runs = read_results(sweep, problems)
    if problems:
        raise SystemExit(": ".join(map(str, problems[0])))
    return [run for run in runs if len(run.scores)]


def epoch_ends(steps: pd.Index) -> pd.Index:
    return -(-steps // EPOCH) * EPOCH


def bonus_by_epoch(log: pd.DataFrame) -> pd.DataFrame:
    """Means over the steps, since the first rows of the log cover fewer than the rest."""
    steps = log.index.to_series().diff().bfill()
    epoch_end = epoch_ends(log.index)
    figures = log[BONUS_FIGURES]
    return figures.mul(steps, axis=0).groupby(epoch_end).sum() / figures.notna().mul(steps, axis=0).groupby(epoch_end).sum()


def bonus_share(epochs: pd.DataFrame) -> pd.Series:
    return epochs["bonus_mean"] / (epochs["bonus_mean"] + epochs["game_reward_mean"])


def write_epochs(run: Result, file: Path) -> None:
    costs = run.costs_by_epoch.drop(columns="steps_per_second").rename(columns={"steps": "timed_steps"})
    training = run.returns.groupby(epoch_ends(run.returns.index)).mean().rename("training_score")
    table = run.scores.to_frame("score").join(training).join(costs)
    table = table.join(bonus_by_epoch(run.bonus)) if len(run.bonus) else table
    table.to_csv(file, index_label="step", float_format="%.6g")


def play_for_score(player: Player) -> dict[str, int]:
    return {"score": int([moment.score for moment in player.play()][-1])}


def write_fresh_games(run: Result, games: int, file: Path, play: Callable[[Player], dict[str, int]] = play_for_score) -> None:
    """Games that an earlier best agent played are dropped, and those of this one are not played again."""
    player = Player(run.folder.parent, best=True, seed=FRESH_SEED, with_bonus=False)
    step = player.model.num_timesteps
    if file.exists():
        known = pd.read_csv(file)
        if known["step"][0] == step and len(known) >= games:
            return
        file.unlink()
    if games:
        played = [{"step": step, **play(player)} for _ in trange(games, desc=run.agent, disable=None)]
        pd.DataFrame(played).to_csv(file, index=False)
