"""The Nature network's Q-values and gradients, doing only the arithmetic that can matter.

Atari frames are mostly the same background, and most ReLUs are off. So each convolution is computed once
for each distinct patch in the batch, and from its active inputs alone. The result is the
dense network's, up to the order of the sums. Nothing is kept between calls, so nothing can go stale.

``parameters`` is each layer's weight and bias in turn, as contiguous float32 arrays in torch's shapes. A pass
is a compiled call or two without the GIL, so that another thread can run Python meanwhile.
"""

import contextlib

import numpy as np

from sb3_novelty.kernels import first_conv, linear, sparse_conv
from sb3_novelty.kernels.compiling import announcing, kernel, subroutine
from sb3_novelty.kernels.matrices import sparse_product, transpose, transposed
from sb3_novelty.kernels.patches import BLOCK, STACK, distinct_blocks, distinct_windows
from sb3_novelty.kernels.simd import REGISTER, add, aligned, load, relu, store, zeroed

_32, _64 = (0,) * 32, (0,) * 64
_SIDE = 7
# Each convolution's window: its width, its height, and its strides along both. The first layer's outputs are kept in pairs,
# so the second's 4x4 window is two pairs wide. As constants, they would each get a compiled function of their own.
_WINDOWS = np.array([[3, 2, 2, 1], [2, 4, 1, 2], [3, 3, 1, 1]])
WIDE_WEIGHT = 6  # the place among the parameters of the 512x3136 weight

# For each row of a convolution's weight in the kernels' layout, its column in torch's. conv1's columns are in (frame,
# tap y, row, tap x, column) order, and a block's pixels in (row, frame, column) order.
_BY_TAP = (
    np.arange(256).reshape(STACK, 2, BLOCK, 2, BLOCK).transpose(2, 0, 4, 1, 3).ravel(),
    np.arange(32 * 16).reshape(32, 16).T.ravel(),
    np.arange(64 * 9).reshape(64, 9).T.ravel(),
)
_BY_CHANNEL = tuple(np.argsort(order) for order in _BY_TAP)


def forward(stacks: np.ndarray, parameters: tuple[np.ndarray, ...]) -> tuple[np.ndarray, tuple]:
    """The Q-values of uint8 stacks of shape (batch, 4, 84, 84), and the activations that :func:`backward` needs."""
    features, convolved = convolve(stacks, parameters)
    values, hidden = dense_layers(features, parameters)
    return values, (*convolved, features, hidden)


def convolve(stacks: np.ndarray, parameters: tuple[np.ndarray, ...]) -> tuple[np.ndarray, tuple]:
    """The first part of :func:`forward`: 3,136 features for each stack, and the activations so far."""
    with contextlib.nullcontext() if _convolve.signatures else announcing("the Q-network"):
        return _convolve(np.require(stacks, requirements=["C", "W"]), parameters, _BY_TAP)


def dense_layers(features: np.ndarray, parameters: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The rest of it: the Q-values, and the hidden layer."""
    return _dense_layers(features, parameters[WIDE_WEIGHT:], REGISTER)


def backward(activations: tuple, values_grad: np.ndarray, parameters: tuple[np.ndarray, ...]) -> tuple[list, tuple]:
    """The parameters' gradients, with ``None`` for the wide weight; and the two matrices whose product that one is.

    It is 95% of all the gradients, so the caller chooses its time and its memory.
    """
    grads, factors = _backward(activations, np.ascontiguousarray(values_grad), parameters, _BY_CHANNEL)
    grads = [*grads[:WIDE_WEIGHT], None, *grads[WIDE_WEIGHT:]]
    return [None if grad is None else grad.reshape(like.shape) for grad, like in zip(grads, parameters, strict=True)], factors


@kernel(nogil=True)
def _convolve(stacks: np.ndarray, parameters: tuple, by_tap: tuple) -> tuple[np.ndarray, tuple]:
    conv1, bias1, conv2, bias2, conv3, bias3, wide = parameters[:7]
    weight1, weight2, weight3 = _by_tap(conv1, by_tap[0]), _by_tap(conv2, by_tap[1]), _by_tap(conv3, by_tap[2])
    blocks, grid = distinct_blocks(stacks)
    changes = first_conv.changes_of(blocks)

    windows, grid = distinct_windows(grid, _WINDOWS[0])
    first = changes, windows
    outputs = first_conv.forward(changes, windows, weight1.reshape(changes.shape[1], -1), bias1)
    windows, grid = distinct_windows(grid, _WINDOWS[1])
    second = outputs, sparse_conv.active_channels(outputs), windows
    outputs = sparse_conv.forward(*second, weight2, bias2)
    windows, grid = distinct_windows(grid, _WINDOWS[2])
    third = outputs, sparse_conv.active_channels(outputs), windows
    outputs = sparse_conv.forward(*third, weight3, bias3)

    features, by_place = aligned(len(grid), wide.shape[1]), aligned(_SIDE**2, len(bias3))
    for sample in range(len(grid)):
        for place in range(_SIDE**2):
            store(by_place, place * len(_64), load(outputs, grid[sample, place % _SIDE, place // _SIDE] * len(_64), _64))
        transpose(by_place, features[sample].reshape(len(bias3), -1))
    return features, (first, second, third, weight2, weight3, outputs, grid)


@kernel(nogil=True)
def _dense_layers(features: np.ndarray, parameters: tuple, register: tuple) -> tuple[np.ndarray, np.ndarray]:
    wide, bias4, last, bias5 = parameters
    hidden = linear.forward(features, wide, bias4, register)
    for at in range(0, hidden.size, len(_64)):
        store(hidden, at, relu(load(hidden, at, _64)))
    return linear.forward(hidden, last, bias5, register), hidden


@kernel(nogil=True)
def _backward(activations: tuple, values_grad: np.ndarray, parameters: tuple, by_channel: tuple) -> tuple[tuple, tuple]:
    wide, last = parameters[6], parameters[8]
    first, second, third, weight2, weight3, outputs, grid, features, hidden = activations
    last_grad, hidden_grad, features_grad = aligned(*last.shape), aligned(*hidden.shape), aligned(*features.shape)
    sparse_product(transposed(values_grad), hidden, last_grad)
    sparse_product(values_grad, last, hidden_grad)
    sparse_conv.through_relu(hidden_grad, hidden)
    sparse_product(hidden_grad, wide, features_grad)

    grad3 = zeroed(*outputs.shape)
    for sample in range(len(grid)):
        by_place = transposed(features_grad[sample].reshape(len(_64), -1))
        for place in range(_SIDE**2):
            at = grid[sample, place % _SIDE, place // _SIDE] * len(_64)
            store(grad3, at, add(load(grad3, at, _64), load(by_place, place * len(_64), _64)))
    sparse_conv.through_relu(grad3, outputs)
    weight3_grad, grad2 = sparse_conv.backward(*third, weight3, grad3)
    weight2_grad, grad1 = sparse_conv.backward(*second, weight2, grad2)
    weight1_grad = first_conv.weight_gradient(first[0], first[1], grad1).reshape(-1, len(_32))

    return (
        transposed(_take_rows(weight1_grad, by_channel[0])),
        _sum_rows(grad1.reshape(-1, len(_32))),
        transposed(_take_rows(weight2_grad, by_channel[1])),
        _sum_rows(grad2),
        transposed(_take_rows(weight3_grad, by_channel[2])),
        _sum_rows(grad3),
        _sum_rows(hidden_grad),
        last_grad,
        _sum_rows(values_grad),
    ), (transposed(hidden_grad), features)


@subroutine
def _by_tap(weight: np.ndarray, order: np.ndarray) -> np.ndarray:
    return _take_rows(transposed(weight.reshape(len(weight), -1)), order)


@subroutine
def _take_rows(matrix: np.ndarray, order: np.ndarray) -> np.ndarray:
    out, size = aligned(*matrix.shape), matrix.shape[1]
    for row in range(len(order)):
        for lane in range(0, size, len(_32)):
            store(out, row * size + lane, load(matrix, order[row] * size + lane, _32))
    return out


@subroutine
def _sum_rows(matrix: np.ndarray) -> np.ndarray:
    total = np.zeros(matrix.shape[1], np.float32)
    for row in range(len(matrix)):
        for column in range(len(total)):
            total[column] += matrix[row, column]
    return total
