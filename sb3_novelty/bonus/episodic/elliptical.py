"""The elliptical episodic bonus of E3B (Henaff, Raileanu, Jiang and Rocktäschel, 2022)."""

from typing import Any

import numpy as np

from sb3_novelty.bonus.episodic.base import EpisodicTerm
from sb3_novelty.common.settings import Positive

_RIDGE_SHARE, _PUBLISHED_RIDGE = 0.1, 0.1


class Elliptical(EpisodicTerm):
    """``f' C⁻¹ f`` for the features f, where C is ``ridge * I`` plus ``f f'`` for each earlier step of the episode.

    :param ridge: ``None``: a tenth of the features' mean squared length so far. Beside a much smaller one, an episode's first
        few dozen observations get nearly all the reward, and those of a later room almost none.
    """

    uses_features = True

    def __init__(self, ridge: Positive | None = None) -> None:
        super().__init__()
        self.ridge = ridge
        # Of the features' squared lengths, over all envs and episodes.
        self.total, self.count = 0.0, 0

    def new_memory(self, first: np.ndarray) -> np.ndarray:
        usual = (self.total + float(first @ first)) / (self.count + 1) or 1.0
        # In float64, or the rounding errors of a long episode would add up to negative values.
        inverse = np.eye(len(first)) / (self.ridge or _RIDGE_SHARE * usual)
        self.visit(inverse, first)
        return inverse

    def visit(self, memory: np.ndarray, point: np.ndarray) -> float:
        self.total, self.count = self.total + float(point @ point), self.count + 1
        direction = memory @ point
        novelty = max(float(point @ direction), 0.0)
        # The Sherman-Morrison formula.
        memory -= direction[:, None] * (direction / (1 + novelty))
        return novelty

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "total": self.total, "count": self.count, "ridge": self.ridge}

    def set_state(self, state: dict[str, Any]) -> None:
        # A state that names no ridge was saved when the paper's was the default.
        super().set_state({**state, "ridge": self.ridge or state.get("ridge", _PUBLISHED_RIDGE)})
