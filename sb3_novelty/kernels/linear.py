"""A linear layer and its gradients, with the weight as torch keeps it: (outputs, inputs)."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel, subroutine
from sb3_novelty.kernels.simd import (
    add_product,
    add_scaled,
    aligned,
    load,
    lowest_bit,
    nonzero_bits,
    prefetch,
    store,
    sum_lanes,
    zeros,
)

_ROWS_PER_PASS = 32
_TILE = (0,) * 64
# With fewer samples than this, the time goes into reading the weights, whatever is done with them.
_MANY_SAMPLES = 9


@subroutine
def forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, register: tuple) -> np.ndarray:
    """``inputs @ weight.T + bias``, where the number of inputs is a multiple of 16."""
    out = aligned(len(inputs), len(weight))
    if len(inputs) < _MANY_SAMPLES:
        _inputs_across_lanes(inputs, weight, out, register)
    else:
        _samples_across_lanes(inputs, weight, out, register + register)
    for sample in range(len(out)):
        for unit in range(len(bias)):
            out[sample, unit] += bias[unit]
    return out


@subroutine
def _inputs_across_lanes(inputs: np.ndarray, weight: np.ndarray, out: np.ndarray, width: tuple) -> None:
    size, last = inputs.shape[1], len(weight) - 1
    # Four rows of weights at a time, since a CPU fetches several streams faster than one. An overhang repeats the last.
    for unit in range(0, len(weight), 4):
        p, q, r, s = unit, min(unit + 1, last), min(unit + 2, last), min(unit + 3, last)
        for sample in range(0, len(inputs), 2):
            other = min(sample + 1, len(inputs) - 1)
            xp = xq = xr = xs = yp = yq = yr = ys = zeros(width)
            for i in range(0, size, len(width)):
                x, y = load(inputs, sample * size + i, width), load(inputs, other * size + i, width)
                wp, wq = load(weight, p * size + i, width), load(weight, q * size + i, width)
                wr, ws = load(weight, r * size + i, width), load(weight, s * size + i, width)
                xp, xq, xr, xs = add_product(xp, x, wp), add_product(xq, x, wq), add_product(xr, x, wr), add_product(xs, x, ws)
                yp, yq, yr, ys = add_product(yp, y, wp), add_product(yq, y, wq), add_product(yr, y, wr), add_product(ys, y, ws)
            out[sample, p], out[sample, q] = sum_lanes(xp), sum_lanes(xq)
            out[sample, r], out[sample, s] = sum_lanes(xr), sum_lanes(xs)
            out[other, p], out[other, q] = sum_lanes(yp), sum_lanes(yq)
            out[other, r], out[other, s] = sum_lanes(yr), sum_lanes(ys)


@subroutine
def _samples_across_lanes(inputs: np.ndarray, weight: np.ndarray, out: np.ndarray, width: tuple) -> None:
    (samples, size), last, lanes = inputs.shape, len(weight) - 1, len(width)
    columns, sums, used = aligned(size, lanes), aligned(6, lanes), np.empty(size, np.uint32)
    for first in range(0, samples, lanes):
        # An input that is off in every sample is left out.
        count = 0
        for i in range(size):
            for lane in range(lanes):
                columns[count, lane] = inputs[min(first + lane, samples - 1), i]
            used[count] = i
            count += nonzero_bits(load(columns, count * lanes, width)) != 0
        # Six outputs at a time fill the registers. An overhang repeats the last.
        for unit in range(0, len(weight), 6):
            wa, wb, wc = weight[unit], weight[min(unit + 1, last)], weight[min(unit + 2, last)]
            wd, we, wf = weight[min(unit + 3, last)], weight[min(unit + 4, last)], weight[min(unit + 5, last)]
            a = b = c = d = e = f = zeros(width)
            for place in range(count):
                i, x = used[place], load(columns, place * lanes, width)
                # Six times as far into the next six rows as this loop is into its own.
                prefetch(weight, (unit + 6) * size + 6 * np.int64(i), (0,))
                a, b, c = add_scaled(a, wa[i], x), add_scaled(b, wb[i], x), add_scaled(c, wc[i], x)
                d, e, f = add_scaled(d, wd[i], x), add_scaled(e, we[i], x), add_scaled(f, wf[i], x)
            for row, total in enumerate((a, b, c, d, e, f)):
                store(sums, row * lanes, total)
            for lane in range(min(lanes, samples - first)):
                for row in range(min(6, len(weight) - unit)):
                    out[first + lane, unit + row] = sums[row, lane]


@kernel(nogil=True)
def sparse_product(sparse: np.ndarray, dense: np.ndarray, out: np.ndarray) -> None:
    """``out = sparse @ dense``, skipping zeros, where the number of columns is a multiple of 64.

    Both gradients are such a product, since a unit that its ReLU switched off passes none back.
    """
    (rows, depth), columns, lanes = sparse.shape, dense.shape[1], len(_TILE)
    nonzero = np.empty(_ROWS_PER_PASS, np.int64)
    for top in range(0, depth, 64):
        for first in range(0, rows, _ROWS_PER_PASS):
            count, needed = min(_ROWS_PER_PASS, rows - first), 0
            for row in range(count):
                bits = 0
                for i in range(min(64, depth - top)):
                    bits |= np.int64(sparse[first + row, top + i] != 0) << i
                nonzero[row] = bits
                needed |= bits
            # So many rows are read side by side that the CPU cannot foresee the next piece of each.
            for lane in range(0, columns, lanes):
                bits = needed if depth > 64 else 0
                while bits:
                    prefetch(dense, (top + lowest_bit(bits)) * columns + lane + lanes, _TILE)
                    bits &= bits - 1
                for row in range(count):
                    at = (first + row) * columns + lane
                    prefetch(out, at + lanes, _TILE)
                    total, scales = load(out, at, _TILE) if top else zeros(_TILE), sparse[first + row]
                    bits = nonzero[row]
                    while bits:
                        i = top + lowest_bit(bits)
                        bits &= bits - 1
                        total = add_scaled(total, scales[np.uint64(i)], load(dense, i * columns + lane, _TILE))
                    store(out, at, total)
