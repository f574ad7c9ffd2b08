"""Episodic terms that count visits to exactly the same observation."""

import hashlib
import math

import numpy as np

from sb3_novelty.bonus.episodic.base import EpisodicTerm

# More than an Atari game has steps. In an episode that never ends, the older half is forgotten at this size.
MAX_REMEMBERED = 50_000


class VisitCounts(EpisodicTerm):
    """``1 / sqrt(visits in this episode)``, as in RIDE (Raileanu and Rocktäschel, 2020)."""

    def new_memory(self, first: np.ndarray) -> dict[bytes, int]:
        return {_digest(first): 1}

    def visit(self, memory: dict[bytes, int], point: np.ndarray) -> float:
        if len(memory) >= MAX_REMEMBERED:
            for old in list(memory)[: MAX_REMEMBERED // 2]:
                del memory[old]
        key = _digest(point)
        memory[key] = visits = memory.get(key, 0) + 1
        return self.factor(visits)

    def factor(self, visits: int) -> float:
        return 1 / math.sqrt(visits)


class FirstVisit(VisitCounts):
    """1 at an observation's first visit in this episode and 0 afterwards, as in NovelD (Zhang et al., 2021)."""

    def factor(self, visits: int) -> float:
        return float(visits == 1)


def _digest(observation: np.ndarray) -> bytes:
    return hashlib.sha256(observation.tobytes()).digest()[:8]
