"""Methods that train no network."""

import numpy as np
import torch as th

from sb3_novelty.bonus.inputs import Standardiser
from sb3_novelty.bonus.methods.base import NoveltyMethod
from sb3_novelty.bonus.task import Experience, Step, Task, Transitions
from sb3_novelty.common.settings import Count


class Constant(NoveltyMethod):
    """Every error is 1: a control that shows what an episodic term does alone."""

    def errors(self, batch: Transitions) -> np.ndarray:
        return np.ones(len(batch.actions))

    def update(self, batch: Transitions) -> dict[str, float]:
        return {}


class FixedFeatures(Constant):
    """Its features are those of a random network. They are set at the first fit, since what it stores is in their terms."""

    def __init__(self, task: Task, network: th.nn.Module) -> None:
        super().__init__(task)
        self.standardiser, self.network, self.fitted = Standardiser(task), network.requires_grad_(False), False

    def fit(self, experience: Experience) -> dict[str, float]:
        if not self.fitted:
            self.standardiser.fit(experience)
        self.fitted = True
        return {}

    def features(self, observations: np.ndarray) -> np.ndarray:
        return self.network(self.standardiser(observations)).numpy(force=True)


class HashedCounts(FixedFeatures):
    """``error = 1 / sqrt(visits to the next observation's SimHash)`` (Tang et al., 2017).

    :param bits: The length of the hash. With fewer, more observations count as the same.
    """

    def __init__(self, task: Task, bits: Count = 32) -> None:
        super().__init__(task, th.nn.Linear(task.observation_size, bits, bias=False))
        th.nn.init.normal_(next(self.network.parameters()))
        self.counts: dict[bytes, int] = {}

    def hashes(self, observations: np.ndarray) -> list[bytes]:
        return [row.tobytes() for row in np.packbits(self.features(observations) > 0, axis=1)]

    def errors(self, batch: Transitions) -> np.ndarray:
        return np.array([1.0 + self.counts.get(key, 0) for key in self.hashes(batch.next_observations)]) ** -0.5

    def observe(self, step: Step) -> None:
        for key in self.hashes(step.transitions.next_observations) if self.fitted else ():
            self.counts[key] = self.counts.get(key, 0) + 1

    def diagnostics(self, batch: Transitions) -> dict[str, float]:
        return {"hashes_seen": len(self.counts)}
