"""Find the patches of a batch of frames that are equal, so that a convolution computes each once."""

import numpy as np

from sb3_novelty.kernels.compiling import inlined, subroutine
from sb3_novelty.kernels.matrices import transpose
from sb3_novelty.kernels.simd import copy_bytes

BLOCK = 4  # conv1's stride: its 8x8 window is 2x2 blocks
STACK = 4
SCREEN = 84
BLOCKS_PER_SIDE = SCREEN // BLOCK

_HASH_FACTORS = np.random.default_rng(0).integers(0, 2**64, 8, dtype=np.uint64) | np.uint64(1)
_SHIFTED_ROW = (0,) * (SCREEN - 1)


@subroutine
def _keep_distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the distinct uint64 rows to the front. Return them, and each original row's place among them."""
    count, width = rows.shape
    bits = 1
    while 1 << bits < 2 * count:
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    ids = np.empty(count, np.uint32)
    found = 0
    for row in range(count):
        digest = np.uint64(0)
        for word in range(width):
            digest = (digest >> np.uint64(29)) + digest + rows[row, word] * _HASH_FACTORS[word]
        slot = np.int64((digest * _HASH_FACTORS[0]) >> np.uint64(64 - bits))
        while True:
            known = table[np.uint64(slot)]
            if known < 0:
                for word in range(width):
                    rows[np.uint64(found), word] = rows[row, word]
                table[np.uint64(slot)] = ids[row] = found
                found += 1
                break
            word = 0
            while word < width and rows[np.uint32(known), np.uint64(word)] == rows[row, np.uint64(word)]:
                word += 1
            if word == width:
                ids[row] = known
                break
            slot = (slot + 1) & (len(table) - 1)
    return rows[:found], ids


@inlined
def distinct_blocks(stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut frame stacks into blocks of 4x4 pixels by 4 frames, after conv1's padding of one pixel.

    :param stacks: uint8, of shape (batch, 4, 84, 84).
    :return: The distinct blocks, as 64 bytes in (row, frame, column) order, and a (batch, 21, 21) grid
        of indices into them. Here and below, a grid's x comes before its y.
    """
    batch = len(stacks)
    # Four pixels of a row move together, as the bits of one float32.
    padded = np.zeros((SCREEN * STACK, SCREEN), np.uint8)
    words, blocks = padded.view(np.float32), np.empty((batch, BLOCKS_PER_SIDE, SCREEN * STACK), np.float32)
    for sample in range(batch):
        for frame in range(STACK):
            # conv1's last window ends before the last row and column.
            for y in range(SCREEN - 1):
                start = ((sample * STACK + frame) * SCREEN + y) * SCREEN
                copy_bytes(padded, ((y + 1) * STACK + frame) * SCREEN + 1, stacks, start, _SHIFTED_ROW)
        transpose(words, blocks[sample])
    distinct, ids = _keep_distinct(blocks.reshape(-1, BLOCK * STACK).view(np.uint64))
    return distinct.view(np.uint8), ids.reshape(batch, BLOCKS_PER_SIDE, BLOCKS_PER_SIDE)


@subroutine
def distinct_windows(grid: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slide a window over grids of indices.

    :param window: Its width, its height, and its strides along both.
    :return: The distinct windows, and the grid of indices into them. A window is its indices row by row, and a 0 if they are
        odd in number.
    """
    batch, width, height, x_stride, y_stride = len(grid), window[0], window[1], window[2], window[3]
    columns, rows = (grid.shape[1] - width) // x_stride + 1, (grid.shape[2] - height) // y_stride + 1
    windows = np.zeros((batch * columns * rows, width * height + width * height % 2), np.uint32)
    cells, corners = grid.ravel(), np.empty(len(windows), np.uint32)
    for sample in range(batch):
        for x in range(columns):
            for y in range(rows):
                corners[(sample * columns + x) * rows + y] = (sample * grid.shape[1] + x * x_stride) * grid.shape[
                    2
                ] + y * y_stride
    for tap in range(width * height):
        offset = np.uint64(tap % width * grid.shape[2] + tap // width)
        for number in range(len(windows)):
            windows[number, tap] = cells[corners[number] + offset]
    distinct, ids = _keep_distinct(windows.view(np.uint64))
    return distinct.view(np.uint32), ids.reshape(batch, columns, rows)
