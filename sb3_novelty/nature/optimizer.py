"""The centred RMSProp of the Nature DQN."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from numba import njit, prange
from numba.extending import register_jitable

from sb3_novelty.settings import BelowOne, NonNegative, Positive, checked
from sb3_novelty.threads import kernel_threads

# The averages of a dead unit decay into subnormal numbers, which many CPUs handle a hundred times slower.
_NEGLIGIBLE = np.float32(1e-18)
_HALF = np.float32(0.5)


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
            constants = group["lr"], group["alpha"], 1 - group["alpha"], group["eps"]
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, constants)
        return loss

    def _update(self, weight: th.Tensor, grad: th.Tensor, constants: tuple[float, ...]) -> None:
        state = self.state[weight]
        if not state:
            state.update(grad_avg=th.zeros_like(weight), square_avg=th.zeros_like(weight))
        tensors = weight, grad, state["grad_avg"], state["square_avg"]
        if weight.is_cpu and weight.dtype == th.float32 and all(tensor.stride() == weight.stride() for tensor in tensors):
            kernel_threads()
            flat = (tensor.detach().as_strided((tensor.numel(),), (1,)).numpy() for tensor in tensors)
            _step_in_one_pass(*flat, *map(np.float32, constants))
            th.autograd.graph.increment_version(weight)
        else:
            for tensor, value in zip((weight, *tensors[2:]), _stepped(*tensors, *constants), strict=True):
                tensor.copy_(value)


@register_jitable(error_model="numpy", inline="always")
def _stepped(weight: Any, grad: Any, mean: Any, square: Any, lr: Any, keep: Any, take: Any, eps: Any) -> tuple[Any, Any, Any]:
    """The rule, for whole tensors or, compiled, for single numbers."""
    mean = keep * mean + take * grad
    square = keep * square + take * grad * grad
    # Rounding can push the variance of a steady gradient just below 0.
    return weight - lr * grad / (abs(square - mean * mean) + eps) ** _HALF, mean, square


@njit(cache=True, parallel=True, error_model="numpy", fastmath={"nsz", "ninf", "afn"})
def _step_in_one_pass(
    weight: np.ndarray, grad: np.ndarray, mean: np.ndarray, square: np.ndarray, lr: float, keep: float, take: float, eps: float
) -> None:
    for i in prange(len(weight)):
        weight[i], new_mean, new_square = _stepped(weight[i], grad[i], mean[i], square[i], lr, keep, take, eps)
        mean[i] = np.float32(0) if abs(new_mean) < _NEGLIGIBLE else new_mean
        square[i] = np.float32(0) if new_square < _NEGLIGIBLE * _NEGLIGIBLE else new_square
