"""Where the time goes for 4 steps and their update, without the bonus."""

import math
import time
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.footprint import nature_env
from sb3_novelty import FrameReplayBuffer, NaturePolicy, NatureScheduleCallback

UPDATES = 250


def milliseconds_per_update(game: str) -> dict[str, float]:
    settings = {"learning_starts": 2048, "train_freq": 1, "exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}
    model = DQN(NaturePolicy, VecFrameStack(nature_env(game), 4), 2.5e-4, replay_buffer_class=FrameReplayBuffer, **settings)
    model.max_grad_norm, schedule = math.inf, NatureScheduleCallback()
    model.learn(2100, schedule)
    calls = {
        "target forward pass": (model.q_net_target, "forward"),
        "online forward pass, acting's included": (model.q_net, "forward"),
        "backward pass": (th.Tensor, "backward"),
        "emulator and wrappers": (model.env, "step"),
        "optimiser": (model.policy.optimizer, "step"),
        "acting": (model, "predict"),
        "replay sample": (model.replay_buffer, "sample"),
        "in all": (model, "learn"),
    }
    spent: Counter[str] = Counter()

    def timed(label: str, function):
        def call(*args, **kwargs):
            started = time.perf_counter()
            result = function(*args, **kwargs)
            spent[f"ms, {th.get_num_threads()} thread(s): {label}"] += (time.perf_counter() - started) * 1000 / UPDATES
            return result

        return call

    with ExitStack() as patches:
        for label, (owner, name) in calls.items():
            patches.enter_context(mock.patch.object(owner, name, timed(label, getattr(owner, name))))
        for threads in (1, 2):
            th.set_num_threads(threads)
            model.learn(4 * UPDATES, schedule, reset_num_timesteps=False)
    return dict(spent)
