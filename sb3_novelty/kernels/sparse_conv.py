"""A convolution with 64 outputs over distinct windows that skips inactive inputs, and its gradients.

``inputs`` holds one row of 32 or 64 channels for each distinct patch of the layer below. A window
names one such row for each *tap* (position in the kernel). ``weight`` has a row of outputs for each tap and
channel. Bit c of ``active[row]`` says whether channel c is not zero.
"""

import numpy as np

from sb3_novelty.kernels.compiling import inlined, subroutine
from sb3_novelty.kernels.matrices import transpose
from sb3_novelty.kernels.simd import (
    add,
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
_ROW, _HALF = (0,) * _LANES, (0,) * (_LANES // 2)
# How many rows ahead to fetch. A layer's activations do not fit in the second-level cache.
_AHEAD = 4


@subroutine
def active_channels(values: np.ndarray) -> np.ndarray:
    active, channels = np.zeros(len(values), np.int64), values.shape[1]
    for row in range(len(values)):
        for first in range(0, channels, len(_HALF)):
            active[row] |= nonzero_bits(load(values, row * channels + first, _HALF)) << first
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
    channels, out = inputs.shape[1], aligned(len(windows), len(bias))
    for window in range(len(windows)):
        store(out, window * _LANES, load(bias, 0, _ROW))
    for tap in range(len(weight) // channels):
        tile = weight[tap * channels :]
        used, first, following, count = _group_by_row(windows, tap, len(inputs))
        for place in range(count):
            row, later = used[place], used[place + _AHEAD]
            prefetch(inputs, later * channels, _HALF), prefetch(out, first[later] * _LANES, _ROW)
            total, bits = zeros(_ROW), active[row]
            while bits:
                channel = lowest_bit(bits)
                bits &= bits - 1
                total = add_scaled(total, inputs[row, np.uint64(channel)], load(tile, channel * _LANES, _ROW))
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
    channels, outputs = inputs.shape[1], weight.shape[1]
    weight_grad, inputs_grad = zeroed(*weight.shape), zeroed(*inputs.shape)
    # The gradients of 64 products at a time, and a tap's weights by output. Each has a spare row of zeros.
    grads, tile = zeroed(outputs + 1, outputs), zeroed(outputs + 1, channels)
    for tap in range(len(weight) // channels):
        transpose(weight[tap * channels : (tap + 1) * channels], tile)
        used, first, following, count = _group_by_row(windows, tap, len(inputs))
        for start in range(0, count, 64):
            rows = used[start : min(start + 64, count)]
            for place in range(len(rows)):
                row, later = rows[place], used[start + place + _AHEAD]
                prefetch(out_grad, first[later] * _LANES, _ROW), prefetch(inputs_grad, later * channels, _HALF)
                prefetch(inputs, later * channels, _HALF)
                total, window = zeros(_ROW), first[row]
                while window >= 0:
                    total = add(total, load(out_grad, window * _LANES, _ROW))
                    window = following[np.uint64(window)]
                store(grads, place * _LANES, total)
                _add_to_inputs_grad(grads, place, nonzero_bits(total), tile, inputs_grad, row)
            _add_to_weight_grad(inputs, active, rows, grads, weight_grad[tap * channels :])
    through_relu(inputs_grad, inputs)
    return weight_grad, inputs_grad


@inlined
def _add_to_inputs_grad(grads: np.ndarray, place: int, bits: int, tile: np.ndarray, inputs_grad: np.ndarray, row: int) -> None:
    if tile.shape[1] == _LANES:
        total = load(inputs_grad, row * _LANES, _ROW)
        while bits:
            output = lowest_bit(bits)
            bits &= bits - 1
            total = add_scaled(total, grads[place, np.uint64(output)], load(tile, output * _LANES, _ROW))
        store(inputs_grad, row * _LANES, total)
    else:
        # Two outputs at a time, since one short sum would keep waiting for itself. An odd one is paired with the zeros.
        even, odd = load(inputs_grad, row * len(_HALF), _HALF), zeros(_HALF)
        while bits:
            output = lowest_bit(bits)
            bits &= bits - 1
            other = lowest_bit(bits)
            bits &= bits - 1
            even = add_scaled(even, grads[place, np.uint64(output)], load(tile, output * len(_HALF), _HALF))
            odd = add_scaled(odd, grads[place, np.uint64(other)], load(tile, other * len(_HALF), _HALF))
        store(inputs_grad, row * len(_HALF), add(even, odd))


@inlined
def _add_to_weight_grad(inputs: np.ndarray, active: np.ndarray, rows: np.ndarray, grads: np.ndarray, out: np.ndarray) -> None:
    # Bit i of a channel's entry says whether it is active in the i-th of the rows.
    rows_of_channel = np.zeros(64, np.uint64)
    for place in range(len(rows)):
        rows_of_channel[place] = active[rows[place]]
    _transpose_bits(rows_of_channel)
    for channel in range(inputs.shape[1]):
        total, bits = load(out, channel * _LANES, _ROW), np.int64(rows_of_channel[channel])
        while bits:
            place = lowest_bit(bits)
            bits &= bits - 1
            total = add_scaled(total, inputs[rows[np.uint64(place)], channel], load(grads, place * _LANES, _ROW))
        store(out, channel * _LANES, total)


@subroutine
def through_relu(grad: np.ndarray, outputs: np.ndarray) -> None:
    """Zero the gradient of each unit that its ReLU switched off."""
    for row in range(len(grad)):
        for unit in range(grad.shape[1]):
            # A choice would become a masked store, as in ``relu``.
            grad[row, unit] *= np.float32(outputs[row, unit] != 0)
