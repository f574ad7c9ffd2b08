"""The Nature paper's preprocessing."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import AtariResetReturn, AtariStepReturn

from sb3_novelty.common.settings import BelowOne, CountFromZero, checked
from sb3_novelty.nature.console import SKIP, Console, ConsoleFrames, is_bare_game


class NatureAtariWrapper(gym.Wrapper[np.ndarray, int, np.ndarray, int]):
    """No-op starts, 4 frames a step, 84x84 grey frames, clipped rewards, and a lost life as a terminal state.

    Unlike SB3's ``AtariWrapper``, it never presses FIRE for the agent.

    :param env: A ``*NoFrameskip-v4`` game, or an ``ALE/*-v5`` one, which keeps its own sticky actions.
    :param action_repeat_probability: Sticky actions: the chance that a frame repeats the previous frame's action.
    :param noop_max: A game starts with 1 to this many no-op frames; 0 turns them off.
    :param terminal_on_life_loss: End the learner's episode when a life is lost. The game goes on.
    :param clip_reward: Clip each step's reward to [-1, 1].
    """

    @checked
    def __init__(
        self,
        env: gym.Env,
        action_repeat_probability: BelowOne = 0.0,
        noop_max: CountFromZero = 30,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
    ) -> None:
        own_skip = _own_frame_skip(env, action_repeat_probability)
        console = None
        if not is_bare_game(env):
            env = atari_wrappers.StickyActionEnv(env, action_repeat_probability) if action_repeat_probability else env
        elif isinstance(env, Monitor):
            # Under the monitor, which then counts the game's frames and score as usual.
            env.env = console = Console(env.env, action_repeat_probability)
        else:
            env = console = Console(env, action_repeat_probability)
        if noop_max > 0:
            env = atari_wrappers.NoopResetEnv(env, noop_max if console else math.ceil(noop_max / own_skip))
        if console is None:
            env = atari_wrappers.WarpFrame(atari_wrappers.MaxAndSkipEnv(env, SKIP) if own_skip == 1 else env)
        else:
            env = ConsoleFrames(env, console)
        if terminal_on_life_loss:
            env = _LivesAsEpisodes(env)
        if clip_reward:
            env = atari_wrappers.ClipRewardEnv(env)
        super().__init__(env)
        self.console = console

    def get_exact_state(self) -> dict[str, Any] | None:
        """The game in progress. ``None`` if a wrapper that we do not know may hold a part of it."""
        if self.console is None:
            return None
        wrappers = {
            type(layer).__name__: {name: deepcopy(getattr(layer, name)) for name in names} for layer, names in self._stateful()
        }
        return {"console": self.console.get_state(), "wrappers": wrappers}

    def set_exact_state(self, state: dict[str, Any]) -> None:
        assert self.console is not None
        self.console.set_state(state["console"])
        for layer, _ in self._stateful():
            vars(layer).update(deepcopy(state["wrappers"].get(type(layer).__name__, {})))

    def _stateful(self) -> Iterator[tuple[gym.Env, tuple[str, ...]]]:
        layer = self.env
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, Monitor):
                yield layer, ("rewards", "needs_reset")
            elif isinstance(layer, _LivesAsEpisodes):
                yield layer, ("lives", "was_real_done", "_life_just_lost")
            layer = layer.env


class _LivesAsEpisodes(atari_wrappers.EpisodicLifeEnv):
    """Continues the game only straight after a lost life.

    SB3's wrapper continues it at any reset, so an evaluation on several envs would finish the games
    that the previous evaluation left open.
    """

    _life_just_lost = False

    def step(self, action: int) -> AtariStepReturn:
        result = super().step(action)
        self._life_just_lost = result[2] and not self.was_real_done
        return result

    def reset(self, **kwargs: Any) -> AtariResetReturn:
        self.was_real_done = not self._life_just_lost or kwargs.get("seed") is not None
        self._life_just_lost = False
        return super().reset(**kwargs)


def _own_frame_skip(env: gym.Env, action_repeat_probability: float) -> int:
    """The frames in a step of the game as it is given. Any game that the wrapper cannot take is refused."""
    if not isinstance(env.unwrapped, ale_py.AtariEnv):
        raise ValueError(f"NatureAtariWrapper needs an Atari game such as SeaquestNoFrameskip-v4, not {env.unwrapped}.")
    if env.observation_space.shape is None or env.observation_space.shape[2:] != (3,):
        raise ValueError(
            f"NatureAtariWrapper needs the game's RGB frames, but gets {env.observation_space}. "
            "Leave obs_type alone, and use it in place of other preprocessing (make_vec_env, not make_atari_env)."
        )
    if (spec := env.unwrapped.spec) is None:
        return 1
    skip = spec.kwargs.get("frameskip", SKIP)
    if skip not in (1, SKIP):
        game = spec.name.removesuffix("Deterministic").removesuffix("NoFrameskip")
        raise ValueError(
            f"{spec.id} has a frame skip of {skip}, and NatureAtariWrapper takes {SKIP} frames a step. "
            f"Use {game}NoFrameskip-v4 or ALE/{game}-v5, with its own frameskip."
        )
    if skip == SKIP and action_repeat_probability and env.unwrapped.ale.getFloat("repeat_action_probability"):
        raise ValueError(f"{spec.id} has sticky actions of its own. Leave action_repeat_probability out.")
    return skip
