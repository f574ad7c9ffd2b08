"""The figures that show whether the bonus is doing anything."""

import csv
from pathlib import Path

import numpy as np
import torch as th

from sb3_novelty.bonus.engine import Bonus
from sb3_novelty.bonus.task import Transitions

CSV_NAME = "novelty.csv"
_FEWEST_PROBES, _MOST_PROBES = 16, 128
_FIRST_WINDOW = 100


class Window:
    """The scored steps since the last log row, with an even spread of their transitions to probe the method on."""

    def __init__(self, scored_so_far: int, log_every: int) -> None:
        # Early windows are short, so that a short trial has figures too.
        self.length = min(log_every, max(scored_so_far, _FIRST_WINDOW))
        # In proportion to the window, or the short ones would cost several percent of the time.
        self._probe_count = min(max(self.length // 20, _FEWEST_PROBES), _MOST_PROBES)
        self._bonuses: list[float] = []
        self._game_rewards: list[float] = []
        self._probes: list[Transitions] = []

    def __len__(self) -> int:
        return len(self._bonuses)

    def add(self, batch: Transitions, game_rewards: np.ndarray, bonuses: np.ndarray) -> None:
        probed = len(self._probes) * len(bonuses)
        if probed < self._probe_count and probed * self.length <= self._probe_count * len(self):
            self._probes.append(batch)
        self._bonuses += bonuses.tolist()
        self._game_rewards += game_rewards.tolist()

    def figures(self, bonus: Bonus) -> dict[str, float]:
        bonuses = np.sort(self._bonuses)
        mean, game = bonuses.mean(), np.abs(self._game_rewards).mean()
        probes = Transitions(*map(np.concatenate, zip(*self._probes, strict=True)))
        with th.no_grad():
            diagnostics = bonus.method.diagnostics(probes)
        figures = {
            "bonus_mean": mean,
            "bonus_median": np.median(bonuses),
            "normaliser": bonus.formula.normaliser,
            "floor": bonus.formula.floor,
            "room": bonus.formula.room,
            "game_reward_mean": game,
            "bonus_share": mean / (mean + bonus.options.extrinsic_weight * game or 1),
            "top_tenth_share": bonuses[len(bonuses) * 9 // 10 :].sum() / (bonuses.sum() or 1),
            "fits": bonus.clock.fits,
            "updates": bonus.clock.updates,
            **bonus.losses,
            **diagnostics,
        }
        return {name: float(value) for name, value in figures.items()}


def append_row(path: Path, step: int, figures: dict[str, float]) -> None:
    texts = {name: str(value) if isinstance(value, int) else f"{value:.6g}" for name, value in figures.items()}
    with path.open("a+", newline="", encoding="utf-8") as file:
        file.seek(0)
        header = next(csv.reader([file.readline()]))
        file.seek(0, 2)
        writer = csv.DictWriter(file, header or ["step", *figures], extrasaction="ignore")
        if not header:
            writer.writeheader()
        writer.writerow({"step": step, **texts})
