"""What a method is told about the task, and the batches that it is given."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch as th

from sb3_novelty.bonus.defaults import LARGE, LARGE_FROM, SMALL, Defaults
from sb3_novelty.common.precision import Precision

MAX_FIT_SIZE = 50_000


class Transitions(NamedTuple):
    """One-step transitions, none of which spans a reset.

    Observations have the shape ``(batch, *task.observation_shape)``. Actions are float32, of shape
    ``(batch, task.action_size)``: one-hot for each discrete choice, or scaled to [-1, 1] if continuous.
    """

    observations: np.ndarray
    actions: np.ndarray
    next_observations: np.ndarray


class Step(NamedTuple):
    """One real step of every env. Row i of each field is env i's.

    An episode is a whole game here: a lost life, which ends the learner's episode on Atari, neither ends nor starts one.

    :param rewards: The env's own.
    :param starts: Whether this is the first step of an episode. An episode that a reset cuts short has no last step.
    :param ends: Whether it is the last.
    :param complete: False where the env has ended an episode without giving its last observation. The next observation
        then repeats the current one, and the row gets no bonus.
    """

    transitions: Transitions
    rewards: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    infos: list[dict[str, Any]]
    complete: np.ndarray


class Experience(Protocol):
    """The transitions that a method can learn from."""

    def __len__(self) -> int: ...

    def sample(self, batch_size: int) -> Transitions: ...


def fit_size(experience: Experience) -> int:
    """The number of transitions that the work of a fit is in proportion to."""
    return min(len(experience), MAX_FIT_SIZE)


@dataclass(frozen=True)
class Task:
    """
    :param observation_shape: (channels, height, width) for uint8 images; (size,) for float32 vectors.
    :param action_size: The length of an encoded action.
    :param action_choices: The number of options of each discrete choice; empty for continuous actions.
    :param device: Where the networks live.
    :param precision: For work that is worth doing in bfloat16.
    :param verbose: Whether long work should show a progress bar on a terminal.
    """

    observation_shape: tuple[int, ...]
    action_size: int
    action_choices: tuple[int, ...]
    device: th.device
    precision: Precision = "float32"
    verbose: bool = False

    @property
    def is_image(self) -> bool:
        return len(self.observation_shape) == 3

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation_shape)

    @property
    def defaults(self) -> Defaults:
        return LARGE if self.observation_size >= LARGE_FROM else SMALL

    def tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, device=self.device).float()
