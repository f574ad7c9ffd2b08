"""Products and transposes of contiguous float32 matrices. BLAS would bring threads of its own, and skips no zeros."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel, subroutine
from sb3_novelty.kernels.simd import add_scaled, aligned, load, lowest_bit, prefetch, store, transpose_tile, zeros

_ROWS_PER_PASS = 32
_TILE = (0,) * 64


@subroutine
def transpose(matrix: np.ndarray, out: np.ndarray) -> None:
    """``out`` may have longer rows than are needed."""
    (rows, columns), stride = matrix.shape, out.shape[1]
    if min(rows, columns) < 8:
        for row in range(rows):
            for column in range(columns):
                out[column, row] = matrix[row, column]
        return
    for left in range(0, columns, 8):
        for top in range(0, rows, 8):
            # The last tile overlaps the one before.
            row, column = min(top, rows - 8), min(left, columns - 8)
            transpose_tile(out, column * stride + row, stride, matrix, row * columns + column, columns)


@subroutine
def transposed(matrix: np.ndarray) -> np.ndarray:
    out = aligned(matrix.shape[1], len(matrix))
    transpose(matrix, out)
    return out


@subroutine
def add_product_of_columns(left: np.ndarray, columns: np.ndarray, right: np.ndarray, out: np.ndarray, width: tuple) -> None:
    """``out += left[:, columns] @ right``, where the length of ``out``'s rows is a multiple of ``width``."""
    (rows, size), last = out.shape, len(out) - 1
    # Six rows at a time fill the registers. An overhang repeats the last.
    for top in range(0, rows, 6):
        p, q, r, s, t, u = (
            top,
            min(top + 1, last),
            min(top + 2, last),
            min(top + 3, last),
            min(top + 4, last),
            min(top + 5, last),
        )
        lp, lq, lr, ls, lt, lu = left[p], left[q], left[r], left[s], left[t], left[u]
        for lane in range(0, size, len(width)):
            a, b, c = load(out, p * size + lane, width), load(out, q * size + lane, width), load(out, r * size + lane, width)
            d, e, f = load(out, s * size + lane, width), load(out, t * size + lane, width), load(out, u * size + lane, width)
            for place in range(len(columns)):
                i, x = columns[place], load(right, place * size + lane, width)
                # Six times as far into the next six rows as this loop is into its own.
                prefetch(left, (top + 6) * left.shape[1] + 6 * np.int64(i), (0,))
                a, b, c = add_scaled(a, lp[i], x), add_scaled(b, lq[i], x), add_scaled(c, lr[i], x)
                d, e, f = add_scaled(d, ls[i], x), add_scaled(e, lt[i], x), add_scaled(f, lu[i], x)
            store(out, p * size + lane, a), store(out, q * size + lane, b), store(out, r * size + lane, c)
            store(out, s * size + lane, d), store(out, t * size + lane, e), store(out, u * size + lane, f)


@kernel(nogil=True)
def sparse_product(sparse: np.ndarray, dense: np.ndarray, out: np.ndarray) -> None:
    """``out = sparse @ dense``, skipping zeros, where the number of columns is a multiple of 64.

    Both gradients of a linear layer are such a product, since a unit that its ReLU switched off passes none back.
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
            for lane in range(0, columns, lanes):
                to_fetch = needed if depth > 64 else 0
                for row in range(count):
                    # So many rows are read side by side that the CPU cannot foresee the next piece of each.
                    for _ in range(2):
                        if to_fetch:
                            prefetch(dense, (top + lowest_bit(to_fetch)) * columns + lane + lanes, _TILE)
                            to_fetch &= to_fetch - 1
                    at = (first + row) * columns + lane
                    prefetch(out, at + lanes, _TILE)
                    total, scales = load(out, at, _TILE) if top else zeros(_TILE), sparse[first + row]
                    bits = nonzero[row]
                    while bits:
                        i = top + lowest_bit(bits)
                        bits &= bits - 1
                        total = add_scaled(total, scales[np.uint64(i)], load(dense, i * columns + lane, _TILE))
                    store(out, at, total)
