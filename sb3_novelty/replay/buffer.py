"""A replay buffer for stacked frames."""

import warnings
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_novelty.common.machine import memory_limit
from sb3_novelty.common.saved_state import require_readable
from sb3_novelty.common.settings import Count, Probability, checked
from sb3_novelty.replay.frame_store import FrameStore

FORMAT_VERSION = 1
_TYPICAL_COMPRESSION = 10
_STEPS_TO_JUDGE_STACKING = 32


class FrameReplayBuffer(NStepReplayBuffer):
    """Stores each frame once, losslessly compressed, and samples what SB3's buffer would.

    It is SB3's buffer with frame numbers in the place of observations, so that the choice of samples,
    time limits and n-step returns are all SB3's own.

    :param buffer_size: The number of transitions to keep, over all envs.
    :param observation_space: uint8 stacks of shape (frames, height, width).
    :param optimize_memory_usage: Accepted because SB3 passes it. It has nothing to save here.
    :param handle_timeout_termination: Treat an episode that a time limit cut as not terminal.
    :param n_steps: The length of the returns.
    :param gamma: The discount of those returns: give the algorithm's, whenever ``n_steps`` is above 1.
    """

    @checked
    def __init__(
        self,
        buffer_size: Count,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: Count = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: Count = 1,
        gamma: Probability = 0.99,
    ) -> None:
        shape = observation_space.shape or ()
        if observation_space.dtype != np.uint8 or len(shape) != 3 or shape[0] != min(shape):
            raise ValueError(
                "FrameReplayBuffer needs a frame stack: uint8 observations of shape (frames, height, width), "
                f"but they are {observation_space}. Leave replay_buffer_class unset to use SB3's buffer."
            )
        depth, frame_bytes = shape[0], shape[1] * shape[2]
        _require_memory(buffer_size, 16 * depth + 20 + frame_bytes // _TYPICAL_COMPRESSION)
        frame_ids = spaces.Box(0, np.iinfo(np.int64).max, (depth,), np.int64)
        super().__init__(
            buffer_size,
            frame_ids,
            action_space,
            device,
            n_envs,
            handle_timeout_termination=handle_timeout_termination,
            n_steps=n_steps,
            gamma=gamma,
        )
        self.observation_space, self.obs_shape = observation_space, shape
        self.reset()

    @property
    def samples_one_step(self) -> bool:
        """Tells the bonus that it can train on this buffer's samples."""
        return self.n_steps == 1

    def reset(self) -> None:
        super().reset()
        self.frames = FrameStore(self.obs_shape[1] * self.obs_shape[2])
        # For each env, the last next observation, as (frame, number) pairs.
        self._latest: list[list[tuple[bytes, int]]] = [[] for _ in range(self.n_envs)]
        self._unshifted_streak = 0

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self.tidy()
        stacks, next_stacks = self._as_stacks(obs), self._as_stacks(next_obs)
        ids = np.empty((2, self.n_envs, self.obs_shape[0]), np.int64)
        for env in range(self.n_envs):
            current = self._store(stacks[env], self._latest[env])
            self._latest[env] = self._store(next_stacks[env], current[1:])
            ids[:, env] = [[number for _, number in stack] for stack in (current, self._latest[env])]
        self._watch_stacking(np.array_equal(ids[0, :, 1:], ids[1, :, :-1]))
        super().add(ids[0], ids[1], action, reward, done, infos)
        if self.full:
            # A row shares frames only with the row before it, so the oldest row has the oldest frame.
            self.frames.drop_before(int(self.observations[self.pos].min()))

    def _as_stacks(self, obs: np.ndarray) -> np.ndarray:
        stacks = np.ascontiguousarray(obs)
        if stacks.dtype != np.uint8 or stacks.shape[-3:] != self.obs_shape:
            raise ValueError(f"FrameReplayBuffer holds uint8 stacks of {self.obs_shape}, not {stacks.dtype} {stacks.shape}.")
        return stacks.reshape(self.n_envs, *self.obs_shape)

    def _store(self, stack: np.ndarray, expected: list[tuple[bytes, int]]) -> list[tuple[bytes, int]]:
        """Store the frames that differ from the expected ones. A buffer is not told of resets, so contents decide."""
        stored = []
        for position, pixels in enumerate(stack):
            frame = pixels.tobytes()
            known = position < len(expected) and expected[position][0] == frame
            stored.append(expected[position] if known else (frame, self.frames.add(frame)))
        return stored

    def _watch_stacking(self, shifted: bool) -> None:
        self._unshifted_streak = 0 if shifted else self._unshifted_streak + 1
        if self._unshifted_streak == _STEPS_TO_JUDGE_STACKING:
            warnings.warn(
                "These observations are not a frame stack that moves by one grey frame a step. FrameReplayBuffer "
                "still returns them exactly, but stores every channel, which takes several times the memory.",
                stacklevel=3,
            )

    @property
    def can_sample_into(self) -> bool:
        """Whether :meth:`sample_into` gives what ``sample`` would, which a subclass may have changed."""
        return type(self) is FrameReplayBuffer and "sample" not in vars(self)

    def sample_into(self, stacks: np.ndarray) -> Any:
        """As ``sample``, but in NumPy arrays, with the frames decoded straight into ``stacks``.

        :param stacks: Contiguous, of shape (2, batch, frames, height, width), for the observations and the next ones.
            If it has room for fewer frames than a stack has, it gets the newest.
        """
        count, depth = stacks.shape[1:3]
        samples = self._stock._get_samples(_FrameIds(self), np.random.randint(0, self.size(), size=count))
        self.frames.read(np.array([samples.observations, samples.next_observations])[..., -depth:], stacks)
        return samples._replace(observations=stacks[0], next_observations=stacks[1])

    def tidy(self) -> None:
        """Compress the newest frames now, mostly without the GIL. Otherwise the next ``add`` does."""
        self.frames.compress_waiting()

    @property
    def _stock(self) -> Any:
        return NStepReplayBuffer if self.n_steps > 1 else ReplayBuffer

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        return self._stock._get_samples(self, batch_inds, env)

    def _normalize_obs(self, obs: np.ndarray, env: VecNormalize | None = None) -> Any:  # type: ignore[override]
        """SB3 passes each batch of stored observations through here, so this is where numbers become frames."""
        stacks = np.empty((len(obs), *self.obs_shape), np.uint8)
        self.frames.read(obs, stacks)
        return super()._normalize_obs(stacks, env)

    def to_torch(self, array: np.ndarray, copy: bool = False) -> th.Tensor:
        # Every sampled array is already a copy.
        return super().to_torch(array, copy)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "frames": self.frames.get_state(), "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_readable("replay buffer", state.pop("format_version"), FORMAT_VERSION)
        vars(self).update(state, frames=FrameStore.from_state(state["frames"]))


class _FrameIds:
    """The buffer as SB3's sampling sees it when the result is to stay in NumPy, with frame numbers for observations."""

    def __init__(self, buffer: FrameReplayBuffer) -> None:
        vars(self).update(vars(buffer))

    def _unchanged(self, values: np.ndarray, env: None = None) -> np.ndarray:
        return values

    _normalize_obs = _normalize_reward = to_torch = _unchanged


def _require_memory(transitions: int, bytes_each: int) -> None:
    limit = memory_limit()
    if transitions * bytes_each > limit:
        raise ValueError(
            f"buffer_size={transitions:,} needs about {transitions * bytes_each / 1e9:,.1f} GB, but this process may use "
            f"{limit / 1e9:.1f} GB. Lower buffer_size to well under {limit // bytes_each:,}."
        )
