"""Find the patches of a batch of frames that are equal, so that a convolution computes each once."""

import numpy as np

from sb3_novelty.kernels.compiling import subroutine

BLOCK = 4  # conv1's stride: its 8x8 window is 2x2 blocks
STACK = 4
SCREEN = 84
BLOCKS_PER_SIDE = SCREEN // BLOCK

_HASH_FACTORS = np.random.default_rng(0).integers(0, 2**32, 64, dtype=np.uint32) | np.uint32(1)


@subroutine
def _keep_distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the distinct uint32 rows to the front. Return them, and each original row's place among them."""
    count, width = rows.shape
    bits = int(np.log2(count)) + 2
    table = np.full(1 << bits, -1, np.int32)
    ids = np.empty(count, np.uint32)
    found = 0
    for row in range(count):
        digest = np.uint64(0)
        for word in range(width):
            digest += np.uint64(rows[row, word]) * np.uint64(_HASH_FACTORS[word])
        slot = np.int64((digest * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while True:
            known = table[slot]
            if known < 0:
                for word in range(width):
                    rows[found, word] = rows[row, word]
                table[slot] = ids[row] = found
                found += 1
                break
            difference = np.uint32(0)
            for word in range(width):
                difference |= rows[np.uint32(known), word] ^ rows[row, word]
            if difference == 0:
                ids[row] = known
                break
            slot = (slot + 1) & (len(table) - 1)
    return rows[:found], ids


@subroutine
def distinct_blocks(stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut frame stacks into blocks of 4x4 pixels by 4 frames, after conv1's padding of one pixel.

    :param stacks: uint8, of shape (batch, 4, 84, 84).
    :return: The distinct blocks, as 64 bytes in (row, frame, column) order, and a (batch, 21, 21) grid
        of indices into them.
    """
    batch = len(stacks)
    words = stacks.view(np.uint32)
    blocks = np.zeros((batch, BLOCKS_PER_SIDE, BLOCKS_PER_SIDE, BLOCK * STACK), np.uint32)
    for sample in range(batch):
        for frame in range(STACK):
            # conv1's last window ends before the last row and column.
            for y in range(1, SCREEN):
                carried = np.uint32(0)
                for x in range(BLOCKS_PER_SIDE):
                    # On a little-endian word, this shift moves the pixels one column to the right.
                    word = words[sample, frame, y - 1, x]
                    blocks[sample, y // BLOCK, x, y % BLOCK * STACK + frame] = word << 8 | carried
                    carried = word >> 24
    distinct, ids = _keep_distinct(blocks.reshape(-1, BLOCK * STACK))
    return distinct.view(np.uint8), ids.reshape(batch, BLOCKS_PER_SIDE, BLOCKS_PER_SIDE)


@subroutine
def distinct_windows(grid: np.ndarray, size: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Slide a square window over grids of indices.

    :return: The distinct windows, each as its ``size ** 2`` indices, and the grid of indices into them.
    """
    batch = len(grid)
    side = (grid.shape[1] - size) // stride + 1
    windows = np.empty((batch, side, side, size * size), np.uint32)
    for sample in range(batch):
        for y in range(side):
            for dy in range(size):
                for dx in range(size):
                    for x in range(side):
                        windows[sample, y, x, dy * size + dx] = grid[sample, y * stride + dy, np.uint32(x * stride + dx)]
    distinct, ids = _keep_distinct(windows.reshape(-1, size * size))
    return distinct, ids.reshape(batch, side, side)
