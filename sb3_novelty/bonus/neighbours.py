"""The latest points of a stream, and the distances to the nearest of them."""

from typing import Any

import numpy as np

from sb3_novelty.kernels.distances import smallest_squared_distances


def empty_store(capacity: int, size: int) -> dict[str, Any]:
    """Plain values, so that a saved one depends on no class of ours."""
    return {"points": np.zeros((capacity, size), np.float32), "added": 0}


class Neighbours:
    """:param store: From :func:`empty_store`. It is changed in place."""

    def __init__(self, store: dict[str, Any]) -> None:
        self._store = store

    def add(self, points: np.ndarray) -> None:
        store = self._store
        for point in points:
            store["points"][store["added"] % len(store["points"])] = point
            store["added"] += 1

    def nearest(self, points: np.ndarray, count: int) -> np.ndarray:
        """For each point, the squared distances to that many of its nearest, or to all if there are fewer. Nearest first."""
        known = self._store["points"][: self._store["added"]]
        return smallest_squared_distances(np.ascontiguousarray(points, np.float32), known, min(count, len(known)))
