"""The state that makes a resumed run the same as an unbroken one, where the envs can give theirs.

An env, a wrapper or a callback takes part by having ``get_exact_state`` and ``set_exact_state``.
"""

import random
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecTransposeImage

from sb3_novelty.common.hooks import vec_layers
from sb3_novelty.common.private_api import last_observation, set_last_observation


def get_exact_state(model: BaseAlgorithm, callbacks: list[BaseCallback]) -> dict[str, Any] | None:
    """``None`` if the training env cannot give its state. Call this between two rollouts."""
    assert model.env is not None
    if (env := _get_env_state(model.env)) is None:
        return None
    return {
        "env": env,
        # An evaluation's length decides how many numbers it draws from the agent's generator.
        "evaluation_envs": [_get_env_state(other.eval_env) for other in callbacks if isinstance(other, EvalCallback)],
        "observation": last_observation(model),
        "generators": [random.getstate(), np.random.get_state(), th.get_rng_state().numpy(), _action_generator(model).state],
        "callbacks": {type(other).__name__: other.get_exact_state() for other in _taking_part(callbacks)},
    }


def fits(model: BaseAlgorithm, state: dict[str, Any] | None) -> bool:
    """Whether the model's env is built as the saved one was."""
    assert model.env is not None
    return state is not None and _built_alike(model.env, state["env"])


def set_exact_state(model: BaseAlgorithm, callbacks: list[BaseCallback], state: dict[str, Any]) -> None:
    """Call this once every callback has started."""
    assert model.env is not None
    _set_env_state(model.env, state["env"])
    evaluation_envs = [other.eval_env for other in callbacks if isinstance(other, EvalCallback)]
    for env, saved in zip(evaluation_envs, state["evaluation_envs"], strict=False):
        if _built_alike(env, saved) and saved["was_reset"]:
            env.reset()
            _set_env_state(env, saved)
    set_last_observation(model, state["observation"])
    python, numpy, torch, _action_generator(model).state = state["generators"]
    random.setstate(python)
    np.random.set_state(numpy)
    th.set_rng_state(th.tensor(torch))
    for other in _taking_part(callbacks):
        if type(other).__name__ in state["callbacks"]:
            other.set_exact_state(state["callbacks"][type(other).__name__])


def _action_generator(model: BaseAlgorithm) -> Any:
    return model.action_space.np_random.bit_generator


def _taking_part(candidates: list[Any]) -> list[Any]:
    # By their classes, since a wrapper hands a missing attribute on to what it wraps.
    return [candidate for candidate in candidates if hasattr(type(candidate), "get_exact_state")]


def _parts(env: VecEnv) -> list[Any] | None:
    """The wrappers and the games that have any state."""
    *wrappers, games = vec_layers(env)
    if type(games) is not DummyVecEnv:
        return None
    stateful = [layer for layer in wrappers if type(layer) is not VecTransposeImage]
    parts = [*stateful, *games.envs]
    return parts if all(type(part) is VecFrameStack or _taking_part([part]) for part in parts) else None


def _get_env_state(env: VecEnv) -> dict[str, Any] | None:
    if (parts := _parts(env)) is None:
        return None
    states = [part.stacked_obs.stacked_obs if type(part) is VecFrameStack else part.get_exact_state() for part in parts]
    if any(state is None for state in states):
        return None
    return {"parts": [type(part).__name__ for part in parts], "states": states, "was_reset": any(env.unwrapped.reset_infos)}


def _built_alike(env: VecEnv, saved: dict[str, Any] | None) -> bool:
    return saved is not None and (own := _get_env_state(env)) is not None and own["parts"] == saved["parts"]


def _set_env_state(env: VecEnv, saved: dict[str, Any]) -> None:
    for part, state in zip(_parts(env) or (), saved["states"], strict=True):
        if type(part) is VecFrameStack:
            part.stacked_obs.stacked_obs[...] = state
        else:
            part.set_exact_state(state)
