"""Random network distillation (Burda, Edwards, Storkey and Klimov, 2018), and NovelD, which is built on it."""

import math

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.bonus.inputs import Standardiser, feature_network
from sb3_novelty.bonus.methods.base import NoveltyMethod, descend
from sb3_novelty.bonus.task import Experience, Task, Transitions
from sb3_novelty.common.settings import Count, NonNegative, Positive


class RandomNetworkDistillation(NoveltyMethod):
    """``error = |predictor(next) - target(next)|²``, where the target is a fixed random network.

    :param features: The size of the target's output.
    :param learning_rate: Adam's, for the predictor.
    """

    clip: th.Tensor

    def __init__(self, task: Task, features: Count = 128, learning_rate: Positive = 1e-3) -> None:
        super().__init__(task)
        self.standardiser = Standardiser(task, each_pixel=True)
        # Saved, since it belongs with the spreads that were measured.
        self.register_buffer("clip", th.tensor(5.0 if task.is_image else math.inf))
        self.target = feature_network(task, features).requires_grad_(False)
        self.predictor = nn.Sequential(feature_network(task, 256), nn.ReLU(), nn.Linear(256, features))
        self.optimiser = th.optim.Adam(self.predictor.parameters(), learning_rate, fused=True)

    def fit(self, experience: Experience) -> dict[str, float]:
        self.standardiser.fit(experience)
        return {}

    def forward(self, observations: np.ndarray) -> th.Tensor:
        inputs = self._whitened(observations)
        return (self.predictor(inputs) - self.target(inputs)).square().sum(1)

    def errors(self, batch: Transitions) -> np.ndarray:
        return self(batch.next_observations).numpy(force=True)

    def features(self, observations: np.ndarray) -> np.ndarray:
        return self.target(self._whitened(observations)).numpy(force=True)

    def update(self, batch: Transitions) -> dict[str, float]:
        return {"predictor_loss": descend(self.optimiser, self(batch.next_observations).mean())}

    def _whitened(self, observations: np.ndarray) -> th.Tensor:
        return self.standardiser(observations).clamp(-self.clip, self.clip)


class NovelD(RandomNetworkDistillation):
    """``error = max(novelty(next) - alpha * novelty(current), 0)``, on first visits (Zhang et al., 2021).

    A state's novelty is the length of its error in random network distillation.
    """

    episodic = "first_visit"

    def __init__(self, task: Task, alpha: NonNegative = 0.5, features: Count = 128, learning_rate: Positive = 1e-3) -> None:
        super().__init__(task, features, learning_rate)
        self.alpha = alpha

    def errors(self, batch: Transitions) -> np.ndarray:
        current, following = self(np.concatenate([batch.observations, batch.next_observations])).sqrt().chunk(2)
        return (following - self.alpha * current).relu().numpy(force=True)
