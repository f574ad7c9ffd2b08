"""The rule of the Nature DQN's centred RMSProp."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from sb3_novelty.kernels.compiling import kernel

# The averages of a dead unit decay into subnormal numbers, which many CPUs handle a hundred times slower.
_NEGLIGIBLE = np.float32(1e-18)
_HALF = np.float32(0.5)


@register_jitable(error_model="numpy", inline="always")
def stepped(weight: Any, grad: Any, mean: Any, square: Any, lr: Any, keep: Any, take: Any, eps: Any) -> tuple[Any, Any, Any]:
    """The new weight and averages, for whole tensors or, compiled, for single numbers."""
    mean = keep * mean + take * grad
    square = keep * square + take * grad * grad
    # Rounding can push the variance of a steady gradient just below 0.
    return weight - lr * grad / (abs(square - mean * mean) + eps) ** _HALF, mean, square


@kernel(nogil=True, error_model="numpy", fastmath={"nsz", "ninf", "afn"})
def step_in_one_pass(
    weight: np.ndarray, grad: np.ndarray, mean: np.ndarray, square: np.ndarray, lr: float, keep: float, take: float, eps: float
) -> None:
    for i in range(len(weight)):
        weight[i], new_mean, new_square = stepped(weight[i], grad[i], mean[i], square[i], lr, keep, take, eps)
        mean[i] = np.float32(0) if abs(new_mean) < _NEGLIGIBLE else new_mean
        square[i] = np.float32(0) if new_square < _NEGLIGIBLE * _NEGLIGIBLE else new_square
