"""The settings of the bonus that do not depend on the method."""

from dataclasses import dataclass
from typing import Literal

from sb3_novelty.common.precision import Precision
from sb3_novelty.common.settings import Count, CountFromZero, NonNegative, Positive


@dataclass(frozen=True)
class BonusOptions:
    """
    :param beta: The bonus for a scaled error of 1, before any decay. ``None``: chosen from the observations.
    :param scale: ``"quantile"`` divides errors by their running 99th percentile, and ``"max"`` by the largest so far, as
        the Michigan paper does. ``"excess"`` is ``"quantile"`` for only the part above the usual errors, and gives way to the
        task's own reward. ``"std"`` divides by their standard deviation so far, and ``"none"`` leaves them as they are.
        ``None``: a loaded bonus's own; or else ``"quantile"`` with an episodic term, and ``"excess"`` without.
    :param decay_period: Divide by t * C, where t counts periods of this many steps from 1. ``None``: no decay.
    :param decay_constant: That C.
    :param power: The exponent of the scaled error. ``None``: chosen from the scale and the observations.
    :param give_way_at: The bonus is a quarter of its size when the task's own reward for a step averages this share of beta.
        ``None``: chosen from the observations with ``"excess"``; no other scale then gives way.
    :param early_weight: The task's mean reward in the run's first 10,000 steps is added to that average for good, this many
        times over. ``None``: chosen from the scale and the observations.
    :param extrinsic_weight: The factor on the env's own reward; 0 leaves exploration alone.
    :param shuffle: A control: give the same bonuses, at other times.
    :param retrain_every: Fit the encoder again after this many steps. ``None``: it stays frozen.
    :param settle_steps: After a warm-up shorter than this, fit again each time the steps have quadrupled,
        until one fit has come after this many. ``None``: chosen from the observations.
    :param update_every: Steps for each update of the model on 32 transitions. ``None``: chosen from the task.
    :param precision: The number format in which the autoencoder is trained.
    """

    beta: NonNegative | None = None
    scale: Literal["excess", "quantile", "max", "std", "none"] | None = None
    decay_period: Count | None = None
    decay_constant: Positive = 0.9
    power: Positive | None = None
    give_way_at: Positive | None = None
    early_weight: NonNegative | None = None
    extrinsic_weight: NonNegative = 1.0
    shuffle: bool = False
    retrain_every: Count | None = None
    settle_steps: CountFromZero | None = None
    update_every: Count | None = None
    precision: Precision = "float32"
