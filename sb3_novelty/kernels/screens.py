"""Work on the console's screens, which hold one palette index for each pixel."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel


@kernel(nogil=True)
def all_known(screen: np.ndarray, known: np.ndarray) -> bool:
    """Whether ``known`` is true at every index that the screen holds."""
    pixels = screen.ravel()
    words, previous = pixels.view(np.uint64), np.uint64(0)
    for word in range(len(words)):
        # Most runs of eight pixels repeat the run before.
        if word == 0 or words[word] != previous:
            previous = words[word]
            for pixel in range(8 * word, 8 * word + 8):
                if not known[pixels[pixel]]:
                    return False
    return True


@kernel(nogil=True)
def look_up_pairs(screens: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """``out = table[screens[0], screens[1]]``"""
    first, second, values = screens[0].ravel(), screens[1].ravel(), out.ravel()
    for pixel in range(len(values)):
        values[pixel] = table[first[pixel], second[pixel]]
