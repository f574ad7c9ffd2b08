"""A replay buffer for stacked frames."""

import math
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
from sb3_novelty.replay.stacks import StoredStacks

FORMAT_VERSION = 1
_TYPICAL_COMPRESSION = 10
_STEPS_TO_JUDGE_STACKING = 32


class FrameReplayBuffer(NStepReplayBuffer):
    """Stores each frame once, losslessly compressed, and samples what SB3's buffer would.

    It is SB3's buffer with frame numbers in the place of observations, so that the choice of samples,
    time limits and n-step returns are all SB3's own. Indexing ``observations`` decodes the frames that are asked for.

    :param buffer_size: The number of transitions to keep, over all envs.
    :param observation_space: uint8 stacks of shape (frames, height, width).
    :param optimize_memory_usage: Accepted because SB3 passes it. It has nothing to save here.
    :param handle_timeout_termination: Treat an episode that a time limit cut as not terminal.
    :param n_steps: The length of the returns. The algorithm's own ``n_steps`` will do as well.
    :param gamma: The discount of those returns. ``None``: the algorithm's, which any of our callbacks passes on.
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
        gamma: Probability | None = None,
    ) -> None:
        shape = observation_space.shape or ()
        if observation_space.dtype != np.uint8 or len(shape) != 3 or shape[0] != min(shape):
            raise ValueError(
                "FrameReplayBuffer needs a frame stack: uint8 observations of shape (frames, height, width), "
                f"but they are {observation_space}. If VecNormalize has changed them, leave it out: that is `normalize` "
                "in the zoo. For other observations, leave replay_buffer_class unset to use SB3's buffer."
            )
        depth, frame_bytes = shape[0], shape[1] * shape[2]
        _require_memory(buffer_size, 16 * depth + 20 + frame_bytes // _TYPICAL_COMPRESSION)
        frame_ids = spaces.Box(0, np.iinfo(np.int64).max, (depth,), np.int64)
        NStepReplayBuffer.__init__(
            _FrameIds(self),
            buffer_size,
            frame_ids,
            action_space,
            device,
            n_envs,
            handle_timeout_termination=handle_timeout_termination,
            n_steps=n_steps,
            gamma=math.nan if gamma is None else gamma,
        )
        self._given_gamma = gamma
        self.observation_space, self.obs_shape = observation_space, shape
        self.reset()

    def serve(self, model: Any) -> None:
        """Take the algorithm's discount, and its length of the returns."""
        if self.n_steps > 1 and model.n_steps not in (1, self.n_steps):
            raise ValueError(f"The model has n_steps={model.n_steps}, and its buffer {self.n_steps}. Give it in one place.")
        self.n_steps = max(self.n_steps, model.n_steps)
        if self.n_steps > 1 and self._given_gamma not in (None, model.gamma):
            raise ValueError(f"The model has gamma={model.gamma}, and its buffer {self._given_gamma}. Leave the buffer's out.")
        self.gamma = model.gamma

    @property
    def observations(self) -> StoredStacks:  # type: ignore[override]
        return StoredStacks(vars(self)["observations"], self.frames, self.obs_shape)

    @property
    def next_observations(self) -> StoredStacks:  # type: ignore[override]
        return StoredStacks(vars(self)["next_observations"], self.frames, self.obs_shape)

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
        if self.n_steps > 1 and math.isnan(self.gamma):
            raise ValueError(
                "SB3 does not tell FrameReplayBuffer the discount for its n-step returns. "
                "Add the model's gamma to replay_buffer_kwargs, or train with NatureScheduleCallback."
            )
        stacks, next_stacks = self._as_stacks(obs), self._as_stacks(next_obs)
        ids = np.empty((2, self.n_envs, self.obs_shape[0]), np.int64)
        for env in range(self.n_envs):
            current = self._store(stacks[env], self._latest[env])
            self._latest[env] = self._store(next_stacks[env], current[1:])
            ids[:, env] = [[number for _, number in stack] for stack in (current, self._latest[env])]
        self._watch_stacking(np.array_equal(ids[0, :, 1:], ids[1, :, :-1]))
        rows = _FrameIds(self)
        rows.add(ids[0], ids[1], action, reward, done, infos)
        if self.full:
            # A row shares frames only with the row before it, so the oldest row has the oldest frame.
            self.frames.drop_before(int(rows.observations[self.pos].min()))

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

    @property
    def _stock(self) -> Any:
        return NStepReplayBuffer if self.n_steps > 1 else ReplayBuffer

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        return self._stock._get_samples(self, batch_inds, env)

    def to_torch(self, array: np.ndarray, copy: bool = False) -> th.Tensor:
        # Every sampled array is already a copy.
        return super().to_torch(array, copy)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "frames": self.frames.get_state(), "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_readable("replay buffer", state.pop("format_version"), FORMAT_VERSION)
        vars(self).update({"_given_gamma": None, **state}, frames=FrameStore.from_state(state["frames"]))


class _FrameIds(NStepReplayBuffer):
    """The same buffer as SB3's code sees it: with frame numbers for observations, and with samples that stay in NumPy."""

    def __init__(self, buffer: FrameReplayBuffer) -> None:
        self.__dict__ = vars(buffer)

    def _unchanged(self, values: np.ndarray, env: None = None) -> np.ndarray:
        return values

    _normalize_obs = _normalize_reward = to_torch = _unchanged  # type: ignore[assignment]


def _require_memory(transitions: int, bytes_each: int) -> None:
    limit = memory_limit()
    if transitions * bytes_each > limit:
        raise ValueError(
            f"buffer_size={transitions:,} needs about {transitions * bytes_each / 1e9:,.1f} GB, but this process may use "
            f"{limit / 1e9:.1f} GB. Lower buffer_size to well under {limit // bytes_each:,}."
        )
