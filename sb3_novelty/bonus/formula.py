"""From a method's errors to the bonus: ``beta * room * (scaled(error) - scaled(floor))``, where ``scaled`` divides by the
normaliser and by t * C, and raises to the power."""

import dataclasses
import math
from typing import Any

import numpy as np

from sb3_novelty.bonus.defaults import PLAIN_SCALE, SMALL, Defaults, Scale
from sb3_novelty.bonus.options import BonusOptions

NORMALISER_QUANTILE = 0.99
# An estimate of a quantile sinks by a factor of e in this many steps without an error above it.
_SINKING_STEPS = 99 / math.log(1.04)
_REWARD_MEMORY_STEPS = 10_000
_SHUFFLE_POOL = 1024


class Formula:
    """Holds the running figures of the scale, and the clock of the decay."""

    def __init__(self, options: BonusOptions, defaults: Defaults = SMALL) -> None:
        self.options = options
        names = "beta", "power", "give_way_at", "early_weight"
        given = {name: value for name in names if (value := getattr(options, name)) is not None}
        self.scale: Scale = dataclasses.replace(defaults.excess if options.scale == "excess" else PLAIN_SCALE, **given)
        self.moments = [0, 0.0, 0.0]  # for "std": the errors' count, mean and sum of squared deviations
        self.normaliser = self.floor = self.reward_rate = self.early_rate = 0.0
        self.steps, self.early_steps_left = 0, _REWARD_MEMORY_STEPS

    def restart_normaliser(self, known_errors: np.ndarray) -> None:
        """Errors are in new units after a fit. ``known_errors`` are those of stored transitions."""
        scale = self.options.scale
        self.moments = [0, 0.0, 0.0]
        if scale == "std":
            self._follow_deviation(known_errors)
        else:
            self.normaliser = 0.0 if scale in ("max", "none") else float(np.quantile(known_errors, NORMALISER_QUANTILE))
        self.floor = float(np.quantile(known_errors, self.scale.floor_quantile)) if scale == "excess" else 0.0

    def note_rewards(self, rewards: np.ndarray) -> None:
        """Follow the task's own rewards, for one step of every env. A cost for each step is no sign of success."""
        gain = self.options.extrinsic_weight * sum(reward for reward in rewards.tolist() if reward > 0) / len(rewards)
        self.reward_rate = gain + (self.reward_rate - gain) * (1 - 1 / _REWARD_MEMORY_STEPS) ** len(rewards)
        early_steps = min(len(rewards), self.early_steps_left)
        self.early_rate += gain * early_steps / _REWARD_MEMORY_STEPS
        self.early_steps_left -= early_steps

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        """The bonuses for one step of every env. The order of the envs does not matter."""
        errors = errors.astype(np.float64)
        if self.options.scale == "none":
            self.normaliser = 1.0
        elif self.options.scale == "std":
            self._follow_deviation(errors)
        elif self.options.scale == "max" or self.normaliser == 0:
            self.normaliser = max(self.normaliser, float(errors.max()))
        else:
            self.normaliser = _nudged(self.normaliser, errors, NORMALISER_QUANTILE)
        if self.options.scale == "excess":
            # A nudge is a factor, so a floor of 0 could never rise.
            self.floor = _nudged(max(self.floor, 1e-6 * self.normaliser), errors, self.scale.floor_quantile)
        bonuses = self.bonuses(errors)
        self.steps += len(errors)
        return bonuses

    def _follow_deviation(self, errors: np.ndarray) -> None:
        count, mean, squares = self.moments
        for error in sorted(errors.tolist()):
            count, change = count + 1, error - mean
            mean += change / count
            squares += change * (error - mean)
        self.moments, self.normaliser = [count, mean, squares], math.sqrt(squares / count)

    @property
    def room(self) -> float:
        """The share of its full size that the task's own reward leaves to the bonus."""
        quartering_rate = (self.scale.give_way_at or 0) * self.scale.beta
        rate = self.reward_rate + self.scale.early_weight * self.early_rate
        return (1 + rate / quartering_rate) ** -2 if quartering_rate else 1.0

    def bonuses(self, errors: np.ndarray) -> np.ndarray:
        """At the present scale and time, moving neither."""
        options, power = self.options, self.scale.power
        if options.scale not in ("std", "none"):
            errors = np.minimum(errors, self.floor + self.scale.cap * self.normaliser)
        novelty, floor = errors / (self.normaliser or 1.0), self.floor / (self.normaliser or 1.0)
        if options.decay_period is not None:
            decay = (1 + self.steps // options.decay_period) * options.decay_constant
            novelty, floor = novelty / decay, floor / decay
        return self.scale.beta * self.room * np.maximum(novelty**power - floor**power, 0)

    def get_state(self) -> dict[str, Any]:
        figures = {name: float(getattr(self, name)) for name in ("normaliser", "floor", "reward_rate", "early_rate")}
        return {**figures, "moments": self.moments, "steps": self.steps, "early_steps_left": self.early_steps_left}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _nudged(estimate: float, errors: np.ndarray, quantile: float) -> float:
    """Rises and falls balance where the share of errors above the estimate is ``1 - quantile``. No outlier counts for more."""
    above = int(np.count_nonzero(errors > estimate))
    return estimate * math.exp((above * quantile / (1 - quantile) - (len(errors) - above)) / _SINKING_STEPS)


class Shuffler:
    """Gives the same bonuses at other times: each waits in a pool until it is drawn."""

    def __init__(self, rng: np.random.Generator, n_envs: int) -> None:
        self.pool = np.zeros(max(_SHUFFLE_POOL, 4 * n_envs))
        self._rng = rng

    def __call__(self, bonuses: np.ndarray) -> np.ndarray:
        slots = self._rng.choice(len(self.pool), len(bonuses), replace=False)
        drawn = self.pool[slots]
        self.pool[slots] = bonuses
        return drawn
