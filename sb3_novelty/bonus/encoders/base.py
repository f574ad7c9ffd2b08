"""The interface of an encoder, and the training loop that the autoencoders share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from torch import nn
from tqdm import trange

from sb3_novelty.bonus.task import Experience, Task, Transitions


class Encoder(nn.Module, ABC):
    """It changes only in ``fit``."""

    code_size: int
    # The code is this many equal runs of units, each of which stands for one place in the observation.
    places = 1
    # Whether ``forward`` is sure to suit a CUDA graph.
    can_be_graphed = True

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        # What ``encode_step`` goes on from. It decides the rounding, so an exact resume needs it.
        self.recent: tuple | None = None
        self.register_load_state_dict_post_hook(type(self).forget_recent)

    @abstractmethod
    def forward(self, observations: th.Tensor) -> th.Tensor:
        """The float32 codes of observations as ``Transitions`` holds them."""

    @th.no_grad()
    def codes(self, observations: np.ndarray) -> np.ndarray:
        """On a CPU, ``forward`` on arrays. A subclass may know a quicker way than torch's."""
        return self(self.task.tensor(observations)).numpy()

    def encode(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """On a CPU, the codes of the observations and of the next ones."""
        codes = self.codes(np.concatenate([batch.observations, batch.next_observations]))
        return codes[: len(batch.actions)], codes[len(batch.actions) :]

    def encode_step(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """The same, for a batch that probably follows on from the last one."""
        if self.recent is not None and np.array_equal(self.recent[0], batch.observations):
            current, following = self.recent[1], self.codes(batch.next_observations)
        else:
            current, following = self.encode(batch)
        self.recent = batch.next_observations.copy(), following
        return current, following

    def forget_recent(self, *_: Any) -> None:
        """Call this when the weights have changed."""
        self.recent = None

    def fit(self, experience: Experience) -> dict[str, float]:
        """Return any losses."""
        return {}

    def reconstruct(self, observations: np.ndarray) -> np.ndarray | None:
        """What a decoder makes of the observations' codes, in their own units and shape. ``None`` without a decoder."""
        return None

    def over_image(self, amounts: np.ndarray) -> np.ndarray | None:
        """Share an amount for each unit of each code among the pixels that the unit stands for, if it has a place."""
        return None

    def unexplained(self, observations: np.ndarray, reconstructions: np.ndarray) -> float:
        """The share of the observations' variance that the reconstructions miss."""
        variance = observations.var(0).mean()
        return np.square(reconstructions - observations).mean() / variance if variance > 1e-9 else np.nan


@dataclass(frozen=True)
class Training:
    """How an autoencoder is trained at each fit. The fields are the settings of the methods ``ae`` and ``dae``."""

    dropout: float
    epochs: float
    learning_rate: float | None


def minimise(task: Task, weights: Iterable[th.Tensor], loss: Callable[[], th.Tensor], steps: int, peak_rate: float) -> dict:
    """Train an autoencoder with Adam, and return its loss at the end."""
    optimiser = th.optim.Adam(weights, fused=True)
    losses = []
    # With None, tqdm draws on a terminal alone, so that a log file does not fill with the bar's redraws.
    hidden = None if task.verbose and task.defaults.fit_shows_progress else True
    for step in trange(steps, desc="Training the autoencoder", disable=hidden):
        # Up over the first tenth of the fit, then down to nothing.
        optimiser.param_groups[0]["lr"] = peak_rate * min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
        optimiser.zero_grad()
        (value := loss()).backward()
        optimiser.step()
        losses.append(value.detach())
    optimiser.zero_grad()
    return {"autoencoder_loss": th.stack(losses[-max(steps // 20, 1) :]).double().mean().item()}
