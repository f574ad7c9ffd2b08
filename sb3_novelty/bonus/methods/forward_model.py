"""The error of predicting the next code, after Stadie, Levine and Abbeel (2015)."""

import math
from abc import abstractmethod

import numpy as np
import torch as th

from sb3_novelty.bonus.methods.base import NoveltyMethod, descend
from sb3_novelty.bonus.methods.mlp import Mlp
from sb3_novelty.bonus.task import Experience, Task, Transitions


class ForwardModelMethod(NoveltyMethod):
    """``error = |code(next) - M(code(current), action)|²``. Subclasses supply the codes.

    For small observations M predicts the change of the code, which it learns almost exactly where it has been.
    For large ones it predicts the code itself: given the shortcut, it would do as well in unvisited places as
    in familiar ones whenever little moves, and its error would measure motion.
    """

    code_mean: th.Tensor
    code_spread: th.Tensor

    def __init__(self, task: Task, code_size: int, learning_rate: float | None) -> None:
        super().__init__(task)
        self.forward_model = Mlp([code_size + task.action_size, 256 if task.is_large else 128, code_size], start_at_zero=True)
        # Small tasks explore best if a place is learnt in a few visits.
        learning_rate = learning_rate or (2e-3 if task.is_large else 5e-3)
        self.optimiser = th.optim.Adam(self.forward_model.parameters(), learning_rate, fused=True)
        self.register_buffer("code_mean", th.zeros(code_size))
        self.register_buffer("code_spread", th.ones(()))
        # A lone 1 beside hundreds of code units would be ignored.
        self._action_gain = math.sqrt(code_size) / 4

    @abstractmethod
    def encode(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """The float32 codes of the observations and of the next observations."""

    def encode_step(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """The same, for a batch that probably follows on from the last one."""
        return self.encode(batch)

    def fit(self, experience: Experience) -> dict[str, float]:
        codes, _ = self.encode(experience.sample(256))
        if self.task.is_large:
            self.code_mean.copy_(th.as_tensor(codes.mean(0, np.float64)))
        self.code_spread.fill_(float(np.sqrt(np.square(codes - self.code_mean.numpy(force=True)).mean())) or 1.0)
        return {}

    def errors(self, batch: Transitions) -> np.ndarray:
        return self._errors(*self.encode_step(batch), batch.actions)

    def update(self, batch: Transitions) -> dict[str, float]:
        inputs, target = map(self.task.tensor, self._problem(*self.encode(batch), batch.actions))
        return {"forward_loss": descend(self.optimiser, th.nn.functional.mse_loss(self.forward_model(inputs), target))}

    def diagnostics(self, batch: Transitions) -> dict[str, float]:
        codes, next_codes = self.encode(batch)
        error = self._errors(codes, next_codes, batch.actions).mean()
        copying = np.square(next_codes - codes).sum(1).mean()
        wrong_action = self._errors(codes, next_codes, np.roll(batch.actions, 1, axis=0)).mean()
        return {
            "forward_vs_copy": error / copying if copying else math.nan,
            "forward_vs_wrong_action": error / wrong_action if wrong_action else math.nan,
        }

    def _problem(self, codes: np.ndarray, next_codes: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """M's inputs and targets, as standardised codes."""
        mean, spread = self.code_mean.numpy(force=True), self.code_spread.item()
        inputs = np.concatenate([(codes - mean) / spread, actions * self._action_gain], axis=1)
        return inputs, (next_codes - (mean if self.task.is_large else codes)) / spread

    def _errors(self, codes: np.ndarray, next_codes: np.ndarray, actions: np.ndarray) -> np.ndarray:
        inputs, target = self._problem(codes, next_codes, actions)
        return np.square(target - self.forward_model.infer(inputs)).sum(1) * self.code_spread.item() ** 2
