"""Exploration by disagreement (Pathak, Gandhi and Gupta, 2019)."""

import numpy as np
import torch as th

from sb3_novelty.bonus.inputs import feature_network
from sb3_novelty.bonus.methods.base import descend
from sb3_novelty.bonus.methods.counts import FixedFeatures
from sb3_novelty.bonus.mlp import Mlp
from sb3_novelty.bonus.task import Task, Transitions
from sb3_novelty.common.settings import Count, Positive

# The share of each batch that a model learns from, drawn anew for each model.
_BOOTSTRAP_SHARE = 0.8


class Disagreement(FixedFeatures):
    """``error`` is the variance, over an ensemble of forward models, of the predicted next features.

    Where the env moves at random, the models all learn the mean and so agree.

    :param models: The size of the ensemble.
    :param features: The size of the features.
    :param learning_rate: Adam's.
    """

    def __init__(self, task: Task, models: Count = 5, features: Count = 64, learning_rate: Positive = 1e-3) -> None:
        if models < 2:
            raise ValueError("One model cannot disagree. Set models to 2 or more.")
        super().__init__(task, feature_network(task, features))
        self.ensemble = th.nn.ModuleList(Mlp([features + task.action_size, 256, features]) for _ in range(models))
        self.optimiser = th.optim.Adam(self.ensemble.parameters(), learning_rate, fused=True)

    def forward(self, batch: Transitions) -> th.Tensor:
        """The predictions, of shape (models, batch, features)."""
        inputs = th.cat([self.network(self.standardiser(batch.observations)), self.task.tensor(batch.actions)], 1)
        return th.stack([model(inputs) for model in self.ensemble])

    def errors(self, batch: Transitions) -> np.ndarray:
        return self(batch).numpy(force=True).var(0).sum(1)

    def update(self, batch: Transitions) -> dict[str, float]:
        misses = (self(batch) - self.network(self.standardiser(batch.next_observations))).square().mean(2)
        return {"forward_loss": descend(self.optimiser, (misses * (th.rand_like(misses) < _BOOTSTRAP_SHARE)).mean())}
