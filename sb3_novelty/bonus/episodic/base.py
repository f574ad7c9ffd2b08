"""The interface of an episodic term."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from sb3_novelty.bonus.task import Step

# Longer features are projected to this size, which bounds the time of a step.
MAX_FEATURES = 64


class EpisodicTerm(ABC):
    """Keeps a memory of the current episode for each env, and gives a factor on the method's error."""

    # Whether it compares the method's features, which each fit changes, or the observations themselves.
    uses_features = False

    def __init__(self) -> None:
        self.memories: dict[int, Any] = {}

    @abstractmethod
    def new_memory(self, first: np.ndarray) -> Any:
        """A memory, in plain values and arrays, that holds only an episode's first observation."""

    @abstractmethod
    def visit(self, memory: Any, point: np.ndarray) -> float:
        """Return how new this observation is to the memory, and then add it."""

    def factors(self, step: Step, features: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        def points(observations: np.ndarray) -> np.ndarray:
            return _shortened(features(observations)) if self.uses_features else observations

        before, _, after = step.transitions
        if fresh := [env for env, starts in enumerate(step.starts.tolist()) if starts or env not in self.memories]:
            self.memories.update(zip(fresh, map(self.new_memory, points(before[fresh])), strict=True))
        return np.array([self.visit(self.memories[env], point) for env, point in enumerate(points(after))])

    def get_state(self) -> dict[str, Any]:
        return {"memories": self.memories}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(deepcopy(state))


def _shortened(features: np.ndarray) -> np.ndarray:
    return features if features.shape[1] <= MAX_FEATURES else features @ _projection(features.shape[1])


@functools.cache
def _projection(size: int) -> np.ndarray:
    """A random one keeps lengths and distances, on average."""
    return np.random.default_rng(0).standard_normal((size, MAX_FEATURES), np.float32) / math.sqrt(MAX_FEATURES)
