"""The interface of a method."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.bonus.task import Experience, Step, Task, Transitions
from sb3_novelty.common.saved_state import arrays_to_tensors, tensors_to_arrays

BATCH_SIZE = 32


class NoveltyMethod(nn.Module, ABC):
    """Gives each transition an error that is high for what is new, and learns so that the familiar scores low.

    A subclass's constructor takes the task, then its settings as keywords with defaults. Its parameters,
    buffers and optimisers are saved with the agent, and so is any other attribute that has changed since then.
    """

    # The episodic term that is a part of the method.
    episodic: str | None = None
    # Attributes that are not to be saved, such as caches and open files.
    unsaved: tuple[str, ...] = ()

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    @abstractmethod
    def errors(self, batch: Transitions) -> np.ndarray:
        """One finite number of 0 or more for each transition. Called at every step, so it must not learn."""

    @abstractmethod
    def update(self, batch: Transitions) -> dict[str, float]:
        """Learn from one batch of past transitions, and return the losses by name."""

    def observe(self, step: Step) -> np.ndarray | None:
        """See each real step once, in order, just after its ``errors``. The warm-up's come too, before the first ``fit``.

        It may return a factor of 0 or more for each env's error, such as an episodic term of its own.
        """
        return None

    def features(self, observations: np.ndarray) -> np.ndarray:
        """A row for each observation, in which the episodic terms ``"knn"`` and ``"elliptical"`` measure distances."""
        return observations.reshape(len(observations), -1) / np.float32(255 if self.task.is_image else 1)

    def error_map(self, batch: Transitions) -> np.ndarray | None:
        """For ``watch``: each error, shared out over the image as (batch, height, width). ``None`` if it has no place."""
        return None

    def fit(self, experience: Experience) -> dict[str, float]:
        """Prepare what stays fixed between fits, such as an encoder, and return any losses. Updates follow."""
        return {}

    def diagnostics(self, batch: Transitions) -> dict[str, float]:
        """Figures to log, from a batch of recent transitions."""
        return {}

    def chosen_settings(self) -> dict[str, Any]:
        """For the run's record: what the method chose for settings that were left at ``None``."""
        return {}

    @staticmethod
    def settings_in(state: dict[str, Any]) -> dict[str, Any]:
        """Settings that a saved state shows. They stand in for any that the user leaves at ``None``."""
        return {}

    def get_state(self) -> dict[str, Any]:
        optimisers = {name: optimiser.state_dict() for name, optimiser in self.optimisers().items()}
        return tensors_to_arrays({"networks": self.state_dict(), "optimisers": optimisers})

    def set_state(self, state: dict[str, Any]) -> None:
        state = arrays_to_tensors(state)
        self.load_state_dict(state["networks"])
        for name, optimiser in self.optimisers().items():
            # Only the running averages are restored: the settings are those that the user gives now.
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state["optimisers"][name]["state"]})

    def optimisers(self) -> dict[str, th.optim.Optimizer]:
        return {name: value for name, value in vars(self).items() if isinstance(value, th.optim.Optimizer)}


def descend(optimiser: th.optim.Optimizer, loss: th.Tensor) -> float:
    """Take one gradient step, and return the loss before it."""
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()
