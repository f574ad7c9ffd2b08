"""Work on the console's screens, which hold one palette index for each pixel, and a multiple of 8 pixels."""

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
    firsts, seconds, runs = first.view(np.uint64), second.view(np.uint64), values.view(np.uint64)
    for word in range(len(runs)):
        if word and firsts[word] == firsts[word - 1] and seconds[word] == seconds[word - 1]:
            runs[word] = runs[word - 1]
        else:
            for pixel in range(8 * word, 8 * word + 8):
                values[pixel] = table[first[pixel], second[pixel]]
