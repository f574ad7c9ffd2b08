"""Other people's figures. ``data/README.md`` names the sources."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_novelty.study.families import LAST_EPOCHS
from sb3_novelty.study.games import EPOCH, game_key


@functools.cache
def _table(name: str) -> pd.DataFrame:
    table = pd.read_csv(Path(__file__).parents[1] / "data" / f"{name}.csv")
    return table.set_index(table.iloc[:, 0].map(game_key))


def _rows(name: str, game: str) -> pd.DataFrame:
    return _table(name)[_table(name).index == game_key(game)]


def published_scores(game: str) -> pd.DataFrame:
    return _rows("published", game)


def reference_curves(game: str) -> pd.DataFrame:
    """An independent Nature DQN's scores, by step, with a column for each seed."""
    return _rows("nature_dqn_curves", game).pivot(index="step", columns="seed", values="mean_score")


def reference_final_scores(game: str, horizon: int) -> pd.Series:
    """Each reference seed's mean over the last epochs up to that step.

    The reference is scored every fifth epoch. Its two scores in the window lie late in it, and would flatter a rising curve
    beside ours. So each epoch's score is read from the line between the scores on either side of it.
    """
    epochs = horizon - EPOCH * np.arange(LAST_EPOCHS)
    return reference_curves(game).apply(lambda scores: np.interp(epochs, scores.index, scores).mean())


@functools.cache
def random_and_human(game: str) -> tuple[float, float] | None:
    rows = _rows("atari57_random_human", game)
    return (rows["random"].item(), rows["human"].item()) if len(rows) else None
