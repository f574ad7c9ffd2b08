"""How far the pixels of a new frame lie outside the range that each has had lately."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel


@kernel(nogil=True, fastmath={"contract"})
def leave_trail(trails: np.ndarray, before: np.ndarray, after: np.ndarray, fading: float, side: int) -> np.ndarray:
    """Return the mean squared distance from that range in each square of each image, and move the range on by a step.

    :param trails: float32, of shape (count, 2, channels, height, width): each pixel's lowest and highest value.
    :param before: uint8 images. They count as seen, as they may follow a reset.
    :param fading: The share of the way by which the range closes in on the new frame.
    """
    count, channels, height, width = after.shape
    rows, columns, fading = -(-height // side), -(-width // side), np.float32(fading)
    distances, squares = np.zeros((count, rows, columns), np.float32), np.empty(width, np.float32)
    for image in range(count):
        for row in range(rows):
            squares[:] = 0
            for channel in range(channels):
                for y in range(row * side, min((row + 1) * side, height)):
                    lows, highs = trails[image, 0, channel, y], trails[image, 1, channel, y]
                    old, new = before[image, channel, y], after[image, channel, y]
                    for x in range(width):
                        was, now = np.float32(old[x]), np.float32(new[x])
                        below, above = min(lows[x], was) - now, now - max(highs[x], was)
                        outside = max(max(below, above), np.float32(0))
                        squares[x] += outside * outside
                        lows[x] = now + min(below, np.float32(0)) * (np.float32(1) - fading)
                        highs[x] = now - min(above, np.float32(0)) * (np.float32(1) - fading)
            for x in range(width):
                distances[image, row, x // side] += squares[x]
    return distances.reshape(count, -1) / np.float32(channels * side * side)
