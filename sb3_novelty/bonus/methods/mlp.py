"""A ReLU network that is quick to run on a few samples."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from numba import njit, prange
from torch import nn

from sb3_novelty.threads import kernel_threads

_BAND = 168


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

    @functools.cached_property
    def _arrays(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Views of the parameters' own memory, which optimisers and ``load_state_dict`` write in place."""
        return [(weight.detach().numpy(), bias.detach().numpy()[None]) for weight, bias in self._layers]

    def __getstate__(self) -> dict[str, Any]:
        # A copy of a view would no longer follow the copied parameter.
        return {name: value for name, value in super().__getstate__().items() if name != "_arrays"}

    def infer(self, values: np.ndarray, skip_layers: int = 0) -> np.ndarray:
        """``forward`` without gradients, from the output of the first ``skip_layers`` layers."""
        weight = self._layers[0][0]
        if not weight.is_cpu:
            inputs = th.as_tensor(values, device=weight.device)
            return run_layers(inputs.relu() if skip_layers else inputs, self._layers[skip_layers:]).numpy(force=True)
        threads = kernel_threads()
        for depth, (matrix, bias) in enumerate(self._arrays[skip_layers:], skip_layers):
            values = _affine(values, matrix, bias, depth > 0, threads)
        return values

    def first_layer_after(self, change: np.ndarray, output_before: np.ndarray) -> np.ndarray:
        """The first layer's output after its input has moved by ``change``, which is mostly zeros."""
        weight = self._layers[0][0]
        if not weight.is_cpu:
            return output_before + (th.as_tensor(change, device=weight.device) @ weight).numpy(force=True)
        return _affine(change, self._arrays[0][0], output_before, False, kernel_threads())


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
def _affine(inputs: np.ndarray, weight: np.ndarray, start: np.ndarray, relu: bool, threads: int) -> np.ndarray:
    """``start + inputs @ weight``, where ``start`` has one row, or one for each sample."""
    outputs = weight.shape[1]
    out = np.empty((len(inputs), outputs), np.float32)
    # The threads share out the columns, so that a single sample keeps them all busy and no weight is fetched twice.
    for thread in prange(threads):
        first, last = outputs * np.int64(thread) // threads, outputs * np.int64(thread + 1) // threads
        for sample in range(len(inputs)):
            out[sample, first:last] = start[sample % len(start), first:last]
        rows, scales = np.empty(_BAND + 4, np.uint32), np.empty(_BAND + 4, np.float32)
        # A band of weights at a time, which then stays in the cache for all the samples.
        for top in range(0, len(weight), _BAND):
            for sample in range(len(inputs)):
                band = inputs[sample, top : top + _BAND]
                _add_rows(band, weight[top:], first, relu, rows, scales, out[sample, first:last])
    return out


@njit(cache=True, fastmath={"contract"})
def _add_rows(
    inputs: np.ndarray, weight: np.ndarray, first: int, relu: bool, rows: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    count = 0
    for row in range(len(inputs)):
        rows[count], scales[count] = row, inputs[row]
        count += not (inputs[row] <= 0 if relu else inputs[row] == 0)
    for padding in range(count, count + 4):
        rows[padding], scales[padding] = rows[0], 0
    # Four rows at a time, so that the sums are loaded and stored a quarter as often.
    for i in range(0, count, 4):
        a, b = weight[rows[i], first:], weight[rows[i + 1], first:]
        c, d = weight[rows[i + 2], first:], weight[rows[i + 3], first:]
        p, q, r, s = scales[i], scales[i + 1], scales[i + 2], scales[i + 3]
        for column in range(len(out)):
            out[column] += p * a[column] + q * b[column] + r * c[column] + s * d[column]
