"""Nearest neighbours by brute force, without a matrix of all the distances."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel


@kernel(nogil=True, fastmath={"reassoc", "contract"})
def smallest_squared_distances(points: np.ndarray, known: np.ndarray, count: int) -> np.ndarray:
    """For each row of ``points``, its ``count`` smallest to the rows of ``known``, in rising order."""
    smallest = np.full((len(points), count), np.inf, np.float32)
    for other in range(len(known)):
        for point in range(len(points)):
            distance = np.float32(0)
            for axis in range(points.shape[1]):
                difference = points[point, axis] - known[other, axis]
                distance += difference * difference
            place = count - 1
            if distance < smallest[point, place]:
                while place and distance < smallest[point, place - 1]:
                    smallest[point, place] = smallest[point, place - 1]
                    place -= 1
                smallest[point, place] = distance
    return smallest
