"""From a method's errors to the bonus: ``beta * (min(error / normaliser, 10) / (t * C)) ** power``."""

from typing import Any

import numpy as np

from sb3_novelty.bonus.options import BonusOptions

QUANTILE = 0.99
# Well above 1, so that a discovery stands out from the noise of the familiar even when discoveries have become rare.
CAP = 10
# One error, however large, raises the quantile estimate by this factor at most.
_RISE = 1.04
_FALL = _RISE ** -((1 - QUANTILE) / QUANTILE)
_SHUFFLE_POOL = 1024


class Formula:
    """Holds the normaliser and the clock of the decay."""

    def __init__(self, options: BonusOptions) -> None:
        self.options = options
        self.normaliser = 0.0
        self.steps = 0

    def restart_normaliser(self, known_errors: np.ndarray) -> None:
        """Errors are in new units after a fit. ``known_errors`` are those of stored transitions."""
        self.normaliser = float(np.quantile(known_errors, QUANTILE)) if self.options.scale == "quantile" else 0.0

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        """The bonuses for one step of every env. The order of the envs does not matter."""
        errors = errors.astype(np.float64)
        if self.options.scale == "max" or self.normaliser == 0:
            self.normaliser = max(self.normaliser, float(errors.max()))
        else:
            # Rises and falls balance where the share of errors above the estimate is 1 - QUANTILE.
            above = np.count_nonzero(errors > self.normaliser)
            self.normaliser *= _RISE**above * _FALL ** (len(errors) - above)
        bonuses = self.bonuses(errors)
        self.steps += len(errors)
        return bonuses

    def bonuses(self, errors: np.ndarray) -> np.ndarray:
        """At the present normaliser and time, moving neither."""
        options = self.options
        novelty = np.minimum(errors, CAP * self.normaliser) / (self.normaliser or 1.0)
        if options.decay_period is not None:
            novelty /= (1 + self.steps // options.decay_period) * options.decay_constant
        return options.beta * novelty**options.power

    def get_state(self) -> dict[str, Any]:
        return {"normaliser": float(self.normaliser), "steps": self.steps}

    def set_state(self, state: dict[str, Any]) -> None:
        self.normaliser, self.steps = state["normaliser"], state["steps"]


class Shuffler:
    """Pays the same bonuses at other times: each waits in a pool until it is drawn."""

    def __init__(self, rng: np.random.Generator, n_envs: int) -> None:
        self.pool = np.zeros(max(_SHUFFLE_POOL, 4 * n_envs))
        self._rng = rng

    def __call__(self, bonuses: np.ndarray) -> np.ndarray:
        slots = self._rng.choice(len(self.pool), len(bonuses), replace=False)
        paid = self.pool[slots]
        self.pool[slots] = bonuses
        return paid
