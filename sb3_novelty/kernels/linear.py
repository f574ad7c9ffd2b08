"""A linear layer, with the weight as torch keeps it: (outputs, inputs)."""

import numpy as np

from sb3_novelty.kernels.compiling import inlined, subroutine
from sb3_novelty.kernels.matrices import add_product_of_columns, transpose
from sb3_novelty.kernels.simd import add_product, aligned, load, nonzero_bits, store, sum_lanes, zeroed, zeros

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


@inlined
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


@inlined
def _samples_across_lanes(inputs: np.ndarray, weight: np.ndarray, out: np.ndarray, width: tuple) -> None:
    (samples, size), lanes = inputs.shape, len(width)
    padded = -(-samples // lanes) * lanes
    columns, sums, used = aligned(size, padded), zeroed(len(weight), padded), np.empty(size, np.uint32)
    for i in range(size if padded > samples else 0):
        store(columns, (i + 1) * padded - lanes, zeros(width))
    transpose(inputs, columns)
    # An input that is off in every sample is left out.
    count = 0
    for i in range(size):
        bits = 0
        for lane in range(0, padded, lanes):
            values = load(columns, i * padded + lane, width)
            store(columns, count * padded + lane, values)
            bits |= nonzero_bits(values)
        used[count] = i
        count += bits != 0
    add_product_of_columns(weight, used[:count], columns, sums, width)
    for sample in range(samples):
        for unit in range(len(weight)):
            out[sample, unit] = sums[unit, sample]
