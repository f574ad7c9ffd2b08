"""The intrinsic curiosity module (Pathak, Agrawal, Efros and Darrell, 2017)."""

import numpy as np
import torch as th
from torch.nn import functional

from sb3_novelty.bonus.inputs import Standardiser, feature_network
from sb3_novelty.bonus.methods.base import NoveltyMethod, descend
from sb3_novelty.bonus.mlp import Mlp
from sb3_novelty.bonus.task import Experience, Task, Transitions
from sb3_novelty.common.settings import Count, Positive, Probability


class IntrinsicCuriosity(NoveltyMethod):
    """``error = |forward(features(current), action) - features(next)|² / 2``, on features that reveal the action.

    :param features: The size of the features.
    :param forward_weight: The forward loss's share of the total; the inverse loss has the rest.
    :param learning_rate: Adam's, for all three networks.
    """

    def __init__(
        self, task: Task, features: Count = 64, forward_weight: Probability = 0.2, learning_rate: Positive = 1e-3
    ) -> None:
        super().__init__(task)
        self.forward_weight = forward_weight
        self.standardiser = Standardiser(task)
        self.encoder = feature_network(task, features)
        self.inverse_model = Mlp([2 * features, 256, task.action_size])
        self.forward_model = Mlp([features + task.action_size, 256, features])
        self.optimiser = th.optim.Adam(self.parameters(), learning_rate, fused=True)

    def fit(self, experience: Experience) -> dict[str, float]:
        self.standardiser.fit(experience)
        return {}

    def forward(self, batch: Transitions) -> tuple[th.Tensor, th.Tensor]:
        """The errors, and the features of both observations side by side."""
        both = self.standardiser(np.concatenate([batch.observations, batch.next_observations]))
        current, following = self.encoder(both).chunk(2)
        # Detached, or the encoder could lower this error by making its features constant.
        predicted = self.forward_model(th.cat([current.detach(), self.task.tensor(batch.actions)], 1))
        return (predicted - following.detach()).square().sum(1) / 2, th.cat([current, following], 1)

    def errors(self, batch: Transitions) -> np.ndarray:
        return self(batch)[0].numpy(force=True)

    def update(self, batch: Transitions) -> dict[str, float]:
        errors, features = self(batch)
        guesses, actions, choices = self.inverse_model(features), self.task.tensor(batch.actions), self.task.action_choices
        if choices:
            log_chances = th.cat([logits.log_softmax(1) for logits in guesses.split(choices, 1)], 1)
            inverse_loss = -(log_chances * actions).sum(1).mean()
        else:
            inverse_loss = functional.mse_loss(guesses, actions)
        descend(self.optimiser, self.forward_weight * errors.mean() + (1 - self.forward_weight) * inverse_loss)
        return {"forward_loss": errors.mean().item(), "inverse_loss": inverse_loss.item()}
