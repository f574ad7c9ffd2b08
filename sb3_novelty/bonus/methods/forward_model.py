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

    unsaved: tuple[str, ...] = ("_weights", "_scoring", "_learning")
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
        self._on_cpu = task.device.type == "cpu"
        self._scoring, self._learning = GraphCache(), GraphCache()

    def fit(self, experience: Experience) -> dict[str, float]:
        losses = self.encoder.fit(experience)
        self.encoder.forget_recent()
        codes = self._encode(experience.sample(256))[0].double()
        if not self.task.defaults.predicts_change:
            self.code_mean.copy_(codes.mean(0))
        self.code_spread.fill_((codes - self.code_mean).square().mean().sqrt().item() or 1.0)
        return losses

    def errors(self, batch: Transitions) -> np.ndarray:
        return self.errors_by_place(batch).sum(1)

    def errors_by_place(self, batch: Transitions) -> np.ndarray:
        if self._on_cpu:
            # In NumPy: after the agent's update has emptied the caches, each of torch's operations takes tens of µs.
            return self._errors(*self.encoder.encode_step(batch), batch.actions)
        return self._on_device(self._scoring, self._errors, batch)

    def update(self, batch: Transitions) -> dict[str, float]:
        if self._on_cpu:
            codes, next_codes = self._encode(batch)
            return {"forward_loss": self._learn(codes, next_codes, self.task.tensor(batch.actions)).item()}
        return {"forward_loss": self._on_device(self._learning, self._learn, batch).item()}

    def features(self, observations: np.ndarray) -> np.ndarray:
        return ((self.encoder(self.task.tensor(observations)) - self.code_mean) / self.code_spread).numpy(force=True)

    @th.no_grad()
    def error_map(self, batch: Transitions) -> np.ndarray | None:
        (codes, next_codes), actions = self._encode(batch), self.task.tensor(batch.actions)
        misses = self._misses(codes, next_codes, actions) * self.code_spread
        return self.encoder.over_image(misses.square().numpy(force=True))

    @th.no_grad()
    def diagnostics(self, batch: Transitions) -> dict[str, float]:
        (codes, next_codes), actions = self._encode(batch), self.task.tensor(batch.actions)
        error = self._errors(codes, next_codes, actions).sum(1).mean().item()
        copying = (next_codes - codes).square().sum(1).mean().item()
        wrong_action = self._errors(codes, next_codes, actions.roll(1, 0)).sum(1).mean().item()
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

    def _on_device(self, graphs: GraphCache, function: DeviceFunction, batch: Transitions) -> np.ndarray:
        """:param function: Of the codes, the next codes and the actions."""

        def on_transitions(observations: th.Tensor, actions: th.Tensor, next_observations: th.Tensor) -> th.Tensor:
            return function(*self._encode_tensors(observations, next_observations), actions)

        if self.encoder.can_be_graphed:
            return graphs(on_transitions, batch, self._weights)
        return on_transitions(*map(self.task.tensor, batch)).numpy(force=True)

    def _encode(self, batch: Transitions) -> tuple[th.Tensor, ...]:
        if self._on_cpu:
            return tuple(map(th.from_numpy, self.encoder.encode(batch)))
        return self._encode_tensors(self.task.tensor(batch.observations), self.task.tensor(batch.next_observations))

    @th.no_grad()
    def _encode_tensors(self, observations: th.Tensor, next_observations: th.Tensor) -> tuple[th.Tensor, ...]:
        return self.encoder(th.cat([observations, next_observations])).chunk(2)

    def _learn(self, codes: th.Tensor, next_codes: th.Tensor, actions: th.Tensor) -> th.Tensor:
        loss = self._misses(codes, next_codes, actions).square().mean()
        for weight, grad in zip(self._weights, th.autograd.grad(loss, self._weights), strict=True):
            weight.grad = grad
        # A fused Adam can always be captured, but it warns unless the flag says what is happening.
        self.optimiser.param_groups[0]["capturable"] = loss.is_cuda and th.cuda.is_current_stream_capturing()
        self.optimiser.step()
        return loss

    def _errors(self, codes: Any, next_codes: Any, actions: Any) -> Any:
        """By place, from tensors or, on a CPU, from arrays."""
        spread = self.code_spread if isinstance(codes, th.Tensor) else self.code_spread.item()
        return ((self._misses(codes, next_codes, actions) * spread) ** 2).reshape(len(codes), self.encoder.places, -1).sum(2)

    def _misses(self, codes: Any, next_codes: Any, actions: Any) -> Any:
        """How far M's predictions are from the next codes, in units of their spread."""
        parts: tuple[Any, ...] = th.cat, self.forward_model, self.code_mean, self.code_spread
        if isinstance(codes, np.ndarray):
            parts = np.concatenate, self.forward_model.infer, self.code_mean.numpy(), self.code_spread.item()
        join, predict, mean, spread = parts
        predictions = predict(join([(codes - mean) / spread, actions * self._action_gain], 1))
        return predictions - (next_codes - (codes if self.task.defaults.predicts_change else mean)) / spread
