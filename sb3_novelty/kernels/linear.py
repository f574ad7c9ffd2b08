"""A linear layer and its gradients, with the weight as torch keeps it: (outputs, inputs)."""

import numpy as np
from numba import njit

from sb3_novelty.kernels.simd import add_product, add_scaled, aligned, load, lowest_bit, prefetch, store, sum_lanes, zeros

_SPAN = 784  # three rows of this many weights stay in the first-level cache while the samples pass
_ROWS_PER_PASS = 32
_TILE = (0,) * 64


@njit(cache=True)
def forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, register: tuple) -> np.ndarray:
    """``inputs @ weight.T + bias``, where the number of inputs is a multiple of 16."""
    (samples, size), outputs = inputs.shape, len(weight)
    # Blocks of 4 samples by 3 outputs fill the registers. Those that overhang repeat the last sample or output.
    sums = np.zeros((samples + 3, outputs + 2), np.float32)
    for unit in range(0, outputs, 3):
        p, q, r = unit * size, min(unit + 1, outputs - 1) * size, min(unit + 2, outputs - 1) * size
        for start in range(0, size, _SPAN):
            for sample in range(0, samples, 4):
                a, b = sample * size, min(sample + 1, samples - 1) * size
                c, d = min(sample + 2, samples - 1) * size, min(sample + 3, samples - 1) * size
                ap = aq = ar = bp = bq = br = cp = cq = cr = dp = dq = dr = zeros(register)
                # The first passes each ask for one of the next three rows, which are too far out of the cache.
                ahead = p + (3 + min(sample // 4, 2)) * size
                for i in range(start, min(start + _SPAN, size), len(register)):
                    prefetch(weight, ahead + i, register)
                    wp, wq, wr = load(weight, p + i, register), load(weight, q + i, register), load(weight, r + i, register)
                    x = load(inputs, a + i, register)
                    ap, aq, ar = add_product(ap, x, wp), add_product(aq, x, wq), add_product(ar, x, wr)
                    x = load(inputs, b + i, register)
                    bp, bq, br = add_product(bp, x, wp), add_product(bq, x, wq), add_product(br, x, wr)
                    x = load(inputs, c + i, register)
                    cp, cq, cr = add_product(cp, x, wp), add_product(cq, x, wq), add_product(cr, x, wr)
                    x = load(inputs, d + i, register)
                    dp, dq, dr = add_product(dp, x, wp), add_product(dq, x, wq), add_product(dr, x, wr)
                block = ap, aq, ar, bp, bq, br, cp, cq, cr, dp, dq, dr
                for place in range(12):
                    sums[sample + place // 3, unit + place % 3] += sum_lanes(block[place])
    out = aligned(samples, outputs)
    for sample in range(samples):
        for unit in range(outputs):
            out[sample, unit] = sums[sample, unit] + bias[unit]
    return out


@njit(cache=True, nogil=True)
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
