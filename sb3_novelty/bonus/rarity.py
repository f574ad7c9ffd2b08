"""How unusual a vector is among all that a run has seen."""

from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd


class Rarity:
    """The mean squared z-score, over the values that have ever varied. It averages about 1.

    For one-hot observations it is nearly in proportion to 1 / visits, and for a position it grows towards the edges of
    what has been reached.
    """

    def __init__(self, size: int) -> None:
        self._moments = RunningMeanStd(epsilon=0, shape=(size,))

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Add these to what has been seen, and then score them. So no score is above the number of observations so far."""
        values, moments = observations.astype(np.float64), self._moments
        moments.update(values)
        varies = moments.var > 0
        precisions = np.divide(1, moments.var, out=np.zeros_like(moments.var), where=varies)
        return np.square(values - moments.mean) @ precisions / max(np.count_nonzero(varies), 1)

    def get_state(self) -> dict[str, Any]:
        return vars(self._moments.copy())

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self._moments).update(state)
