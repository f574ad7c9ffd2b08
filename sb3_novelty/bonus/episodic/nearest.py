"""The episodic reward of Never Give Up (Badia et al., 2020)."""

import math
from typing import Any

import numpy as np

from sb3_novelty.bonus.episodic.base import EpisodicTerm
from sb3_novelty.bonus.neighbours import Neighbours, empty_store
from sb3_novelty.common.settings import Count

# The paper's constants.
_CLUSTER_DISTANCE, _KERNEL_EPSILON, _PSEUDO_COUNT, _MAX_SIMILARITY = 0.008, 1e-4, 1e-3, 8


class NearestNeighbours(EpisodicTerm):
    """``1 / sqrt(visits)``, where each of the nearest earlier features counts as a part of a visit.

    :param neighbours: How many of the nearest are counted.
    :param episodic_memory: How many of the episode's latest steps are kept.
    """

    uses_features = True

    def __init__(self, neighbours: Count = 10, episodic_memory: Count = 2000) -> None:
        super().__init__()
        self.neighbours, self.capacity = neighbours, episodic_memory
        # Of the squared distances to the nearest neighbours, over all envs and episodes.
        self.total, self.count = 0.0, 0

    def new_memory(self, first: np.ndarray) -> dict[str, Any]:
        store = empty_store(self.capacity, len(first))
        Neighbours(store).add(first[None])
        return store

    def visit(self, memory: dict[str, Any], point: np.ndarray) -> float:
        known = Neighbours(memory)
        distances = known.nearest(point[None], self.neighbours)[0].tolist()
        known.add(point[None])
        self.total, self.count = self.total + sum(distances), self.count + len(distances)
        usual = self.total / self.count or 1.0
        visits = sum(_KERNEL_EPSILON / (max(each / usual - _CLUSTER_DISTANCE, 0) + _KERNEL_EPSILON) for each in distances)
        similarity = math.sqrt(visits) + _PSEUDO_COUNT
        return 0.0 if similarity > _MAX_SIMILARITY else 1 / similarity

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "total": self.total, "count": self.count}
