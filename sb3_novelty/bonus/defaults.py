"""The one place where the size of the observations decides anything. A run's record names the row that it used."""

from dataclasses import dataclass

# From about this many values, an observation is more like an Atari frame than like a robot's sensors.
LARGE_FROM = 2000


@dataclass(frozen=True)
class Scale:
    """
    :param floor_quantile: Errors up to this quantile get no bonus.
    :param cap: The most that an error counts for above the floor, in units of the normaliser.
    :param give_way_at: The bonus is a quarter of its size when the task's own reward for a step averages this share of beta.
        ``None``: it never gives way.
    :param early_weight: The reward of the run's first steps is added to that average for good, this many times over.
    """

    beta: float
    power: float
    floor_quantile: float
    cap: float
    give_way_at: float | None
    early_weight: float = 0.0


# For every scale but "excess".
PLAIN_SCALE = Scale(beta=0.1, power=1.0, floor_quantile=0.0, cap=10, give_way_at=None)


@dataclass(frozen=True)
class Defaults:
    """
    :param excess: The scale of that name. In small tasks a discovery must stand far out from the noise of the familiar.
        A frame's errors are heavy-tailed, so their roots are a steadier signal, and the largest are flashes such as a death.
        A reward that the bonus has found takes a deep Q-network long to learn, so the bonus gives way to it gently. A game
        that rewards even the first, random play needs no such help, and there a large bonus only distracts.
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
    excess: Scale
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
    excess=Scale(beta=0.1, power=1.0, floor_quantile=0.8, cap=10, give_way_at=0.01),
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
    excess=Scale(beta=0.3, power=0.5, floor_quantile=0.5, cap=1, give_way_at=0.1, early_weight=10),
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
