"""What the learner's two ways of updating, for a CPU and for a GPU, have in common."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.nature.network import STACK_SHAPE


class Batch(NamedTuple):
    """
    :param stacks: The observations, and the next ones.
    :param discounts: The factors on the next values: a power of gamma, or 0 at the end of an episode.
    """

    stacks: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray

    @classmethod
    def empty(cls, size: int) -> Batch:
        stacks = np.empty((2, size, *STACK_SHAPE), np.uint8)
        return cls(stacks, np.empty(size, np.int64), np.empty(size, np.float32), np.empty(size, np.float32))


class Updater(Protocol):
    """Each update ends by drawing the next one's batch, which gives the CPU work to do while it would be waiting."""

    def update(self, draw: Callable[[Batch], None], max_grad_norm: float) -> float:
        """Take one gradient step, and return the loss before it. ``draw`` fills a batch from the replay buffer."""

    def next_batch(self) -> Batch | None: ...

    def close(self) -> None: ...


def td_targets[Values: (np.ndarray, th.Tensor)](
    rewards: Values, discounts: Values, next_values: Values, next_online: Values | None
) -> Values:
    """:param next_online: For Double DQN (van Hasselt et al., 2016), the online network's values, which pick the action."""
    best = (next_values if next_online is None else next_online).argmax(1)
    rows = th.arange(len(best), device=best.device) if isinstance(best, th.Tensor) else np.arange(len(best))
    return rewards + discounts * next_values[rows, best]


def clip_gradients(weights: list[nn.Parameter], max_norm: th.Tensor) -> None:
    """``clip_grad_norm_`` with a limit that is a tensor, and so can change inside a CUDA graph."""
    grads = [weight.grad for weight in weights if weight.grad is not None]
    scale = (max_norm / (nn.utils.get_total_norm(grads) + 1e-6)).clamp(max=1)
    for grad in grads:
        grad.mul_(scale)
