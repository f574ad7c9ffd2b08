"""Deep Sea (Osband et al., 2019): only a run of right moves finds the reward, and each of them costs a little."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

from sb3_novelty import NoveltyCallback, VecNoveltyBonus

DQN_SETTINGS = {
    "learning_rate": 1e-3,
    "batch_size": 64,
    "learning_starts": 200,
    "train_freq": 2,
    "target_update_interval": 100,
    "exploration_final_eps": 0.03,
}
SET_UPS: dict[str, dict[str, Any]] = {
    "deep sea": {},
    "deep sea, discrete": {"discrete": True, "batch_size": 32, "train_freq": 4, "target_update_interval": 250},
    "deep sea, late start": {"learning_rate": 5e-4, "learning_starts": 1000, "train_freq": 1, "exploration_final_eps": 0.1},
    "deep sea 24": {"size": 24, "episodes": 2500, "exploration_fraction": 0.02},
}


class DeepSea(gym.Env):
    """The diver sinks one row a step. Which action means right is drawn anew for each cell."""

    def __init__(self, size: int, seed: int) -> None:
        self.size = size
        self.observation_space = gym.spaces.Box(0, 1, (size * size,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self.right_action = np.random.default_rng(seed).integers(2, size=(size, size))
        self.visited = set()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        right = action == self.right_action[self.row, self.column]
        goal = bool(right and self.column == self.size - 1)
        self.column = min(self.column + 1, self.size - 1) if right else max(self.column - 1, 0)
        self.row += 1
        return self.observe(), goal - right * 0.01 / self.size, self.row == self.size, False, {"goal": goal}

    def observe(self) -> np.ndarray:
        cells = np.zeros((self.size, self.size), np.float32)
        if self.row < self.size:
            cells[self.row, self.column] = 1
            self.visited.add((self.row, self.column))
        return cells.ravel()


def numbered(env: DeepSea) -> gym.Env:
    """The cell's number in place of its one-hot vector. No later step is in cell 1, so that stands for the end."""
    return gym.wrappers.TransformObservation(
        env, lambda cells: cells.argmax() if cells.any() else 1, gym.spaces.Discrete(env.size**2)
    )


class StopAtGoal(BaseCallback):
    found = False

    def _on_step(self) -> bool:
        self.found = self.locals["infos"][0]["goal"]
        return not self.found


def dive(
    bonus: dict | None, seed: int, size: int = 14, episodes: int = 1500, discrete: bool = False, **settings: Any
) -> dict[str, float]:
    """Run DQN until it first reaches the goal, with these settings for the bonus or without one."""
    sea, stop = DeepSea(size, seed), StopAtGoal()
    env = numbered(sea) if discrete else sea
    model = DQN(
        "MlpPolicy",
        env if bonus is None else VecNoveltyBonus(env, **bonus),
        buffer_size=size * episodes,
        policy_kwargs={"optimizer_kwargs": {"fused": True}},
        seed=seed,
        **DQN_SETTINGS | settings,
    )
    model.learn(size * episodes, [stop] if bonus is None else [stop, NoveltyCallback()])
    return {"episodes_to_goal": model.num_timesteps // size if stop.found else np.nan, "cells_visited": len(sea.visited)}
