"""A convolution over distinct windows that skips inactive inputs, and its gradients.

``inputs`` holds one row of at most 64 channels for each distinct patch of the layer below. A window
names one such row for each *tap* (position in the kernel). ``weight`` has the shape (taps, channels,
outputs), with the last axis contiguous. Bit c of ``active[row]`` says whether channel c counts, which
is how the ReLU is applied. ``width`` is a tuple with one item for each output that is held in
registers at a time; its length must divide the number of outputs.

The linear layer's weights outgrow the cache, and are read in an order that the CPU cannot foresee. So
each piece is asked for one round before it is needed.
"""

import numpy as np
from numba import njit, prange

from sb3_novelty.nature.simd import add, add_scaled, dot, load, lowest_bit, prefetch, store, zeros


@njit(cache=True)
def aligned(rows: int, columns: int) -> np.ndarray:
    """An uninitialised float32 matrix that starts on a cache line."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = (-np.int64(memory.ctypes.data)) % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@njit(cache=True)
def passed_by_relu(inputs: np.ndarray) -> np.ndarray:
    active = np.empty(len(inputs), np.int64)
    for row in range(len(inputs)):
        bits = np.int64(0)
        for channel in range(inputs.shape[1]):
            # Not `> 0`, which would hide a NaN.
            bits |= np.int64(not inputs[row, channel] <= 0) << channel
        active[row] = bits
    return active


@njit(cache=True)
def _group_by_row(rows: np.ndarray, place_of_row: np.ndarray, used: np.ndarray, places: np.ndarray) -> int:
    """List the distinct ``rows`` in ``used`` and each one's place there in ``places``; return their count."""
    count = 0
    for window in range(len(rows)):
        row = rows[window]
        # No branch: whether a row is new cannot be predicted.
        is_new = place_of_row[row] < 0
        used[count] = row
        place = count if is_new else place_of_row[row]
        place_of_row[row] = places[window] = place
        count += is_new
    for place in range(count):
        place_of_row[used[place]] = -1
    return count


@njit(cache=True)
def _forward_windows(
    inputs: np.ndarray,
    active: np.ndarray,
    windows: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    width: tuple,
) -> None:
    count, outputs = out.shape
    tap_stride, channel_stride = weight.strides[0] // 4, weight.strides[1] // 4
    place_of_row = np.full(len(inputs), -1, np.int32)
    used, places = np.empty(count, np.uint32), np.empty(count, np.uint32)
    lanes = len(width)
    products, tile = aligned(count, lanes), aligned(weight.shape[1], lanes)
    for window in range(count):
        for lane in range(0, outputs, lanes):
            store(out, window * outputs + lane, load(bias, lane, width))
    # A tap at a time, since windows that share a row at that tap share its product.
    for tap in range(windows.shape[1]):
        distinct = _group_by_row(windows[:, tap], place_of_row, used, places)
        needed = 0
        for place in range(distinct):
            needed |= active[used[place]]
        for lane in range(0, outputs, lanes):
            # Packed side by side, these weights fit the first-level cache.
            bits = needed
            while bits:
                channel = lowest_bit(bits)
                bits &= bits - 1
                at = tap * tap_stride + channel * channel_stride + lane
                prefetch(weight, at + lanes, width)
                store(tile, channel * lanes, load(weight, at, width))
            for place in range(distinct):
                row = used[place]
                total = zeros(width)
                bits = active[row]
                while bits:
                    channel = lowest_bit(bits)
                    bits &= bits - 1
                    total = add_scaled(total, inputs[row, np.uint64(channel)], load(tile, channel * lanes, width))
                store(products, place * lanes, total)
            for window in range(count):
                at = window * outputs + lane
                store(out, at, add(load(out, at, width), load(products, places[window] * lanes, width)))


@njit(cache=True, parallel=True)
def forward(
    inputs: np.ndarray,
    active: np.ndarray,
    windows: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    width: tuple,
    threads: int,
) -> np.ndarray:
    """Each window's outputs, before their ReLU."""
    out = aligned(len(windows), len(bias))
    for thread in prange(threads):
        start, stop = len(windows) * np.int64(thread) // threads, len(windows) * np.int64(thread + 1) // threads
        _forward_windows(inputs, active, windows[start:stop], weight, bias, out[start:stop], width)
    return out


@njit(cache=True)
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


@njit(cache=True)
def _backward_taps(
    taps: tuple[int, int],
    inputs: np.ndarray,
    active: np.ndarray,
    windows: np.ndarray,
    weight: np.ndarray,
    out_grad: np.ndarray,
    weight_grad: np.ndarray,
    input_grad: np.ndarray,
    width: tuple,
) -> None:
    count, outputs = out_grad.shape
    tap_stride, channel_stride = weight.strides[0] // 4, weight.strides[1] // 4
    place_of_row = np.full(len(inputs), -1, np.int32)
    used, places = np.empty(count, np.uint32), np.empty(count, np.uint32)
    lanes, channels = len(width), weight.shape[1]
    product_grad = aligned(count, outputs)
    # Bit i of a channel's entry says whether it is active in the i-th row of the current group.
    rows_of_channel = np.empty(64, np.uint64)
    wants_input_grad = input_grad.size > 0
    input_grad[:] = 0
    for tap in range(*taps):
        distinct = _group_by_row(windows[:, tap], place_of_row, used, places)
        for lane in range(0, outputs, lanes):
            for place in range(distinct):
                store(product_grad, lane * count + place * lanes, zeros(width))
            for window in range(count):
                at = lane * count + places[window] * lanes
                store(product_grad, at, add(load(product_grad, at, width), load(out_grad, window * outputs + lane, width)))
        for first in range(0, distinct, 64):
            for i in range(64):
                rows_of_channel[i] = active[used[first + i]] if first + i < distinct else 0
            _transpose_bits(rows_of_channel)
            for lane in range(0, outputs, lanes):
                for channel in range(channels):
                    at = tap * tap_stride + channel * channel_stride + lane
                    prefetch(weight_grad, at + lanes, width)
                    if rows_of_channel[channel]:
                        prefetch(weight, at + lanes, width)
                    total = load(weight_grad, at, width) if first else zeros(width)
                    bits = np.int64(rows_of_channel[channel])
                    while bits:
                        place = first + lowest_bit(bits)
                        bits &= bits - 1
                        row = used[np.uint64(place)]
                        grad = load(product_grad, lane * count + place * lanes, width)
                        total = add_scaled(total, inputs[row, channel], grad)
                        if wants_input_grad:
                            input_grad[row, channel] += dot(load(weight, at, width), grad)
                    store(weight_grad, at, total)


@njit(cache=True, parallel=True)
def backward(
    inputs: np.ndarray,
    active: np.ndarray,
    windows: np.ndarray,
    weight: np.ndarray,
    out_grad: np.ndarray,
    weight_grad: np.ndarray,
    wants_input_grad: bool,
    width: tuple,
    threads: int,
) -> np.ndarray:
    """Fill ``weight_grad``, which has the strides of ``weight``.

    :return: Each thread's part of the gradient of ``inputs``, to be summed over the first axis.
    """
    taps = windows.shape[1]
    rows = len(inputs) if wants_input_grad else 0
    input_grad = aligned(threads * rows, inputs.shape[1]).reshape(threads, rows, inputs.shape[1])
    for thread in prange(threads):
        share = taps * np.int64(thread) // threads, taps * np.int64(thread + 1) // threads
        _backward_taps(share, inputs, active, windows, weight, out_grad, weight_grad, input_grad[thread], width)
    return input_grad
