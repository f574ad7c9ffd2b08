"""The Nature network's Q-values and gradients, doing only the arithmetic that can matter.

Atari frames are mostly the same background, and most ReLUs are off. So each convolution is computed once
for each distinct patch in the batch, from its active inputs alone. The result is the dense network's, up
to the order of the sums. Nothing is kept between calls, so nothing can go stale.

``parameters`` is each layer's weight and bias in turn, as contiguous float32 arrays in torch's shapes. A pass
is one compiled call without the GIL, so that another thread can run Python meanwhile.
"""

import contextlib

import numpy as np

from sb3_novelty.kernels import linear, sparse_conv
from sb3_novelty.kernels.compiling import announcing, kernel, subroutine
from sb3_novelty.kernels.patches import BLOCK, STACK, distinct_blocks, distinct_windows
from sb3_novelty.kernels.simd import REGISTER, aligned

_32, _64 = (0,) * 32, (0,) * 64
_PLACES = 7 * 7
WIDE_WEIGHT = 6  # the place among the parameters of the 512x3136 weight


def _order(shape: tuple[int, ...], axes: tuple[int, ...], kernel_shape: tuple[int, int, int]) -> np.ndarray:
    """For each weight in the kernels' layout, its place in torch's."""
    return np.arange(np.prod(shape), dtype=np.uint16).reshape(shape).transpose(axes).reshape(kernel_shape).copy()


# conv1's axes are (out, frame, tap y, row, tap x, column), and a block's pixels are in (row, frame, column) order.
_BY_TAP = (
    _order((32, STACK, 2, BLOCK, 2, BLOCK), (2, 4, 3, 1, 5, 0), (4, 64, 32)),
    _order((64, 32, 16), (2, 1, 0), (16, 32, 64)),
    _order((64, 64, 9), (2, 1, 0), (9, 64, 64)),
)
# Of conv2 and conv3, for their inputs' gradients.
_BY_TAP_TRANSPOSED = tuple(order.reshape(-1, 64, 64).transpose(0, 2, 1).copy() for order in _BY_TAP[1:])


def forward(stacks: np.ndarray, parameters: tuple[np.ndarray, ...]) -> tuple[np.ndarray, tuple]:
    """The Q-values of uint8 stacks of shape (batch, 4, 84, 84), and the activations that :func:`backward` needs."""
    with contextlib.nullcontext() if _forward.signatures else announcing("the Q-network"):
        return _forward(np.require(stacks, requirements=["C", "W"]), parameters, _BY_TAP, REGISTER)


def backward(activations: tuple, values_grad: np.ndarray, parameters: tuple[np.ndarray, ...]) -> tuple[list, tuple]:
    """The parameters' gradients, with ``None`` for the wide weight; and the factors for :func:`wide_gradient`."""
    grads, factors = _backward(activations, np.ascontiguousarray(values_grad), parameters, _BY_TAP, _BY_TAP_TRANSPOSED)
    return [*grads[:WIDE_WEIGHT], None, *grads[WIDE_WEIGHT:]], factors


def wide_gradient(factors: tuple, out: np.ndarray) -> None:
    """It is 95% of all the gradients, so the caller chooses its time and its memory."""
    linear.sparse_product(*factors, out)


@kernel(nogil=True)
def _forward(stacks: np.ndarray, parameters: tuple, by_tap: tuple, register: tuple) -> tuple[np.ndarray, tuple]:
    conv1, bias1, conv2, bias2, conv3, bias3, wide, bias4, last, bias5 = parameters
    blocks, grid = distinct_blocks(stacks)
    pixels = aligned(len(blocks), blocks.shape[1])
    for block in range(len(blocks)):
        for pixel in range(blocks.shape[1]):
            pixels[block, pixel] = np.float32(blocks[block, pixel]) * np.float32(1 / 255)

    windows, grid = distinct_windows(grid, np.int64(2), np.int64(1))
    first = pixels, sparse_conv.active_channels(pixels, _64), windows
    outputs = sparse_conv.forward(*first, _gather(conv1, by_tap[0]), bias1, _32)
    windows, grid = distinct_windows(grid, np.int64(4), np.int64(2))
    second = outputs, sparse_conv.active_channels(outputs, _32), windows
    outputs = sparse_conv.forward(*second, _gather(conv2, by_tap[1]), bias2, _64)
    windows, grid = distinct_windows(grid, np.int64(3), np.int64(1))
    third = outputs, sparse_conv.active_channels(outputs, _64), windows
    outputs = sparse_conv.forward(*third, _gather(conv3, by_tap[2]), bias3, _64)

    rows, features = grid.reshape(len(grid), _PLACES), aligned(len(grid), wide.shape[1])
    for sample in range(len(rows)):
        for place in range(_PLACES):
            row = rows[sample, place]
            for channel in range(64):
                features[sample, channel * _PLACES + place] = outputs[row, channel]
    hidden = linear.forward(features, wide, bias4, register)
    for sample in range(len(hidden)):
        for unit in range(hidden.shape[1]):
            # In this form, a NaN is kept.
            hidden[sample, unit] = np.float32(0) if hidden[sample, unit] <= 0 else hidden[sample, unit]
    return linear.forward(hidden, last, bias5, register), (first, second, third, outputs, rows, features, hidden)


@kernel(nogil=True)
def _backward(
    activations: tuple, values_grad: np.ndarray, parameters: tuple, by_tap: tuple, transposed: tuple
) -> tuple[tuple, tuple]:
    conv1, _, conv2, _, conv3, _, wide, _, last, _ = parameters
    first, second, third, outputs, rows, features, hidden = activations
    last_grad, hidden_grad, features_grad = aligned(*last.shape), aligned(*hidden.shape), aligned(*features.shape)
    linear.sparse_product(_transposed(values_grad), hidden, last_grad)
    linear.sparse_product(values_grad, last, hidden_grad)
    sparse_conv.through_relu(hidden_grad, hidden)
    linear.sparse_product(hidden_grad, wide, features_grad)

    grad3 = np.zeros(outputs.shape, np.float32)
    for sample in range(len(rows)):
        for place in range(_PLACES):
            row = rows[sample, place]
            for channel in range(64):
                grad3[row, channel] += features_grad[sample, channel * _PLACES + place]
    sparse_conv.through_relu(grad3, outputs)
    active = sparse_conv.active_channels(grad3, _64)
    grad2 = sparse_conv.input_gradient(third[0], third[2], _gather(conv3, transposed[1]), grad3, active, _64)
    active = sparse_conv.active_channels(grad2, _64)
    grad1 = sparse_conv.input_gradient(second[0], second[2], _gather(conv2, transposed[0]), grad2, active, _32)

    return (
        _scatter(sparse_conv.weight_gradient(*first, grad1, _32), by_tap[0], conv1),
        _sum_rows(grad1),
        _scatter(sparse_conv.weight_gradient(*second, grad2, _64), by_tap[1], conv2),
        _sum_rows(grad2),
        _scatter(sparse_conv.weight_gradient(*third, grad3, _64), by_tap[2], conv3),
        _sum_rows(grad3),
        _sum_rows(hidden_grad),
        last_grad,
        _sum_rows(values_grad),
    ), (_transposed(hidden_grad), features)


@subroutine
def _gather(weight: np.ndarray, order: np.ndarray) -> np.ndarray:
    source, places, out = weight.reshape(weight.size), order.reshape(order.size), aligned(np.int64(1), order.size)
    for i in range(len(places)):
        out[0, i] = source[places[i]]
    return out.reshape(order.shape)


@subroutine
def _scatter(grad: np.ndarray, order: np.ndarray, weight: np.ndarray) -> np.ndarray:
    source, places, out = grad.reshape(grad.size), order.reshape(order.size), np.empty(weight.size, np.float32)
    for i in range(len(places)):
        out[places[i]] = source[i]
    return out.reshape(weight.shape)


@subroutine
def _transposed(matrix: np.ndarray) -> np.ndarray:
    out = aligned(matrix.shape[1], len(matrix))
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            out[column, row] = matrix[row, column]
    return out


@subroutine
def _sum_rows(matrix: np.ndarray) -> np.ndarray:
    total = np.zeros(matrix.shape[1], np.float32)
    for row in range(len(matrix)):
        for column in range(len(total)):
            total[column] += matrix[row, column]
    return total
