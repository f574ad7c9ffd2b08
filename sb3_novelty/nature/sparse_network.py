"""The Nature network's hidden layers on a CPU, doing only the arithmetic that can matter.

Atari frames are mostly the same background, and most ReLUs are off. So each layer is computed once
for each distinct patch in the batch, from its active inputs alone. The result is the dense
network's, up to the order of the sums. Nothing is cached between calls, so nothing can go stale.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_novelty.nature import sparse_conv
from sb3_novelty.nature.patches import BLOCK, STACK, distinct_blocks, distinct_windows
from sb3_novelty.threads import kernel_threads

# (size, stride) of conv1 over blocks, conv2, conv3, and the linear layer seen as a convolution.
_WINDOWS = ((2, 1), (4, 2), (3, 1), (7, 1))
_CONV1_AXES = (2, 4, 3, 1, 5, 0)  # (out, frame, tap y, row, tap x, column) to (tap y, tap x, row, frame, column, out)


class _Layer(NamedTuple):
    """A layer's arguments, in the order that the kernels take them."""

    inputs: np.ndarray
    active: np.ndarray
    windows: np.ndarray
    weight: np.ndarray


def in_kernel_layout(weight: th.Tensor) -> th.Tensor:
    """The same values in the same shape, with the outputs adjacent in memory as the kernels read them."""
    if weight.ndim == 2:
        return weight.T.contiguous().T
    return weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)


def _by_tap(weight: np.ndarray) -> np.ndarray:
    """View the weight of conv2, conv3 or the linear layer as (taps, channels, outputs)."""
    if weight.ndim == 2:
        return np.ascontiguousarray(weight.T).reshape(64, -1, len(weight)).transpose(1, 0, 2)
    return np.ascontiguousarray(weight.transpose(2, 3, 1, 0)).reshape(-1, weight.shape[1], len(weight))


def _width(weight: np.ndarray) -> tuple[int, ...]:
    return (0,) * min(weight.shape[2], 64)


class SparseHiddenLayers(th.autograd.Function):
    """``apply(stacks, *weights, *biases)`` gives the 512 hidden units, before their ReLU."""

    @staticmethod
    def forward(ctx: Any, stacks: th.Tensor, *parameters: th.Tensor) -> th.Tensor:
        arrays = [parameter.detach().numpy() for parameter in parameters]
        conv1 = arrays[0].reshape(-1, STACK, 2, BLOCK, 2, BLOCK).transpose(_CONV1_AXES).reshape(4, 64, -1)
        weights = [np.divide(conv1, 255, order="C"), *map(_by_tap, arrays[1:4])]
        threads = kernel_threads()

        blocks, grid = distinct_blocks(np.ascontiguousarray(stacks.numpy()))
        values = blocks.astype(np.float32)
        ctx.layers = []
        for (size, stride), weight, bias in zip(_WINDOWS, weights, arrays[4:], strict=True):
            windows, grid = distinct_windows(grid, size, stride)
            layer = _Layer(values, sparse_conv.passed_by_relu(values), windows, weight)
            values = sparse_conv.forward(*layer, bias, _width(weight), threads)
            ctx.layers.append(layer)
        ctx.row_of_sample = th.from_numpy(grid.ravel().astype(np.int64))
        ctx.save_for_backward(*parameters)
        return th.from_numpy(values)[ctx.row_of_sample]

    @staticmethod
    @th.autograd.function.once_differentiable
    def backward(ctx: Any, hidden_grad: th.Tensor) -> tuple[th.Tensor | None, ...]:
        weights = ctx.saved_tensors[:4]
        threads = kernel_threads()
        distinct_samples = len(ctx.layers[-1].windows)
        grad = th.zeros(distinct_samples, hidden_grad.shape[1]).index_add_(0, ctx.row_of_sample, hidden_grad)
        weight_grads: list[th.Tensor] = []
        bias_grads: list[th.Tensor] = []
        for depth, layer in reversed(list(enumerate(ctx.layers))):
            bias_grads.insert(0, grad.sum(0))
            by_tap = th.empty_like(th.from_numpy(layer.weight))
            parts = sparse_conv.backward(*layer, grad.numpy(), by_tap.numpy(), depth > 0, _width(layer.weight), threads)
            grad = th.from_numpy(functools.reduce(operator.iadd, parts))
            if depth == 0:
                by_axis = (by_tap / 255).reshape(2, 2, BLOCK, STACK, BLOCK, -1).permute(*np.argsort(_CONV1_AXES))
            else:
                by_axis = by_tap.permute(2, 1, 0)
            weight_grads.insert(0, by_axis.reshape(weights[depth].shape))
        return None, *weight_grads, *bias_grads
