"""Random network distillation (Burda, Edwards, Storkey and Klimov, 2018)."""

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.bonus.inputs import Standardiser, feature_network
from sb3_novelty.bonus.methods.base import NoveltyMethod, descend
from sb3_novelty.bonus.task import Experience, Task, Transitions
from sb3_novelty.common.settings import Count, Positive


class RandomNetworkDistillation(NoveltyMethod):
    """``error = |predictor(next) - target(next)|²``, where the target is a fixed random network.

    :param features: The size of the target's output.
    :param learning_rate: Adam's, for the predictor.
    """

    def __init__(self, task: Task, features: Count = 128, learning_rate: Positive = 1e-3) -> None:
        super().__init__(task)
        self.standardiser = Standardiser(task)
        self.target = feature_network(task, features).requires_grad_(False)
        self.predictor = nn.Sequential(feature_network(task, 256), nn.ReLU(), nn.Linear(256, features))
        self.optimiser = th.optim.Adam(self.predictor.parameters(), learning_rate, fused=True)

    def fit(self, experience: Experience) -> dict[str, float]:
        self.standardiser.fit(experience)
        return {}

    def forward(self, batch: Transitions) -> th.Tensor:
        inputs = self.standardiser(batch.next_observations)
        return (self.predictor(inputs) - self.target(inputs)).square().sum(1)

    def errors(self, batch: Transitions) -> np.ndarray:
        return self(batch).numpy(force=True)

    def update(self, batch: Transitions) -> dict[str, float]:
        return {"predictor_loss": descend(self.optimiser, self(batch).mean())}
