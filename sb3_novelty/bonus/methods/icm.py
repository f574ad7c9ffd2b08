"""The methods whose features are trained to reveal the action, and so to leave out what the agent cannot affect."""

import numpy as np
import torch as th
from torch.nn import functional

from sb3_novelty.bonus.inputs import Standardiser, feature_network
from sb3_novelty.bonus.methods.base import NoveltyMethod, descend
from sb3_novelty.bonus.mlp import Mlp
from sb3_novelty.bonus.task import Experience, Task, Transitions
from sb3_novelty.common.settings import Count, Positive, Probability


class InverseDynamics(NoveltyMethod):
    """E3B (Henaff et al., 2022): every error is 1, and the episodic term on these features is the whole reward.

    :param features: The size of the features.
    :param learning_rate: Adam's, for all the networks.
    """

    episodic: str | None = "elliptical"

    def __init__(self, task: Task, features: Count = 64, learning_rate: Positive = 1e-3) -> None:
        super().__init__(task)
        self.standardiser = Standardiser(task)
        self.encoder = feature_network(task, features)
        self.inverse_model = Mlp([2 * features, 256, task.action_size])
        self.optimiser = th.optim.Adam(self.parameters(), learning_rate, fused=True)

    def fit(self, experience: Experience) -> dict[str, float]:
        self.standardiser.fit(experience)
        return {}

    def features(self, observations: np.ndarray) -> np.ndarray:
        return self.encoder(self.standardiser(observations)).numpy(force=True)

    def forward(self, batch: Transitions) -> tuple[th.Tensor, th.Tensor]:
        """The features of the observations, and of the next ones."""
        return self.encoder(self.standardiser(np.concatenate([batch.observations, batch.next_observations]))).chunk(2)

    def errors(self, batch: Transitions) -> np.ndarray:
        return np.ones(len(batch.actions))

    def update(self, batch: Transitions) -> dict[str, float]:
        return {"inverse_loss": descend(self.optimiser, self.inverse_loss(self(batch), self.task.tensor(batch.actions)))}

    def inverse_loss(self, features: tuple[th.Tensor, th.Tensor], actions: th.Tensor) -> th.Tensor:
        guesses, choices = self.inverse_model(th.cat(features, 1)), self.task.action_choices
        if not choices:
            return functional.mse_loss(guesses, actions)
        log_chances = th.cat([logits.log_softmax(1) for logits in guesses.split(choices, 1)], 1)
        return -(log_chances * actions).sum(1).mean()


class IntrinsicCuriosity(InverseDynamics):
    """``error = |forward(features(current), action) - features(next)|² / 2`` (Pathak, Agrawal, Efros and Darrell, 2017).

    :param forward_weight: The forward loss's share of the total; the inverse loss has the rest. Both train the features.
    """

    episodic: str | None = None

    def __init__(
        self, task: Task, features: Count = 64, forward_weight: Probability = 0.2, learning_rate: Positive = 1e-3
    ) -> None:
        super().__init__(task, features, learning_rate)
        self.forward_weight = forward_weight
        self.forward_model = Mlp([features + task.action_size, 256, features])
        self.optimiser = th.optim.Adam(self.parameters(), learning_rate, fused=True)

    def errors(self, batch: Transitions) -> np.ndarray:
        return self._forward_errors(self(batch), self.task.tensor(batch.actions)).numpy(force=True)

    def update(self, batch: Transitions) -> dict[str, float]:
        features, actions = self(batch), self.task.tensor(batch.actions)
        forward_loss, inverse_loss = self._forward_errors(features, actions).mean(), self.inverse_loss(features, actions)
        descend(self.optimiser, self.forward_weight * forward_loss + (1 - self.forward_weight) * inverse_loss)
        return {"forward_loss": forward_loss.item(), "inverse_loss": inverse_loss.item()}

    def _forward_errors(self, features: tuple[th.Tensor, th.Tensor], actions: th.Tensor) -> th.Tensor:
        current, following = features
        return (self.forward_model(th.cat([current, actions], 1)) - following).square().sum(1) / 2


class Impact(IntrinsicCuriosity):
    """RIDE (Raileanu and Rocktäschel, 2020): ``error = |features(next) - features(current)|``, over the root of the visits."""

    episodic = "counts"

    def errors(self, batch: Transitions) -> np.ndarray:
        current, following = self(batch)
        return (following - current).norm(dim=1).numpy(force=True)
