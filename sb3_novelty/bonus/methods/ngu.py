"""Never Give Up (Badia et al., 2020)."""

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_novelty.bonus.methods.icm import InverseDynamics
from sb3_novelty.bonus.methods.rnd import RandomNetworkDistillation
from sb3_novelty.bonus.task import Experience, Step, Task, Transitions
from sb3_novelty.common.settings import Count, Positive


class NeverGiveUp(InverseDynamics):
    """``error = clip(1 + (e - mean(e)) / std(e), 1, max_factor)`` for RND's error e, times the episodic term."""

    episodic = "knn"
    unsaved = ("_latest",)

    def __init__(self, task: Task, features: Count = 32, max_factor: Positive = 5.0, learning_rate: Positive = 1e-3) -> None:
        super().__init__(task, features, learning_rate)
        self.max_factor = max_factor
        self.distillation = RandomNetworkDistillation(task, learning_rate=learning_rate)
        self.distillation_optimiser = self.distillation.optimiser  # here too, so that it is saved
        self.moments = RunningMeanStd()
        self._latest = np.empty(0)

    def fit(self, experience: Experience) -> dict[str, float]:
        return {**super().fit(experience), **self.distillation.fit(experience)}

    def errors(self, batch: Transitions) -> np.ndarray:
        self._latest = errors = self.distillation.errors(batch)
        return np.clip(1 + (errors - self.moments.mean) / np.sqrt(self.moments.var), 1, self.max_factor)

    def observe(self, step: Step) -> None:
        if len(self._latest):
            self.moments.update(self._latest)

    def update(self, batch: Transitions) -> dict[str, float]:
        return {**super().update(batch), **self.distillation.update(batch)}
