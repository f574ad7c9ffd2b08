"""A ReLU network that is quick to run on a few samples."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch as th
from numba import njit, prange
from torch import nn

from sb3_novelty.threads import kernel_threads


class Mlp(nn.Module):
    """Linear layers of the given sizes, with a ReLU between each two.

    Weights have the shape (inputs, outputs), so that an input of zero skips one contiguous row. On a
    handful of samples, the time goes into reading the weights, and about half of the ReLUs are off.

    :param start_at_zero: Zero the last layer, so that the network starts by giving zeros.
    """

    def __init__(self, sizes: Sequence[int], start_at_zero: bool = False) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.weights = nn.ParameterList(th.randn(fan_in, out) * math.sqrt(2 / fan_in) for fan_in, out in pairwise(sizes))
        self.biases = nn.ParameterList(th.zeros(size) for size in sizes[1:])
        if start_at_zero:
            nn.init.zeros_(self.weights[-1])
        self._layers = list(zip(self.weights, self.biases, strict=True))  # a ParameterList is slow to index

    def __repr__(self) -> str:
        return f"Mlp({'-'.join(map(str, self.sizes))})"

    def forward(self, values: th.Tensor) -> th.Tensor:
        return run_layers(values, self._layers)

    def infer(self, values: np.ndarray, skip_layers: int = 0) -> np.ndarray:
        """``forward`` without gradients, from the output of the first ``skip_layers`` layers."""
        layers = self._layers[skip_layers:]
        if not layers[0][0].is_cpu:
            inputs = th.as_tensor(values, device=layers[0][0].device)
            return run_layers(inputs.relu() if skip_layers else inputs, layers).numpy(force=True)
        kernel_threads()
        for depth, (weight, bias) in enumerate(layers, skip_layers):
            values = _affine(values, weight.detach().numpy(), bias.detach().numpy()[None], depth > 0)
        return values

    def first_layer_after(self, change: np.ndarray, output_before: np.ndarray) -> np.ndarray:
        """The first layer's output after its input has moved by ``change``, which is mostly zeros."""
        weight = self._layers[0][0].detach()
        if not weight.is_cpu:
            return output_before + (th.as_tensor(change, device=weight.device) @ weight).numpy(force=True)
        kernel_threads()
        return _affine(change, weight.numpy(), output_before, False)


def run_layers(values: th.Tensor, layers: Sequence[tuple[th.Tensor, th.Tensor]], dropout: float = 0.0) -> th.Tensor:
    """Apply (weight, bias) pairs with a ReLU between each two, and dropout before each."""
    for depth, (weight, bias) in enumerate(layers):
        values = values.relu() if depth else values
        if dropout:
            # torch's own dropout draws its mask several times more slowly on a CPU.
            values = values * th.rand_like(values).ge_(dropout).div_(1 - dropout)
        values = th.addmm(bias, values, weight)
    return values


@njit(cache=True, parallel=True, fastmath={"contract"})
def _affine(inputs: np.ndarray, weight: np.ndarray, start: np.ndarray, relu: bool) -> np.ndarray:
    """``start + inputs @ weight``, where ``start`` has one row, or one for each sample."""
    out = np.empty((len(inputs), weight.shape[1]), np.float32)
    for sample in prange(len(inputs)):
        _add_rows(inputs[sample], weight, start[np.int64(sample) % len(start)], relu, out[sample])
    return out


@njit(cache=True, fastmath={"contract"})
def _add_rows(inputs: np.ndarray, weight: np.ndarray, start: np.ndarray, relu: bool, out: np.ndarray) -> None:
    rows = np.zeros(len(inputs) + 4, np.uint32)
    scales = np.zeros(len(inputs) + 4, np.float32)
    count = 0
    for row in range(len(inputs)):
        rows[count], scales[count] = row, inputs[row]
        count += not (inputs[row] <= 0 if relu else inputs[row] == 0)
    scales[count] = 0
    for column in range(len(out)):
        out[column] = start[column]
    # Four rows at a time, so that the sums are loaded and stored a quarter as often.
    for i in range(0, count, 4):
        a, b, c, d = weight[rows[i]], weight[rows[i + 1]], weight[rows[i + 2]], weight[rows[i + 3]]
        p, q, r, s = scales[i], scales[i + 1], scales[i + 2], scales[i + 3]
        for column in range(len(out)):
            out[column] += p * a[column] + q * b[column] + r * c[column] + s * d[column]
