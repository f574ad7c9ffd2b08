"""The autoencoder's encoder, left untrained: a control that shows what its training adds."""

from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_novelty.bonus.methods.forward_model import ForwardModelMethod
from sb3_novelty.bonus.methods.inputs import Standardiser
from sb3_novelty.bonus.methods.mlp import Mlp
from sb3_novelty.bonus.task import Experience, Task, Transitions
from sb3_novelty.settings import Count, Positive

# Rounding errors add up along a chain of updates, so start it again from the background this often.
_MAX_CHAIN = 200


class _Encoded(NamedTuple):
    frames: np.ndarray
    first_layer: np.ndarray
    codes: np.ndarray
    chain: int


class RandomEncoder(ForwardModelMethod):
    """
    :param hidden_sizes: The widths down to the bottleneck, which the decoder mirrors. The code is the decoder's
        last hidden layer but one. ``None``: chosen from the size of the observations.
    :param learning_rate: Adam's, for the forward model. ``None``: chosen from the size of the observations.
    """

    background: th.Tensor

    def __init__(
        self, task: Task, hidden_sizes: tuple[Count, ...] | None = None, learning_rate: Positive | None = None
    ) -> None:
        # Under dropout, a narrower or deeper network for small observations learns their mean, and its code collapses.
        down = list(hidden_sizes or ((1000, 500, 250, 128) if task.is_large else (256, 128)))
        if len(down) < 2:
            raise ValueError(f"hidden_sizes needs at least two widths, such as [128, 32], not {down}.")
        sizes = [task.observation_size, *down, *down[-2:0:-1]]
        super().__init__(task, sizes[-1], learning_rate)
        self.standardiser = Standardiser(task)
        self.encoder = Mlp(sizes)
        self.register_buffer("background", th.zeros(task.observation_size))
        self._anchor: _Encoded | None = None
        self._latest: _Encoded | None = None

    def fit(self, experience: Experience) -> dict[str, float]:
        sample = self.standardiser.fit(experience)
        self.background.copy_(th.as_tensor(np.quantile(sample[:256], 0.5, axis=0, method="lower")))
        losses = self.train_encoder(experience, sample)
        self._anchor = self._latest = None
        return {**losses, **super().fit(experience)}

    def train_encoder(self, experience: Experience, sample: np.ndarray) -> dict[str, float]:
        return {}

    @staticmethod
    def settings_in(state: dict[str, Any]) -> dict[str, Any]:
        widths = [len(bias) for name, bias in state["networks"].items() if name.startswith("encoder.biases.")]
        return {"hidden_sizes": tuple(widths[: len(widths) // 2 + 1])}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._anchor = self._latest = None

    def encode(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        if not self.task.is_image:
            both = self.standardiser(np.concatenate([batch.observations, batch.next_observations]))
            codes = np.maximum(self.encoder.infer(both), 0)
            return codes[: len(codes) // 2], codes[len(codes) // 2 :]
        current = self._advance(self._encoded_background(), batch.observations)
        return current.codes, self._advance(current, batch.next_observations).codes

    def encode_step(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        if not self.task.is_image:
            return self.encode(batch)
        current = self._latest
        if current is None or current.chain > _MAX_CHAIN or not np.array_equal(current.frames, batch.observations):
            current = self._advance(self._encoded_background(), batch.observations)
        self._latest = self._advance(current, batch.next_observations)
        return current.codes, self._latest.codes

    def _advance(self, known: _Encoded, frames: np.ndarray) -> _Encoded:
        """Encode from the pixels that differ from known frames: the first layer has nine tenths of the weights."""
        change = np.subtract(frames, known.frames, dtype=np.float32).reshape(len(frames), -1)
        change /= self.standardiser.spread.numpy(force=True)
        first_layer = self.encoder.first_layer_after(change, known.first_layer)
        return _Encoded(frames, first_layer, np.maximum(self.encoder.infer(first_layer, skip_layers=1), 0), known.chain + 1)

    def _encoded_background(self) -> _Encoded:
        if self._anchor is None:
            frame = self.background.numpy(force=True).reshape(1, *self.task.observation_shape)
            first_layer = self.encoder.first_layer_after(
                self.standardiser(frame), self.encoder.biases[0].numpy(force=True)[None]
            )
            self._anchor = _Encoded(frame, first_layer, np.empty(0), 0)
        return self._anchor
