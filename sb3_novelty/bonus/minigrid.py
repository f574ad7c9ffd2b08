"""MiniGrid's view, in the form that a network and the bonus can use."""

from typing import Any

import gymnasium as gym
import numpy as np


class MiniGridWrapper(gym.ObservationWrapper):
    """Gives the agent's view as one flat vector, with each cell's object, colour and state one-hot.

    MiniGrid's image holds category numbers, not brightness. The mission and the agent's direction are left out.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        if not (isinstance(space, gym.spaces.Dict) and "image" in space.spaces and hasattr(env.unwrapped, "agent_pos")):
            raise ValueError(f"MiniGridWrapper needs a MiniGrid env such as MiniGrid-DoorKey-8x8-v0, not {env}.")
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX  # an optional extra

        # A door has three states, and in a fully observed grid the agent's cell holds one of four directions.
        sizes = [len(OBJECT_TO_IDX), len(COLOR_TO_IDX), 4]
        cells = int(np.prod((space["image"].shape or ())[:2]))
        self._first_places = (sum(sizes) * np.arange(cells)[:, None] + np.cumsum([0, *sizes[:-1]])).ravel()
        self._size = cells * sum(sizes)
        self.observation_space = gym.spaces.Box(0, 1, (self._size,), np.uint8)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        one_hot = np.zeros(self._size, np.uint8)
        one_hot[self._first_places + observation["image"].ravel()] = 1
        return one_hot
