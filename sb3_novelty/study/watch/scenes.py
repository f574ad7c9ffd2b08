"""What ``watch`` can see of each family of envs: the screen, the actions' names, and where the agent is."""

from typing import Any, NamedTuple

import ale_py
import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes

from sb3_novelty.study.families import Atari, MiniGrid, family_of

_BINS = 30
_HEAT = {"cmap": "autumn_r", "interpolation": "nearest"}


class Sight(NamedTuple):
    screen: np.ndarray
    ram: np.ndarray | None = None
    lives: int | None = None


class Scene:
    """Any env that renders. The agent's place is the first two values of its observation.

    :param env: Without any wrapper.
    """

    render_mode: str | None = "rgb_array"
    event_steps = 10

    def __init__(self, env: Any) -> None:
        self.env = env
        self.frames_per_second = env.metadata.get("render_fps", 30)
        self._places: list[Any] = []

    def action_names(self) -> list[str]:
        space = self.env.action_space
        return [f"action {number}" for number in range(gym.spaces.flatdim(space))]

    def look(self) -> Sight:
        return Sight(self.env.render())

    def note_place(self, observation: Any) -> None:
        """:param observation: The env's own, as it is now."""
        self._places.append(np.ravel(next(iter(observation.values())) if isinstance(observation, dict) else observation)[:2])

    def draw_places(self, axes: Axes, screen: np.ndarray) -> Any:
        """Return what a colour bar describes, if anything."""
        places = np.array(self._places, float)
        if places.shape[1] == 1:
            axes.bar(*np.unique(places, return_counts=True))
            axes.set(xlabel="observation", ylabel="steps")
            return None
        axes.set(xlabel="the observation's first value", ylabel="its second value")
        return axes.hist2d(places[:, 0], places[:, 1], _BINS, cmin=1, cmap=_HEAT["cmap"])[3]


class MiniGridScene(Scene):
    event_steps = 2

    def action_names(self) -> list[str]:
        return [action.name for action in self.env.actions]

    def note_place(self, observation: Any) -> None:
        self._places.append(tuple(self.env.agent_pos))

    def draw_places(self, axes: Axes, screen: np.ndarray) -> Any:
        visits = np.zeros((self.env.height, self.env.width))
        for column, row in self._places:
            visits[row, column] += 1
        return _over_screen(axes, screen, visits)


class AtariScene(Scene):
    """The player is whatever the joystick moves, as in Bellemare, Veness and Bowling (2012). No game's RAM is read."""

    render_mode, event_steps = None, 45

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.frames_per_second = 15  # a step is 4 of the console's 60 frames
        self._visits = np.zeros(env.ale.getScreenDims())
        self._twin: Any = None

    def action_names(self) -> list[str]:
        return [name.lower() for name in self.env.get_action_meanings()]

    def look(self) -> Sight:
        return Sight(self.env.ale.getScreenRGB(), self.env.ale.getRAM(), self.env.ale.lives())

    def note_place(self, observation: Any) -> None:
        if self._twin is None:
            self._twin = ale_py.AtariEnv(self.env.spec.kwargs["game"], repeat_action_probability=0).ale
        state, futures = self.env.ale.cloneState(), []
        for action in (ale_py.Action.UPLEFT, ale_py.Action.DOWNRIGHT):
            self._twin.restoreState(state)
            for _ in range(4):
                self._twin.act(action)
            futures.append(self._twin.getScreen())
        self._visits += futures[0] != futures[1]

    def draw_places(self, axes: Axes, screen: np.ndarray) -> Any:
        return _over_screen(axes, screen, self._visits)


def _over_screen(axes: Axes, screen: np.ndarray, visits: np.ndarray) -> Any:
    axes.set_axis_off()
    axes.imshow(screen.mean(2), cmap="gray", vmin=0, vmax=255)
    extent = -0.5, screen.shape[1] - 0.5, screen.shape[0] - 0.5, -0.5
    return axes.imshow(np.ma.masked_equal(visits, 0), extent=extent, alpha=0.75, vmin=0, vmax=max(visits.max(), 1), **_HEAT)  # type: ignore[arg-type]


def scene_class(env_id: str) -> type[Scene]:
    return {Atari: AtariScene, MiniGrid: MiniGridScene}.get(type(family_of(env_id)), Scene)
