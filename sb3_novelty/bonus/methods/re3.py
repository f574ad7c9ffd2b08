"""Random encoders for efficient exploration (Seo et al., 2021)."""

import numpy as np

from sb3_novelty.bonus.inputs import feature_network
from sb3_novelty.bonus.methods.counts import FixedFeatures
from sb3_novelty.bonus.neighbours import Neighbours, empty_store
from sb3_novelty.bonus.task import Experience, Step, Task, Transitions
from sb3_novelty.common.settings import Count


class StateEntropy(FixedFeatures):
    """``error = log(1 + distance from the next features to their k-th nearest earlier ones)``

    :param features: The size of the features.
    :param memory: How many of the latest steps, over all envs, are kept.
    """

    def __init__(self, task: Task, k: Count = 3, features: Count = 64, memory: Count = 10_000) -> None:
        super().__init__(task, feature_network(task, features))
        self.k, self.store = k, empty_store(memory, features)

    def fit(self, experience: Experience) -> dict[str, float]:
        super().fit(experience)
        # The warm-up had no features yet, so a sample stands for it.
        while self.store["added"] < min(len(experience), len(self.store["points"])):
            Neighbours(self.store).add(self.features(experience.sample(32).next_observations))
        return {}

    def errors(self, batch: Transitions) -> np.ndarray:
        return np.log1p(np.sqrt(Neighbours(self.store).nearest(self.features(batch.next_observations), self.k)[:, -1]))

    def observe(self, step: Step) -> None:
        if self.fitted:
            Neighbours(self.store).add(self.features(step.transitions.next_observations))
