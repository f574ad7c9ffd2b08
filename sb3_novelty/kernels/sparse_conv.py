"""A convolution over distinct windows that skips inactive inputs, and its gradients.

``inputs`` holds one row of at most 64 channels for each distinct patch of the layer below. A window
names one such row for each *tap* (position in the kernel). ``weight`` has the shape (taps, channels,
outputs). Bit c of ``active[row]`` says whether channel c is not zero.
``width`` is a tuple with one item for each output, since a row of outputs is held in registers.
"""

import numpy as np

from sb3_novelty.kernels.compiling import subroutine
from sb3_novelty.kernels.simd import add, add_scaled, aligned, load, lowest_bit, nonzero_bits, relu, store, zeros

_GROUP = (0,) * 64


@subroutine
def active_channels(values: np.ndarray, width: tuple) -> np.ndarray:
    active = np.empty(len(values), np.int64)
    for row in range(len(values)):
        active[row] = nonzero_bits(load(values, row * len(width), width))
    return active


@subroutine
def _group_by_row(windows: np.ndarray, tap: int, place_of_row: np.ndarray, used: np.ndarray, places: np.ndarray) -> int:
    """List the distinct rows at a tap in ``used`` and each window's place there in ``places``; return their count."""
    count = 0
    for window in range(len(windows)):
        row = windows[window, tap]
        # No branch: whether a row is new cannot be predicted.
        is_new = place_of_row[row] < 0
        used[count] = row
        place = count if is_new else place_of_row[row]
        place_of_row[row] = places[window] = place
        count += is_new
    for place in range(count):
        place_of_row[used[place]] = -1
    return count


@subroutine
def forward(
    inputs: np.ndarray, active: np.ndarray, windows: np.ndarray, weight: np.ndarray, bias: np.ndarray, width: tuple
) -> np.ndarray:
    """Each window's outputs, after their ReLU."""
    count, lanes = len(windows), len(width)
    place_of_row = np.full(len(inputs), -1, np.int32)
    used, places = np.empty(count, np.uint32), np.empty(count, np.uint32)
    out, products = aligned(count, lanes), aligned(count, lanes)
    for window in range(count):
        store(out, window * lanes, load(bias, 0, width))
    # A tap at a time, since windows that share a row at that tap share its product.
    for tap in range(windows.shape[1]):
        tile = weight[tap]
        for place in range(_group_by_row(windows, tap, place_of_row, used, places)):
            row = used[place]
            total = zeros(width)
            bits = active[row]
            while bits:
                channel = lowest_bit(bits)
                bits &= bits - 1
                total = add_scaled(total, inputs[row, np.uint64(channel)], load(tile, channel * lanes, width))
            store(products, place * lanes, total)
        for window in range(count):
            store(out, window * lanes, add(load(out, window * lanes, width), load(products, places[window] * lanes, width)))
    for window in range(count):
        store(out, window * lanes, relu(load(out, window * lanes, width)))
    return out


@subroutine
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
def weight_gradient(
    inputs: np.ndarray, active: np.ndarray, windows: np.ndarray, out_grad: np.ndarray, width: tuple
) -> np.ndarray:
    (count, taps), channels, lanes = windows.shape, inputs.shape[1], len(width)
    place_of_row = np.full(len(inputs), -1, np.int32)
    used, places = np.empty(count, np.uint32), np.empty(count, np.uint32)
    weight_grad, product_grad = aligned(taps * channels, lanes), aligned(count, lanes)
    # Bit i of a channel's entry says whether it is active in the i-th row of the current group.
    rows_of_channel = np.empty(64, np.uint64)
    for tap in range(taps):
        distinct = _group_by_row(windows, tap, place_of_row, used, places)
        for place in range(distinct):
            store(product_grad, place * lanes, zeros(width))
        for window in range(count):
            at = places[window] * lanes
            store(product_grad, at, add(load(product_grad, at, width), load(out_grad, window * lanes, width)))
        for first in range(0, distinct, 64):
            for i in range(64):
                rows_of_channel[i] = active[used[first + i]] if first + i < distinct else 0
            _transpose_bits(rows_of_channel)
            for channel in range(channels):
                at = (tap * channels + channel) * lanes
                total = load(weight_grad, at, width) if first else zeros(width)
                bits = np.int64(rows_of_channel[channel])
                while bits:
                    place = first + lowest_bit(bits)
                    bits &= bits - 1
                    total = add_scaled(
                        total, inputs[used[np.uint64(place)], channel], load(product_grad, place * lanes, width)
                    )
                store(weight_grad, at, total)
    return weight_grad


@subroutine
def input_gradient(
    inputs: np.ndarray, windows: np.ndarray, weight: np.ndarray, out_grad: np.ndarray, out_active: np.ndarray, width: tuple
) -> np.ndarray:
    """The gradient before the ReLU that gave ``inputs``.

    Here ``weight`` has the shape (groups of taps, outputs, 64). The last axis holds the channels of as many taps as
    fit, so that a narrow layer keeps the CPU as busy as a wide one. ``width`` has one item for each channel.
    """
    lanes, together = len(width), len(_GROUP) // len(width)
    grad, product = aligned(len(inputs), lanes), aligned(together, lanes)
    for row in range(len(inputs)):
        store(grad, row * lanes, zeros(width))
    for group in range(len(weight)):
        tile = weight[group]
        for window in range(len(windows)):
            total = zeros(_GROUP)
            bits = out_active[window]
            while bits:
                output = lowest_bit(bits)
                bits &= bits - 1
                total = add_scaled(total, out_grad[window, np.uint64(output)], load(tile, output * len(_GROUP), _GROUP))
            store(product, 0, total)
            for tap in range(together):
                at = windows[window, group * together + tap] * lanes
                store(grad, at, add(load(grad, at, width), load(product, tap * lanes, width)))
    through_relu(grad, inputs)
    return grad


@subroutine
def through_relu(grad: np.ndarray, outputs: np.ndarray) -> None:
    """Zero the gradient of each unit that its ReLU switched off."""
    for row in range(len(grad)):
        for unit in range(grad.shape[1]):
            grad[row, unit] = grad[row, unit] if outputs[row, unit] != 0 else np.float32(0)
