"""The frame skip and the grey 84x84 frame, straight from the emulator.

SB3's wrappers fetch four RGB screens a step and use two. The classes here give the same bytes from palette
indices.
"""

import pickle
from collections import deque
from copy import deepcopy
from typing import Any, cast

import ale_py
import cv2
import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from stable_baselines3.common.atari_wrappers import WarpFrame
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import AtariStepReturn

from sb3_novelty.kernels.patches import SCREEN
from sb3_novelty.kernels.screens import all_known, look_up_pairs

SKIP = 4
_FRAMES_TO_UNSTICK = 20
_CONSOLE_STATE = ("_held_action", "_screens", "_palette", "_known_colours", "_grey_of_pair")


def is_bare_game(env: gym.Env) -> bool:
    """Whether nothing but a ``Monitor`` needs to see each frame of the game."""
    inner: Any = env.env if type(env) is Monitor else env
    while type(inner) in (OrderEnforcing, PassiveEnvChecker):
        inner = inner.env
    # Without a spec, nothing says that the game does not skip frames itself.
    return inner.__class__ is ale_py.AtariEnv and inner.spec is not None and not inner.continuous


class Console(gym.Wrapper[np.ndarray, int, np.ndarray, int]):
    """Plays a step's frames in one go, and then hands their rewards up one by one, as a ``Monitor`` expects them.

    :param env: A game for which :func:`is_bare_game` holds, without its ``Monitor``.
    :param action_repeat_probability: The chance that a frame repeats the previous frame's action.
    """

    def __init__(self, env: gym.Env, action_repeat_probability: float) -> None:
        super().__init__(env)
        self._game = cast(Any, env.unwrapped)
        self._buttons = [getattr(ale_py.Action, name) for name in self._game.get_action_meanings()]
        self._repeat_probability, self._held_action = action_repeat_probability, 0
        self._screens = np.zeros((2, *self._game.ale.getScreenDims()), np.uint8)
        self._grey_screen = np.empty_like(self._screens[0])
        # ALE does not give its palette, so each colour is noted when it first appears.
        self._palette, self._known_colours = np.zeros((256, 3), np.uint8), np.zeros(256, bool)
        self._grey_of_pair: np.ndarray = np.zeros((256, 256), np.uint8)
        self.unreported: deque[tuple[float, bool, bool]] = deque()
        self.frame = np.empty(0, np.uint8)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        self._held_action = 0
        self.unreported.clear()
        return self.env.reset(**kwargs)

    def play(self, action: int) -> None:
        """Emulate a step, and leave its observation in ``frame``."""
        for number in range(SKIP):
            _, terminated, truncated = self._play_frame(action)
            if number >= SKIP - 2:
                self._fetch(self._screens[number - SKIP])
            if terminated or truncated:
                break
        look_up_pairs(self._screens, self._grey_of_pair, self._grey_screen)
        self.frame = cv2.resize(self._grey_screen, (SCREEN, SCREEN), interpolation=cv2.INTER_AREA)[:, :, None]

    def step(self, action: int) -> AtariStepReturn:
        ale, observation = self._game.ale, self.frame
        if not self.unreported:
            # A single frame, as for a no-op, however many the game's own step would play.
            self._play_frame(action)
            observation = ale.getScreenRGB()
        outcome = self.unreported.popleft()
        info: dict[str, int] = {}
        if not self.unreported:
            info.update(lives=ale.lives(), episode_frame_number=ale.getEpisodeFrameNumber(), frame_number=ale.getFrameNumber())
        return observation, *outcome, info

    def _play_frame(self, action: int) -> tuple[float, bool, bool]:
        ale = self._game.ale
        reward = ale.act(self._buttons[self._hold(action)])
        self.unreported.append((float(reward), ale.game_over(with_truncation=False), ale.game_truncated()))
        return self.unreported[-1]

    def get_state(self) -> dict[str, Any]:
        return {
            "emulator": pickle.dumps(self._game.ale.cloneState(include_rng=True)),
            "generator": self._game.np_random.bit_generator.state,
            "own": deepcopy({name: getattr(self, name) for name in _CONSOLE_STATE}),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        # ALE's state leaves out the action that its own sticky actions hold, so hold the last one until it has taken.
        for _ in range(_FRAMES_TO_UNSTICK):
            self._game.ale.act(self._buttons[state["own"]["_held_action"]])
        self._game.ale.restoreState(pickle.loads(state["emulator"]))
        self._game.np_random.bit_generator.state = state["generator"]
        vars(self).update(deepcopy(state["own"]))

    def _hold(self, action: int) -> int:
        if not self._repeat_probability or self._game.np_random.random() >= self._repeat_probability:
            self._held_action = action
        return self._held_action

    def _fetch(self, screen: np.ndarray) -> None:
        self._game.ale.getScreen(screen)
        if not all_known(screen, self._known_colours):
            self._palette[screen], self._known_colours[screen] = self._game.ale.getScreenRGB(), True
            self._grey_of_pair = cv2.cvtColor(np.maximum(self._palette[:, None], self._palette), cv2.COLOR_RGB2GRAY)


class ConsoleFrames(WarpFrame):
    """``WarpFrame(MaxAndSkipEnv(env))``, for an env that has ``console`` inside."""

    def __init__(self, env: gym.Env, console: Console) -> None:
        super().__init__(env)
        self._console = console

    def step(self, action: int) -> AtariStepReturn:
        console, total = self._console, 0.0
        console.play(action)
        while console.unreported:
            _, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
        return console.frame, total, terminated, truncated, info
