"""Where the time goes on a CPU for 4 steps and their update, with the bonus on."""

import threading
import time
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import torch as th

from benchmarks.atari_exploration import short_recipe
from sb3_novelty.kernels import q_network
from sb3_novelty.nature import cpu_update

WARM_UP, UPDATES = 2048, 250


def milliseconds_per_update(game: str) -> dict[str, float]:
    model, callbacks = short_recipe(game, {"settle_steps": 0}, seed=0, device="cpu")
    model.learning_starts, model.exploration_initial_eps = WARM_UP, 0.1
    model.learn(WARM_UP + 64, callbacks)
    calls = {
        "convolutions, acting's included": (q_network, "convolve"),
        "dense layers, acting's included": (q_network, "dense_layers"),
        "acting": (model.policy, "predict"),
        "backward pass": (q_network, "backward"),
        "the wide weight's gradient": (cpu_update, "sparse_product"),
        "optimiser": (model.policy.optimizer.__class__, "step_arrays"),
        "emulator and wrappers": (model.env.unwrapped, "step_wait"),
        "the bonus's scoring": (callbacks[1].bonus, "intrinsic_rewards"),
        "the bonus's updates": (callbacks[1].bonus, "train"),
        "replay add": (type(model.replay_buffer), "add"),
        "replay sample, the bonus's included": (type(model.replay_buffer), "sample_into"),
        "in all": (model, "learn"),
    }
    spent: Counter[str] = Counter()

    def timed(label: str, function):
        def call(*args, **kwargs):
            started = time.perf_counter()
            result = function(*args, **kwargs)
            thread = "main" if threading.current_thread() is threading.main_thread() else "helper"
            spent[f"{threads} thread(s), {thread}: {label}"] += (time.perf_counter() - started) * 1000 / UPDATES
            return result

        return call

    with ExitStack() as patches:
        for label, (owner, name) in calls.items():
            patches.enter_context(mock.patch.object(owner, name, timed(label, getattr(owner, name))))
        for threads in (1, 2):
            th.set_num_threads(threads)
            model.learn(4 * UPDATES, callbacks, reset_num_timesteps=False)
    return dict(sorted(spent.items()))
