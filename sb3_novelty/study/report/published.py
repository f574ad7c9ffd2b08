"""Other people's figures. ``data/README.md`` names the sources."""

import functools
from pathlib import Path

import pandas as pd

from sb3_novelty.study.games import game_key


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


@functools.cache
def random_and_human(game: str) -> tuple[float, float] | None:
    rows = _rows("atari57_random_human", game)
    return (rows["random"].item(), rows["human"].item()) if len(rows) else None
