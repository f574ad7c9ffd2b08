"""The Michigan paper's autoencoder: dense layers on the whole observation."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_novelty.bonus.encoders.base import Encoder, Training, minimise
from sb3_novelty.bonus.inputs import Standardiser
from sb3_novelty.bonus.mlp import Mlp, run_layers
from sb3_novelty.bonus.task import Experience, Task, Transitions, fit_size
from sb3_novelty.common.precision import computing_in

_BATCH_SIZE = 128
# Room for a colour frame. For larger observations the default layers are narrower, so that a fit needs about 2 GB.
_MAX_LAYER_WEIGHTS = 22_000_000
# Rounding errors add up along a chain of updates, so start it again from the background this often.
_MAX_CHAIN = 200


class _Encoded(NamedTuple):
    frames: np.ndarray
    first_layer: np.ndarray
    codes: np.ndarray
    chain: int


class DenseEncoder(Encoder):
    """
    :param hidden_sizes: The widths down to the bottleneck, which the decoder mirrors. The code is the decoder's
        last hidden layer but one.
    :param training: ``None`` leaves the encoder random, and without a decoder.
    """

    background: th.Tensor

    def __init__(self, task: Task, hidden_sizes: tuple[int, ...] | None, training: Training | None) -> None:
        super().__init__(task)
        widest = max(_MAX_LAYER_WEIGHTS // task.observation_size, 1)
        down = list(hidden_sizes or (min(size, widest) for size in task.defaults.dense_sizes))
        self.standardiser = Standardiser(task)
        self.network = Mlp([task.observation_size, *down, *down[-2:0:-1]])
        self.code_size, self._training = down[1], training
        self.register_buffer("background", th.zeros(task.observation_size))
        self._anchor: _Encoded | None = None
        if training is not None:
            self.decoder = Mlp([self.code_size, down[0], task.observation_size], start_at_zero=True)
            # The first layer keeps its size, or the code would barely respond to pixels that training never saw lit.
            for weight in [*self.network.weights[1:], *self.decoder.weights]:
                weight.data *= (1 - training.dropout) ** task.defaults.dense_shrinking

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.network(self.standardiser(observations)).relu()

    def fit(self, experience: Experience) -> dict[str, float]:
        sample = self.standardiser.fit(experience)
        self.background.copy_(th.as_tensor(np.quantile(sample[:256], 0.5, axis=0, method="lower")))
        return {} if self._training is None else self._train(experience, sample, self._training)

    def _train(self, experience: Experience, sample: np.ndarray, training: Training) -> dict[str, float]:
        task = self.task
        steps = math.ceil(training.epochs * fit_size(experience) / _BATCH_SIZE)
        steps = max(steps, task.defaults.dense_min_fit_steps)
        # A pixel that never changes is 0 as an input and as a target, so its weights would get no gradient.
        # Training copies without those weights saves up to two thirds of the work.
        varies = np.ptp(sample, axis=0) > 0
        varying = th.as_tensor(np.flatnonzero(varies) if varies.any() else np.arange(1), device=task.device)
        weights, biases = [*self.network.weights, *self.decoder.weights], [*self.network.biases, *self.decoder.biases]
        parts = [(weights[0], (varying,)), (weights[-1], (slice(None), varying)), (biases[-1], (varying,))]
        copies = [whole.detach()[index].contiguous().requires_grad_() for whole, index in parts]
        weights[0], weights[-1], biases[-1] = copies
        layers = list(zip(weights, biases, strict=True))

        def loss() -> th.Tensor:
            target = self.standardiser(experience.sample(_BATCH_SIZE).next_observations)[:, varying]
            with computing_in(task.precision, task.device):
                output = run_layers(target, layers, training.dropout)
            return (output.float() - target).square().sum(1).mean() / task.observation_size

        losses = minimise(task, [*weights, *biases], loss, steps, training.learning_rate or 1e-3)
        with th.no_grad():
            for (whole, index), copy in zip(parts, copies, strict=True):
                whole[index] = copy
        return losses

    @th.no_grad()
    def reconstruct(self, observations: np.ndarray) -> np.ndarray | None:
        if self._training is None:
            return None
        output = self.decoder(self(self.task.tensor(observations)))
        return (output * self.standardiser.spread + self.standardiser.mean).numpy(force=True).reshape(observations.shape)

    def unexplained(self, observations: np.ndarray, reconstructions: np.ndarray) -> float:
        return super().unexplained(
            *(self.standardiser(values).numpy(force=True) for values in (observations, reconstructions))
        )

    def encode(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        if not self.task.is_image:
            return super().encode(batch)
        current = self._advance(self._encoded_background(), batch.observations)
        return current.codes, self._advance(current, batch.next_observations).codes

    def encode_step(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        if not self.task.is_image:
            return super().encode_step(batch)
        current = None if self.recent is None else _Encoded(*self.recent)
        if current is None or current.chain > _MAX_CHAIN or not np.array_equal(current.frames, batch.observations):
            current = self._advance(self._encoded_background(), batch.observations)
        following = self._advance(current, batch.next_observations)
        self.recent = tuple(following)
        return current.codes, following.codes

    def _advance(self, known: _Encoded, frames: np.ndarray) -> _Encoded:
        """Encode from the pixels that differ from known frames: the first layer has nine tenths of the weights."""
        change = np.subtract(frames, known.frames, dtype=np.float32).reshape(len(frames), -1)
        change /= self.standardiser.spread.numpy()
        first_layer = self.network.first_layer_after(change, known.first_layer)
        return _Encoded(frames, first_layer, np.maximum(self.network.after_first_layer(first_layer), 0), known.chain + 1)

    def _encoded_background(self) -> _Encoded:
        if self._anchor is None:
            frame = self.background.numpy().reshape(1, *self.task.observation_shape)
            bias = self.network.biases[0].numpy(force=True)[None]
            self._anchor = _Encoded(
                frame, self.network.first_layer_after(self.standardiser(frame).numpy(), bias), np.empty(0), 0
            )
        return self._anchor

    def forget_recent(self, *_: Any) -> None:
        self._anchor = self.recent = None
