"""Envs, methods and runners that the tests share."""

import csv
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_novelty import FrameReplayBuffer, NatureAtariWrapper, NaturePolicy, NoveltyMethod, VecNoveltyBonus

ROOT = Path(__file__).parents[1]
SMALL = {"hidden_sizes": [16, 8]}


class Counter(gym.Env):
    """Shows (its name, the step of the episode), and gives a reward of 1 at every third step."""

    observation_space = spaces.Box(0, 100, (2,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, name=0, length=5):
        self.name, self.length = name, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.array([self.name, 0], np.float32), {}

    def step(self, action):
        self.time += 1
        return np.array([self.name, self.time], np.float32), float(self.time % 3 == 0), self.time == self.length, False, {}


class Noise(gym.Env):
    """Random observations from any space, so that every transition is one of a kind."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, bool(self.np_random.random() < 0.1), False, {}


class Constant(NoveltyMethod):
    """Every error is 1, so the bonus is exactly beta. It keeps what it was shown."""

    def __init__(self, task):
        super().__init__(task)
        self.scored, self.trained = [], []

    def errors(self, batch):
        return np.ones(len(batch.actions))

    def update(self, batch):
        self.trained.append(batch)
        return {"loss": 0.0}


class Watch(BaseCallback):
    """Calls a function at every step, and keeps the results."""

    def __init__(self, function):
        super().__init__()
        self.function, self.seen = function, []

    def _on_step(self):
        self.seen.append(self.function(self))
        return True


def atari(game="Seaquest", n_envs=1, bonus=None, seed=0, **kwargs):
    env = make_vec_env(
        game if "/" in game else f"{game}NoFrameskip-v4", n_envs, seed, wrapper_class=NatureAtariWrapper, **kwargs
    )
    return VecFrameStack(env if bonus is None else VecNoveltyBonus(env, **bonus), 4)


def nature_dqn(env, **kwargs):
    settings = {"buffer_size": 5000, "learning_starts": 40, "learning_rate": 2.5e-4, "seed": 0, "device": "cpu"}
    return DQN(NaturePolicy, env, replay_buffer_class=FrameReplayBuffer, **{**settings, **kwargs})


def small_dqn(env, **kwargs):
    return DQN("MlpPolicy", env, **{"buffer_size": 5000, "learning_starts": 40, "seed": 0, "device": "cpu", **kwargs})


def same_weights(first, second):
    return all(
        th.equal(a.cpu(), b.cpu()) for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    )


def read_csv(path):
    with open(path, newline="") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def zoo_arguments(
    folder, *more, preset="dqn_dae", env="SeaquestNoFrameskip-v4", steps=200, hyperparams=("learning_starts:160",)
):
    config = preset if "." in str(preset) else ROOT / "hyperparams" / f"{preset}.yml"
    algo = next((name for name in ("qrdqn", "ppo") if str(preset).startswith(name)), "dqn")
    words = ["--algo", algo, "--env", env, "-conf", config, "-n", steps, "-f", folder, "--seed", 0, "--device", "cpu"]
    return [str(word) for word in [*words, "--eval-freq", -1, "--hyperparams", *hyperparams, *more]]


def zoo_train(folder, *more, **kwargs):
    """Run the zoo's own entry point in this process, and return the run's folder."""
    from rl_zoo3.train import train

    before = set(Path(folder).glob("*/*_[0-9]*"))
    with mock.patch.object(sys, "argv", ["train", *zoo_arguments(folder, *more, **kwargs)]):
        train()
    (run,) = {path for path in Path(folder).glob("*/*_[0-9]*") if path.is_dir()} - before
    return run
