"""The patches of a few images that differ from their background, which most do not."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel


@kernel(nogil=True, fastmath={"reassoc", "contract"})
def foreground_patches(images: np.ndarray, background: np.ndarray, side: int, faint: float) -> tuple[np.ndarray, np.ndarray]:
    """Cut images minus their background into squares, and divide each by ``hypot(its root mean square, faint)``.

    :param images: uint8, of shape (count, channels, height, width). Squares that overhang are padded with zeros.
    :return: An empty patch and then the others, one in each row; and the row of each square of each image.
    """
    count, channels, height, width = images.shape
    rows, columns = -(-height // side), -(-width // side)
    patches = np.empty((1 + count * rows * columns, channels * side * side), np.float32)
    places, changed = np.zeros((count, rows, columns), np.int32), np.zeros(columns * side, np.bool_)
    patches[0], found = 0, 1
    for image in range(count):
        for row in range(rows):
            top, lines = row * side, min(side, height - row * side)
            changed[:] = False
            for channel in range(channels):
                for y in range(top, top + lines):
                    line, usual = images[image, channel, y], background[channel, y]
                    for x in range(width):
                        changed[x] |= line[x] != usual[x]
            for column in range(columns):
                left, differs = column * side, False
                for x in range(side):
                    differs |= changed[left + x]
                if not differs:
                    continue
                patch, squares = patches[found], np.float32(0)
                patch[:] = 0
                for channel in range(channels):
                    for y in range(lines):
                        line, usual = images[image, channel, top + y, left:], background[channel, top + y, left:]
                        out = patch[(channel * side + y) * side :]
                        for x in range(min(side, width - left)):
                            out[x] = line[x] - usual[x]
                for i in range(len(patch)):
                    squares += patch[i] * patch[i]
                scale = np.float32(1 / np.sqrt(squares / len(patch) + faint * faint))
                for i in range(len(patch)):
                    patch[i] *= scale
                places[image, row, column] = found
                found += 1
    return patches[:found], places
