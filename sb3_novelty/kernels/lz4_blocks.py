"""Decode a batch of LZ4 blocks in one call. Through the library, a Python call for each frame costs more than its decoding.

The format is that of https://github.com/lz4/lz4/blob/dev/doc/lz4_Block_format.md: a block is a series of
sequences, each of which gives some literal bytes and then a match, which repeats earlier bytes.
"""

import numpy as np

from sb3_novelty.kernels.compiling import kernel, subroutine
from sb3_novelty.kernels.simd import copy_bytes

# Bytes are copied this many at a time, which may overrun the end of a sequence.
PADDING = 32
_PIECE = (0,) * PADDING
_SHORTEST_MATCH = 4


@kernel(nogil=True)
def decode(blocks: np.ndarray, spans: np.ndarray, dictionaries: np.ndarray, sources: np.ndarray, out: np.ndarray) -> bool:
    """Fill each row of ``out``, and return whether every block was sound.

    :param blocks: The blocks end to end, and then ``PADDING`` more bytes.
    :param spans: For each block: its size, and the row of ``dictionaries`` that it was compressed with.
    :param sources: For each row of ``out``, the number of its block.
    """
    size = out.shape[1]
    # A dictionary stands for the bytes before the block's own, so here it is put there.
    window, loaded, start = np.empty(2 * size + PADDING, np.uint8), -1, 0
    for block in range(len(spans)):
        if spans[block, 1] != loaded:
            loaded = spans[block, 1]
            _copy_row(dictionaries[loaded], window, size)
        if _decode_block(blocks, start, start + spans[block, 0], window, size) != 2 * size:
            return False
        start += spans[block, 0]
        for row in range(len(sources)):
            if sources[row] == block:
                _copy_row(window[size:], out[row], size)
    return True


@subroutine
def _copy_row(source: np.ndarray, target: np.ndarray, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@subroutine
def _decode_block(blocks: np.ndarray, at: int, end: int, window: np.ndarray, written: int) -> int:
    """Write on from ``window[written]``. Return where the output ends, or -1 if the block points out of bounds."""
    limit = len(window) - PADDING
    while at < end:
        token = np.int64(blocks[at])
        length, at = _length(blocks, at + 1, end, token >> 4)
        if at + length > end or written + length > limit:
            return -1
        for i in range(0, length, PADDING):
            copy_bytes(window, written + i, blocks, at + i, _PIECE)
        at, written = at + length, written + length
        if at == end:  # the last sequence has no match
            return written
        distance = np.int64(blocks[at]) | np.int64(blocks[at + 1]) << 8
        length, at = _length(blocks, at + 2, end, token & 15)
        stop = written + length + _SHORTEST_MATCH
        if not 0 < distance <= written or stop > limit:
            return -1
        # A match may overlap itself. It then repeats with this period, and so with twice the period too.
        while distance < PADDING and written < stop:
            for i in range(distance):
                window[written + i] = window[written + i - distance]
            written, distance = written + distance, 2 * distance
        for i in range(written, stop, PADDING):
            copy_bytes(window, i, window, i - distance, _PIECE)
        written = stop
    return -1


@kernel(inline="always")
def _length(blocks: np.ndarray, at: int, end: int, length: int) -> tuple[int, int]:
    """A length of 15 goes on in the following bytes, up to the first that is not 255."""
    more = length == 15
    while more and at < end:
        length, more, at = length + np.int64(blocks[at]), blocks[at] == 255, at + 1
    return length, at
