"""A convolution with 64 outputs over distinct windows that skips inactive inputs, and its gradients.

``inputs`` holds one row of 64 channels for each distinct patch of the layer below. A window
names one such row for each *tap* (position in the kernel). ``weight`` has a row of outputs for each tap and
channel. Bit c of ``active[row]`` says whether channel c is not zero.
"""

import numpy as np

from sb3_novelty.kernels.compiling import inlined, subroutine
from sb3_novelty.kernels.matrices import transpose
from sb3_novelty.kernels.simd import (
    add,
    add_rows,
    add_scaled,
    aligned,
    load,
    lowest_bit,
    nonzero_bits,
    prefetch,
    relu,
    store,
    zeroed,
    zeros,
)

_LANES = 64
_ROW = (0,) * _LANES
# How many rows ahead to fetch. A layer's activations do not fit in the second-level cache.
_AHEAD = 4


@subroutine
def active_channels(values: np.ndarray) -> np.ndarray:
    active = np.empty(len(values), np.int64)
    for row in range(len(values)):
        active[row] = nonzero_bits(load(values, row * _LANES, _ROW))
    return active


@subroutine
def _group_by_row(windows: np.ndarray, tap: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Chain the windows that share a row at this tap, and so share its product.

    :return: The distinct rows; each row's first window; each window's next one, or -1; and the number of distinct rows.
    """
    used, first, following = (
        np.zeros(len(windows) + _AHEAD, np.uint32),
        np.full(rows, -1, np.int32),
        np.empty(len(windows), np.int32),
    )
    count = 0
    for window in range(len(windows)):
        # No branch: whether a row is new cannot be predicted.
        row = used[np.uint64(count)] = windows[window, tap]
        following[window] = earlier = first[row]
        first[row] = window
        count += earlier < 0
    return used, first, following, count


@subroutine
def forward(inputs: np.ndarray, active: np.ndarray, windows: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Each window's outputs, after their ReLU."""
    out = aligned(len(windows), len(bias))
    for window in range(len(windows)):
        store(out, window * _LANES, load(bias, 0, _ROW))
    for tap in range(len(weight) // _LANES):
        used, first, following, count = _group_by_row(windows, tap, len(inputs))
        for place in range(count):
            row, later = used[place], used[place + _AHEAD]
            prefetch(inputs, later * _LANES, _ROW), prefetch(out, first[later] * _LANES, _ROW)
            total = add_rows(zeros(_ROW), active[row], inputs, row * _LANES, weight, tap * _LANES**2, _LANES)
            window = first[row]
            while window >= 0:
                store(out, window * _LANES, add(load(out, window * _LANES, _ROW), total))
                window = following[np.uint64(window)]
    for window in range(len(windows)):
        store(out, window * _LANES, relu(load(out, window * _LANES, _ROW)))
    return out


@inlined
def _transpose_bits(words: np.ndarray) -> None:
    """Transpose a 64x64 matrix of bits in place, by swapping ever smaller blocks across the diagonal."""
    mask = np.uint64(0xFFFFFFFF)
    for size in (32, 16, 8, 4, 2, 1):
        for block in range(0, 64, 2 * size):
            for upper in range(block, block + size):
                swapped = ((words[upper] >> np.uint64(size)) ^ words[upper + size]) & mask
                words[upper] ^= swapped << np.uint64(size)
                words[upper + size] ^= swapped
        mask ^= mask << np.uint64(size // 2)


@subroutine
def backward(
    inputs: np.ndarray, active: np.ndarray, windows: np.ndarray, weight: np.ndarray, out_grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weight's gradient, and the gradient before the ReLU that gave ``inputs``."""
    weight_grad, inputs_grad = zeroed(*weight.shape), zeroed(*inputs.shape)
    # The gradients of 64 products at a time, and a tap's weights by output.
    grads, tile = aligned(inputs.shape[1], weight.shape[1]), aligned(weight.shape[1], inputs.shape[1])
    outputs_of_row, rows_of_channel = np.empty(_LANES, np.int64), np.empty(_LANES, np.uint64)
    for tap in range(len(weight) // _LANES):
        transpose(weight[tap * _LANES : (tap + 1) * _LANES], tile)
        used, first, following, count = _group_by_row(windows, tap, len(inputs))
        for start in range(0, count, _LANES):
            rows = used[start : min(start + _LANES, count)]
            rows_of_channel[:] = 0
            for place in range(len(rows)):
                total, window = zeros(_ROW), first[rows[place]]
                while window >= 0:
                    total = add(total, load(out_grad, window * _LANES, _ROW))
                    window = following[np.uint64(window)]
                store(grads, place * _LANES, total)
                outputs_of_row[place], rows_of_channel[place] = nonzero_bits(total), active[rows[place]]

            for place in range(len(rows)):
                at = rows[place] * _LANES
                prefetch(inputs_grad, used[start + place + _AHEAD] * _LANES, _ROW), prefetch(inputs, at, _ROW)
                total = add_rows(load(inputs_grad, at, _ROW), outputs_of_row[place], grads, place * _LANES, tile, 0, _LANES)
                store(inputs_grad, at, total)

            # Bit i of a channel's entry then says whether it is active in the i-th of the rows.
            _transpose_bits(rows_of_channel)
            for channel in range(_LANES):
                prefetch(out_grad, first[used[min(start + _LANES + channel, count)]] * _LANES, _ROW)
                at = (tap * _LANES + channel) * _LANES
                total, bits = load(weight_grad, at, _ROW), np.int64(rows_of_channel[channel])
                while bits:
                    place = lowest_bit(bits)
                    bits &= bits - 1
                    total = add_scaled(total, inputs[rows[np.uint64(place)], channel], load(grads, place * _LANES, _ROW))
                store(weight_grad, at, total)
    through_relu(inputs_grad, inputs)
    return weight_grad, inputs_grad


@subroutine
def through_relu(grad: np.ndarray, outputs: np.ndarray) -> None:
    """Zero the gradient of each unit that its ReLU switched off."""
    for row in range(len(grad)):
        for unit in range(grad.shape[1]):
            # A choice would become a masked store, as in ``relu``.
            grad[row, unit] *= np.float32(outputs[row, unit] != 0)
