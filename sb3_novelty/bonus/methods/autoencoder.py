"""The report's two encoders: a plain and a denoising autoencoder."""

import math

import numpy as np
import torch as th
from tqdm import trange

from sb3_novelty.bonus.methods.base import descend
from sb3_novelty.bonus.methods.mlp import Mlp, run_layers
from sb3_novelty.bonus.methods.random_encoder import RandomEncoder
from sb3_novelty.bonus.task import Experience, Task, Transitions
from sb3_novelty.precision import computing_in
from sb3_novelty.settings import BelowOne, Count, Positive

_BATCH_SIZE = 128
_MIN_STEPS_IF_SMALL = 100


class Autoencoder(RandomEncoder):
    """Trains the encoder to reconstruct observations at each fit, and leaves it frozen in between.

    :param dropout: The share of each layer's inputs that is dropped while training.
    :param epochs: A fit's length, in passes over the transitions at hand (at most 50,000).
    :param encoder_learning_rate: Adam's peak rate in a fit.
    """

    def __init__(
        self,
        task: Task,
        dropout: BelowOne = 0.0,
        epochs: Positive = 3.0,
        encoder_learning_rate: Positive = 1e-3,
        hidden_sizes: tuple[Count, ...] | None = None,
        learning_rate: Positive | None = None,
    ) -> None:
        # A denoised frame's code moves so little that, at the usual rate, the forward model is no better than copying it.
        super().__init__(task, hidden_sizes, learning_rate or (5e-4 if dropout and task.is_large else None))
        self.dropout, self.epochs, self.encoder_learning_rate = dropout, epochs, encoder_learning_rate
        observation, widest, *_, code = self.encoder.sizes
        self.decoder = Mlp([code, widest, observation], start_at_zero=True)
        if task.is_large:
            # Dropout's noise multiplies through eight layers. From full-sized weights, the denoising
            # autoencoder explains a third as much of Seaquest after a fit; the plain one needs them.
            # The first layer keeps its size, or the code would barely respond to pixels that training never saw lit.
            for weight in [*self.encoder.weights[1:], *self.decoder.weights]:
                weight.data *= (1 - dropout) ** 3

    def train_encoder(self, experience: Experience, sample: np.ndarray) -> dict[str, float]:
        task = self.task
        steps = math.ceil(self.epochs * self.fit_size(experience) / _BATCH_SIZE)
        steps = max(steps, 1 if task.is_large else _MIN_STEPS_IF_SMALL)
        # A pixel that never changes is 0 as an input and as a target, so its weights would get no gradient.
        # Training copies without those weights saves up to two thirds of the work.
        varying = np.flatnonzero(np.ptp(sample, axis=0)) if np.ptp(sample, axis=0).any() else np.arange(1)
        weights, biases = [*self.encoder.weights, *self.decoder.weights], [*self.encoder.biases, *self.decoder.biases]
        parts = [(weights[0], (varying,)), (weights[-1], (slice(None), varying)), (biases[-1], (varying,))]
        copies = [whole.detach()[index].contiguous().requires_grad_() for whole, index in parts]
        weights[0], weights[-1], biases[-1] = copies
        layers = list(zip(weights, biases, strict=True))

        optimiser = th.optim.Adam([*weights, *biases], fused=True)
        losses = []
        for step in trange(steps, desc="Training the autoencoder", disable=not (task.verbose and task.is_large)):
            # Up over the first tenth of the fit, then down to nothing.
            rate = min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
            optimiser.param_groups[0]["lr"] = self.encoder_learning_rate * rate
            target = task.tensor(self.standardiser(experience.sample(_BATCH_SIZE).next_observations).take(varying, axis=1))
            with computing_in(task.precision, task.device):
                output = run_layers(target, layers, self.dropout)
            losses.append(descend(optimiser, (output.float() - target).square().sum(1).mean() / task.observation_size))
        optimiser.zero_grad()
        with th.no_grad():
            for (whole, index), copy in zip(parts, copies, strict=True):
                whole[index] = copy
        return {"autoencoder_loss": float(np.mean(losses[-max(steps // 20, 1) :]))}

    def reconstruct(self, observations: np.ndarray) -> np.ndarray:
        """What the autoencoder makes of the observations, in their own units and shape."""
        with th.no_grad():
            output = self.decoder(self.encoder(self.task.tensor(self.standardiser(observations))).relu())
            return (output * self.standardiser.spread + self.standardiser.mean).numpy(force=True).reshape(observations.shape)

    def diagnostics(self, batch: Transitions) -> dict[str, float]:
        actual = self.standardiser(batch.next_observations)
        missed = np.square(self.standardiser(self.reconstruct(batch.next_observations)) - actual).mean()
        variance = actual.var(0).mean()
        return {**super().diagnostics(batch), "variance_explained": 1 - missed / variance if variance > 1e-9 else math.nan}


class DenoisingAutoencoder(Autoencoder):
    """The autoencoder, trained with dropout before every layer."""

    def __init__(
        self,
        task: Task,
        dropout: BelowOne = 0.5,
        epochs: Positive = 3.0,
        encoder_learning_rate: Positive = 1e-3,
        hidden_sizes: tuple[Count, ...] | None = None,
        learning_rate: Positive | None = None,
    ) -> None:
        super().__init__(task, dropout, epochs, encoder_learning_rate, hidden_sizes, learning_rate)
