"""A linear layer, with the weight as torch keeps it: (outputs, inputs)."""

import numpy as np

from sb3_novelty.kernels.compiling import inlined, subroutine
from sb3_novelty.kernels.simd import (
    add_product,
    add_rows,
    aligned,
    load,
    nonzero_bits,
    prefetch,
    store,
    sum_lanes,
    transpose_tile,
    zeros,
)

# With fewer samples than this, the time goes into reading the weights, whatever is done with them.
_MANY_SAMPLES = 9
_SIDE = 64
_ROW = (0,) * _SIDE


@subroutine
def forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, register: tuple) -> np.ndarray:
    """``inputs @ weight.T + bias``, where the number of inputs is a multiple of 64."""
    out = aligned(len(inputs), len(weight))
    if len(inputs) < _MANY_SAMPLES or len(weight) % _SIDE:
        _inputs_across_lanes(inputs, weight, out, register)
    else:
        _in_tiles(inputs, weight, out)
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
def _in_tiles(inputs: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    """Transpose 64x64 weights at a time, so that an input of zero skips one row of them."""
    (samples, size), units = inputs.shape, len(weight)
    tile, rows_each = aligned(np.int64(_SIDE), np.int64(_SIDE)), -(-_SIDE // samples)
    # Each tile's inputs, side by side.
    scales, active = aligned(size // _SIDE * samples, len(tile)), np.empty(size // _SIDE * samples, np.int64)
    for piece in range(len(scales)):
        values = load(inputs, piece % samples * size + piece // samples * _SIDE, _ROW)
        store(scales, piece * _SIDE, values)
        active[piece] = nonzero_bits(values)
    for top in range(0, units, _SIDE):
        for left in range(0, size, _SIDE):
            for row in range(0, _SIDE, 8):
                for column in range(0, _SIDE, 8):
                    transpose_tile(tile, column * _SIDE + row, _SIDE, weight, (top + row) * size + left + column, size)
            for sample in range(samples):
                # So many rows are read side by side that the CPU cannot foresee the next piece of each.
                for row in range(sample * rows_each, min((sample + 1) * rows_each, _SIDE)):
                    prefetch(weight, (top + row) * size + left + _SIDE, _ROW)
                at, piece = sample * units + top, left // _SIDE * samples + sample
                total = load(out, at, _ROW) if left else zeros(_ROW)
                store(out, at, add_rows(total, active[piece], scales, piece * _SIDE, tile, 0, _SIDE))
