"""Products and transposes of contiguous float32 matrices. BLAS would bring threads of its own, and skips no zeros."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel, subroutine
from sb3_novelty.kernels.simd import (
    add_rows,
    aligned,
    load,
    lowest_bit,
    nonzero_bits,
    prefetch,
    store,
    transpose_tile,
    zeros,
)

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
                if depth - top >= 64:
                    bits = nonzero_bits(load(sparse, (first + row) * depth + top, _TILE))
                else:
                    for i in range(depth - top):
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
                    total, scales = load(out, at, _TILE) if top else zeros(_TILE), (first + row) * depth + top
                    store(out, at, add_rows(total, nonzero[row], sparse, scales, dense, top * columns + lane, columns))
