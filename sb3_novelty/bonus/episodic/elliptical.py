"""The elliptical episodic bonus of E3B (Henaff, Raileanu, Jiang and Rocktäschel, 2022)."""

import numpy as np

from sb3_novelty.bonus.episodic.base import EpisodicTerm
from sb3_novelty.common.settings import Positive


class Elliptical(EpisodicTerm):
    """``f' C⁻¹ f`` for the features f, where C is ``ridge * I`` plus ``f f'`` for each earlier step of the episode."""

    uses_features = True

    def __init__(self, ridge: Positive = 0.1) -> None:
        super().__init__()
        self.ridge = ridge

    def new_memory(self, first: np.ndarray) -> np.ndarray:
        # In float64, or the rounding errors of a long episode would add up to negative values.
        inverse = np.eye(len(first)) / self.ridge
        self.visit(inverse, first)
        return inverse

    def visit(self, memory: np.ndarray, point: np.ndarray) -> float:
        direction = memory @ point
        novelty = max(float(point @ direction), 0.0)
        # The Sherman-Morrison formula.
        memory -= direction[:, None] * (direction / (1 + novelty))
        return novelty
