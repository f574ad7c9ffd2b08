"""Turn any env's observations and actions into the plain arrays that methods see."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecTransposeImage

MAX_PIXELS = 84 * 84
MAX_OBSERVATION_SIZE = 100_000
UNDOABLE = (VecFrameStack, VecTransposeImage)


def undo(layers: Sequence[VecEnv], obs: Any) -> Any:
    """Take a batch of observations back through stacking and transposing wrappers, keeping the newest frame."""
    for layer in layers:
        if isinstance(layer, UNDOABLE):
            outer, inner = layer.observation_space, layer.venv.observation_space
            if isinstance(outer, spaces.Dict) and isinstance(inner, spaces.Dict):
                obs = {key: _undo_one(layer, outer[key], inner[key], obs[key]) for key in outer.spaces}
            else:
                obs = _undo_one(layer, outer, inner, obs)
    return obs


def _undo_one(layer: VecEnv, outer: spaces.Space, inner: spaces.Space, obs: np.ndarray) -> np.ndarray:
    if isinstance(layer, VecTransposeImage):
        return obs if outer.shape == inner.shape else obs.transpose(0, 2, 3, 1)
    return obs[(slice(None), *(slice(-size, None) for size in inner.shape or ()))]


def batch_of_one(obs: Any) -> Any:
    return {key: batch_of_one(part) for key, part in obs.items()} if isinstance(obs, dict) else np.asarray(obs)[None]


class ObservationView:
    """The newest frame of an image, as uint8 (channels, height, width); anything else as one float32 vector."""

    def __init__(self, env: VecEnv) -> None:
        self._layers = []
        while isinstance(env, VecEnvWrapper) and (
            isinstance(env, UNDOABLE) or env.observation_space == env.venv.observation_space
        ):
            self._layers.append(env)
            env = env.venv
        self.space = space = env.observation_space
        parts = list(space.spaces.values()) if isinstance(space, spaces.Dict) else [space]
        shapes = [_shape_seen(part) for part in parts]
        self.shape = (sum(map(math.prod, shapes)),) if isinstance(space, spaces.Dict) else shapes[0]
        if math.prod(self.shape) > MAX_OBSERVATION_SIZE:
            raise ValueError(
                f"The bonus takes observations of up to {MAX_OBSERVATION_SIZE:,} values, and {space} has "
                f"{math.prod(self.shape):,}. Shrink them in a wrapper; uint8 images are shrunk for you."
            )
        # SB3's test for an image reads every bound, so it is too slow to run at each step.
        self._parts = [
            (part, shape, len(shape) == 3 and is_image_space_channels_first(part))  # type: ignore[arg-type]
            for part, shape in zip(parts, shapes, strict=True)
        ]

    def __call__(self, obs: Any) -> np.ndarray:
        obs = undo(self._layers, obs)
        if not isinstance(self.space, spaces.Dict):
            return _convert(obs, *self._parts[0])
        parts = [_convert(obs[key], *part) for key, part in zip(self.space.spaces, self._parts, strict=True)]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)


def _shape_seen(space: spaces.Space) -> tuple[int, ...]:
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(
            f"The bonus cannot read observations of {space}. It takes Box, Discrete, MultiDiscrete and MultiBinary, "
            "or one Dict of them; gymnasium.wrappers.FlattenObservation converts others."
        )
    if not (isinstance(space, spaces.Box) and is_image_space(space)):
        return (int(spaces.flatdim(space)),)
    channels, height, width = space.shape if is_image_space_channels_first(space) else np.roll(space.shape, 1).tolist()
    shrink = min(math.sqrt(MAX_PIXELS / (height * width)), 1)
    return channels, max(int(height * shrink), 1), max(int(width * shrink), 1)


def _convert(obs: np.ndarray, space: spaces.Space, shape: tuple[int, ...], channels_first: bool) -> np.ndarray:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _one_hot(obs, _choices(space), space.start.ravel())
    if len(shape) == 1:
        return np.array(obs, np.float32).reshape(len(obs), -1)
    images = obs if channels_first else obs.transpose(0, 3, 1, 2)
    if images.shape[1:] == shape:
        return images.copy()
    return np.array([[cv2.resize(plane, shape[:0:-1], interpolation=cv2.INTER_AREA) for plane in image] for image in images])


class ActionView:
    """One-hot for each discrete choice, or continuous values scaled to [-1, 1]."""

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(f"The bonus takes Box, Discrete, MultiDiscrete and MultiBinary actions, not {space}.")
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise ValueError(f"The bonus scales actions by their bounds, and {space} has none. Give it finite bounds.")
        self._space, self._start = space, np.ravel(getattr(space, "start", 0))
        self.choices = _choices(space)
        self.size = sum(self.choices) or int(spaces.flatdim(space))

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        space = self._space
        if not isinstance(space, spaces.Box):
            return _one_hot(actions, self.choices, self._start)
        span = np.where(space.high > space.low, space.high - space.low, 1)
        return (2 * (actions - space.low) / span - 1).astype(np.float32).reshape(len(actions), -1)


def _choices(space: spaces.Space) -> tuple[int, ...]:
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (2,) * math.prod(space.shape) if isinstance(space, spaces.MultiBinary) else ()


def _one_hot(values: np.ndarray, choices: tuple[int, ...], start: Any) -> np.ndarray:
    picked = np.asarray(values, np.int64).reshape(len(values), -1) - start
    choice, option = _columns(choices)
    return (picked[:, choice] == option).astype(np.float32, order="C")


@functools.cache
def _columns(choices: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The choice that each one-hot column belongs to, and the option that it stands for."""
    return np.repeat(np.arange(len(choices)), choices), np.concatenate([np.arange(options) for options in choices])
