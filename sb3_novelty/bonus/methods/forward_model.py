"""The error of predicting the next code, after Stadie, Levine and Abbeel (2015)."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_novelty.bonus.encoders.base import Encoder
from sb3_novelty.bonus.methods.base import NoveltyMethod
from sb3_novelty.bonus.mlp import Mlp
from sb3_novelty.bonus.task import Experience, Task, Transitions
from sb3_novelty.common.cuda_graph import DeviceFunction, GraphCache


class ForwardModelMethod(NoveltyMethod):
    """``error = |code(next) - M(code(current), action)|²``, where the codes are the encoder's."""

    code_mean: th.Tensor
    code_spread: th.Tensor

    def __init__(self, task: Task, encoder: Encoder, learning_rate: float | None) -> None:
        super().__init__(task)
        self.encoder, size = encoder, encoder.code_size
        self.forward_model = Mlp([size + task.action_size, task.defaults.forward_width, size], start_at_zero=True)
        learning_rate = learning_rate or task.defaults.forward_learning_rate
        self._weights = list(self.forward_model.parameters())
        self.optimiser = th.optim.Adam(self._weights, learning_rate, fused=True)
        self.register_buffer("code_mean", th.zeros(size))
        self.register_buffer("code_spread", th.ones(()))
        # A lone 1 beside hundreds of code units would be ignored.
        self._action_gain = math.sqrt(size) / 4
        self._scoring, self._learning = GraphCache(), GraphCache()

    def fit(self, experience: Experience) -> dict[str, float]:
        losses = self.encoder.fit(experience)
        codes = self._encode(experience.sample(256))[0].double()
        if not self.task.defaults.predicts_change:
            self.code_mean.copy_(codes.mean(0))
        self.code_spread.fill_((codes - self.code_mean).square().mean().sqrt().item() or 1.0)
        return losses

    def errors(self, batch: Transitions) -> np.ndarray:
        return self._run(self._scoring, self._score, batch)

    def update(self, batch: Transitions) -> dict[str, float]:
        return {"forward_loss": self._run(self._learning, self._learn, batch).item()}

    @th.no_grad()
    def diagnostics(self, batch: Transitions) -> dict[str, float]:
        (codes, next_codes), actions = self._encode(batch), self.task.tensor(batch.actions)
        error = self._errors(codes, actions, next_codes).mean().item()
        copying = (next_codes - codes).square().sum(1).mean().item()
        wrong_action = self._errors(codes, actions.roll(1, 0), next_codes).mean().item()
        figures = {
            "forward_vs_copy": error / copying if copying else math.nan,
            "forward_vs_wrong_action": error / wrong_action if wrong_action else math.nan,
        }
        if (reconstructions := self.encoder.reconstruct(batch.next_observations)) is not None:
            figures["variance_explained"] = 1 - self.encoder.unexplained(batch.next_observations, reconstructions)
        return figures

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "recent": self.encoder.recent}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.encoder.recent = state.get("recent")
        # The optimiser's averages are now other tensors.
        self._learning = GraphCache()

    def _run(self, graphs: GraphCache, function: DeviceFunction, batch: Transitions) -> np.ndarray:
        if self.encoder.can_be_graphed:
            return graphs(function, batch, self._weights)
        return function(*(th.as_tensor(column, device=self.task.device) for column in batch)).numpy(force=True)

    @th.no_grad()
    def _encode(self, batch: Transitions) -> tuple[th.Tensor, th.Tensor]:
        pair = batch.observations, batch.next_observations
        return self.encoder.encode_pair(*(th.as_tensor(column, device=self.task.device) for column in pair))

    @th.no_grad()
    def _score(self, observations: th.Tensor, actions: th.Tensor, next_observations: th.Tensor) -> th.Tensor:
        codes, next_codes = self.encoder.encode_step(observations, next_observations)
        return self._errors(codes, actions, next_codes)

    def _learn(self, observations: th.Tensor, actions: th.Tensor, next_observations: th.Tensor) -> th.Tensor:
        with th.no_grad():
            codes, next_codes = self.encoder.encode_pair(observations, next_observations)
        loss = self._misses(codes, actions, next_codes).square().mean()
        for weight, grad in zip(self._weights, th.autograd.grad(loss, self._weights), strict=True):
            weight.grad = grad
        # A fused Adam can always be captured, but it warns unless the flag says what is happening.
        self.optimiser.param_groups[0]["capturable"] = loss.is_cuda and th.cuda.is_current_stream_capturing()
        self.optimiser.step()
        return loss

    def _errors(self, codes: th.Tensor, actions: th.Tensor, next_codes: th.Tensor) -> th.Tensor:
        return (self._misses(codes, actions, next_codes) * self.code_spread).square().sum(1)

    def _misses(self, codes: th.Tensor, actions: th.Tensor, next_codes: th.Tensor) -> th.Tensor:
        """How far M's predictions are from the next codes, in units of their spread."""
        mean, spread = self.code_mean, self.code_spread
        predictions = self.forward_model(th.cat([(codes - mean) / spread, actions * self._action_gain], 1))
        return predictions - (next_codes - (codes if self.task.defaults.predicts_change else mean)) / spread
