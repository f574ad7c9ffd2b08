"""The one place where the size of the observations decides anything. A run's record names the row that it used."""

from dataclasses import dataclass

# From about this many values, an observation is more like an Atari frame than like a robot's sensors.
LARGE_FROM = 2000
PLAIN_BETA = 0.1


@dataclass(frozen=True)
class Defaults:
    """
    :param beta: With ``scale="excess"``. With any other scale, it is ``PLAIN_BETA``.
    :param update_every: Steps for each update, beside an on-policy algorithm.
    :param update_every_off_policy: Such algorithms spend more on each step, and keep a stale bonus in replay.
    :param settle_steps: The warm-up that is long enough to need no second fit.
    :param predicts_change: Whether the forward model predicts the change of the code, which for small observations it
        learns almost exactly where it has been. For large ones it predicts the code itself: given the shortcut, it would
        do as well in unvisited places as in familiar ones whenever little moves, and its error would measure motion.
    :param forward_learning_rate: Small tasks explore best if a place is learnt in a few visits.
    :param dense_denoising_learning_rate: Instead, on a dense denoising autoencoder's code. That of a frame moves so little
        that, at the usual rate, the forward model is no better than copying it.
    :param dense_sizes: Under dropout, a narrower or deeper network learns the mean of small observations and no more.
    :param dense_shrinking: The dense layers after the first start at ``(1 - dropout)`` to this power of their usual size.
        Dropout's noise multiplies through eight layers, and from full size a fit explains a third as much of Seaquest.
    """

    observations: str
    beta: float
    update_every: int
    update_every_off_policy: int
    settle_steps: int
    predicts_change: bool
    forward_width: int
    forward_learning_rate: float
    dense_denoising_learning_rate: float
    dense_sizes: tuple[int, ...]
    dense_shrinking: int
    dense_min_fit_steps: int
    fit_shows_progress: bool


SMALL = Defaults(
    "small",
    beta=0.1,
    update_every=16,
    update_every_off_policy=4,
    settle_steps=2_000,
    predicts_change=True,
    forward_width=128,
    forward_learning_rate=5e-3,
    dense_denoising_learning_rate=5e-3,
    dense_sizes=(256, 128),
    dense_shrinking=0,
    dense_min_fit_steps=100,
    fit_shows_progress=False,
)
LARGE = Defaults(
    "large",
    beta=0.1,
    update_every=32,
    update_every_off_policy=32,
    settle_steps=10_000,
    predicts_change=False,
    forward_width=256,
    forward_learning_rate=2e-3,
    dense_denoising_learning_rate=5e-4,
    dense_sizes=(1000, 500, 250, 128),
    dense_shrinking=3,
    dense_min_fit_steps=1,
    fit_shows_progress=True,
)
