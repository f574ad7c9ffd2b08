"""A ReLU network that is quick to run on a few samples."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.kernels.affine import affine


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

    def infer(self, values: np.ndarray) -> np.ndarray:
        """On a CPU, ``forward`` without gradients."""
        return self.after_first_layer(self.first_layer_after(values, self._arrays[0][1]))

    def first_layer_after(self, change: np.ndarray, output_before: np.ndarray) -> np.ndarray:
        """On a CPU, the first layer's output after its input has moved by ``change``, which is mostly zeros."""
        return affine(change, self._arrays[0][0], output_before, False)

    def after_first_layer(self, values: np.ndarray) -> np.ndarray:
        """On a CPU, the network's output, from its first layer's."""
        for weight, bias in self._arrays[1:]:
            values = affine(values, weight, bias, True)
        return values


def run_layers(values: th.Tensor, layers: Sequence[tuple[th.Tensor, th.Tensor]], dropout: float = 0.0) -> th.Tensor:
    """Apply (weight, bias) pairs with a ReLU between each two, and dropout before each."""
    for depth, (weight, bias) in enumerate(layers):
        values = values.relu() if depth else values
        if dropout:
            # torch's own dropout draws its mask several times more slowly on a CPU.
            values = values * th.rand_like(values).ge_(dropout).div_(1 - dropout)
        values = th.addmm(bias, values, weight)
    return values
