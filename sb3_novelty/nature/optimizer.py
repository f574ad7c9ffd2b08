"""The centred RMSProp of the Nature DQN."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th

from sb3_novelty.common.private_api import copy_each
from sb3_novelty.common.settings import BelowOne, NonNegative, Positive, checked
from sb3_novelty.kernels.rmsprop import step_in_one_pass, stepped

_AVERAGES = ("grad_avg", "square_avg")


class NatureRMSprop(th.optim.Optimizer):
    """``w -= lr * g / sqrt(v - m**2 + eps)``, where m and v average g and g² and start at 0.

    ``torch.optim.RMSprop`` adds eps outside the root, and SB3's ``RMSpropTFLike`` starts v at 1.

    :param params: The parameters to optimise.
    :param lr: The learning rate.
    :param alpha: The decay of both averages.
    :param eps: The recipe's 0.01 is for a loss summed over 32 samples. SB3 takes the mean, which makes g
        32 times smaller, so the default is 0.01 / 32². For another batch size, pass ``0.01 / batch_size**2``.
    """

    @checked
    def __init__(
        self, params: Iterable[Any], lr: NonNegative = 2.5e-4, alpha: BelowOne = 0.95, eps: Positive = 0.01 / 32**2
    ) -> None:
        super().__init__(params, {"lr": lr, "alpha": alpha, "eps": eps})

    @th.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = None if closure is None else th.enable_grad()(closure)()
        for group in self.param_groups:
            self._step_group(group, group["lr"])
        return loss

    @th.no_grad()
    def step_at(self, lr: th.Tensor) -> None:
        """A step whose rate is a tensor, and so can change inside a CUDA graph."""
        for group in self.param_groups:
            self._step_group(group, lr)

    def averages(self, weights: list[th.Tensor]) -> list[th.Tensor]:
        """Each weight's m, and then each one's v."""
        for weight in weights:
            state = self.state[weight]
            for name in _AVERAGES:
                # A loaded average keeps the layout that it was saved in.
                state[name] = (state[name] if name in state else th.zeros_like(weight)).contiguous()
        return [self.state[weight][name] for name in _AVERAGES for weight in weights]

    def flat_arrays(self, weights: list[th.Tensor]) -> list[tuple[np.ndarray, ...]]:
        """For each contiguous float32 weight on a CPU: views of itself, its m and its v."""
        averages = self.averages(weights)
        columns = weights, averages[: len(weights)], averages[len(weights) :]
        return [tuple(tensor.detach().numpy().ravel() for tensor in row) for row in zip(*columns, strict=True)]

    def step_arrays(self, group: dict[str, Any], arrays: list[tuple[np.ndarray, ...]], grads: list[np.ndarray]) -> None:
        """A step on :meth:`flat_arrays` of a group's weights, without the work that torch does around ``step``."""
        constants = [*map(np.float32, _constants(group, group["lr"]))]
        for (weight, mean, square), grad in zip(arrays, grads, strict=True):
            step_in_one_pass(weight, grad.ravel(), mean, square, *constants)
        th.autograd.graph.increment_version(group["params"])

    def _step_group(self, group: dict[str, Any], lr: float | th.Tensor) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if all(weight.is_cpu and weight.dtype == th.float32 and weight.is_contiguous() for weight in weights):
            stepping = {**group, "lr": lr, "params": weights}
            self.step_arrays(stepping, self.flat_arrays(weights), [weight.grad.detach().numpy() for weight in weights])
        else:
            averages, constants = self.averages(weights), _constants(group, lr)
            columns = weights, [weight.grad for weight in weights], averages[: len(weights)], averages[len(weights) :]
            # End to end, so that each operation is one kernel for the whole network.
            results = stepped(*(th.cat([tensor.reshape(-1) for tensor in column]) for column in columns), *constants)
            pieces = [piece for result in results for piece in result.split([weight.numel() for weight in weights])]
            changed = [*weights, *averages]
            copy_each(changed, [piece.view(tensor.shape) for piece, tensor in zip(pieces, changed, strict=True)])


def _constants(group: dict[str, Any], lr: float | th.Tensor) -> tuple[Any, ...]:
    return lr, group["alpha"], 1 - group["alpha"], group["eps"]
