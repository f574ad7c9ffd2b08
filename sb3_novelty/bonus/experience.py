"""Where a method's training batches come from. Both sources draw on NumPy's global generator."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_novelty.bonus.task import Task, Transitions
from sb3_novelty.bonus.view import UNDOABLE, ActionView, ObservationView, undo
from sb3_novelty.common.saved_state import tensors_to_arrays

RING_BYTES = 256 * 2**20
RING_TRANSITIONS = 100_000


class Ring:
    """The latest transitions that the wrapper scored."""

    def __init__(self, task: Task) -> None:
        dtype = np.dtype(np.uint8 if task.is_image else np.float32)
        self.capacity = min(
            RING_TRANSITIONS, RING_BYTES // (2 * task.observation_size * dtype.itemsize + 4 * task.action_size)
        )
        shape = (self.capacity, *task.observation_shape)
        self._stored = Transitions(
            np.zeros(shape, dtype), np.zeros((self.capacity, task.action_size), np.float32), np.zeros(shape, dtype)
        )
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, batch: Transitions) -> None:
        rows = (self._added + np.arange(len(batch.actions))) % self.capacity
        for stored, new in zip(self._stored, batch, strict=True):
            stored[rows] = new
        self._added += len(rows)

    def sample(self, batch_size: int) -> Transitions:
        rows = np.random.randint(len(self), size=batch_size)
        return Transitions(*(stored[rows] for stored in self._stored))


class ReplayReader:
    """The algorithm's own replay buffer, read as the wrapper saw it.

    :param outer_layers: The wrappers between the algorithm and the bonus, outermost first.
    """

    def __init__(self, model: Any, outer_layers: list[VecEnv], observations: ObservationView, actions: ActionView) -> None:
        self._model = model  # not its buffer, which load_replay_buffer replaces
        self._outer_layers = outer_layers
        self._observations, self._actions = observations, actions

    @staticmethod
    def can_read(model: BaseAlgorithm, outer_layers: list[VecEnv]) -> bool:
        """Whether the buffer holds exactly the one-step transitions that the wrapper scores."""
        buffer: Any = getattr(model, "replay_buffer", None)
        # An unknown buffer may relabel, weight or skip; `samples_one_step` is how one says that it does not.
        plain = type(buffer) in (ReplayBuffer, DictReplayBuffer) or getattr(buffer, "samples_one_step", False)
        return (
            plain
            and not buffer.optimize_memory_usage  # overwrites terminal observations
            and isinstance(model.action_space, spaces.Discrete)  # continuous actions are stored rescaled
            and all(isinstance(layer, UNDOABLE) for layer in outer_layers)
        )

    @property
    def capacity(self) -> int:
        return self._model.replay_buffer.buffer_size * self._model.replay_buffer.n_envs

    def __len__(self) -> int:
        return self._model.replay_buffer.size() * self._model.replay_buffer.n_envs

    def add(self, batch: Transitions) -> None:
        """The algorithm stores it."""

    def sample(self, batch_size: int) -> Transitions:
        buffer, shape = self._model.replay_buffer, self._observations.shape
        if getattr(buffer, "can_sample_into", False) and shape == (1, *buffer.obs_shape[1:]):
            # Only the newest frames are decoded, and nothing goes to a GPU and back.
            frames = np.empty((2, batch_size, *shape), np.uint8)
            return Transitions(frames[0], self._actions(buffer.sample_into(frames).actions), frames[1])
        obs, actions, next_obs = tensors_to_arrays(list(buffer.sample(batch_size)[:3]))
        return Transitions(self._as_scored(obs), self._actions(actions), self._as_scored(next_obs))

    def _as_scored(self, obs: Any) -> np.ndarray:
        return self._observations(undo(self._outer_layers, obs))
