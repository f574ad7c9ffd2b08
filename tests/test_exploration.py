"""A short version of the proof in ``benchmarks/exploration.py``."""

import numpy as np
import pytest
import torch as th

from benchmarks.deep_sea import DeepSea, dive
from sb3_novelty import Task, Transitions
from sb3_novelty.bonus.experience import Ring
from sb3_novelty.bonus.methods import METHODS


@pytest.mark.long
@pytest.mark.parametrize("method", [None, "dae", "rnd"])
def test_most_seeds_find_the_deep_seas_goal_with_a_bonus_and_not_without(method):
    # Of three seeds, so that another CPU's rounding, which gives other runs, seldom changes the verdict.
    found = []
    for seed in range(3):
        if found not in ([True, True], [False, False]):
            result = dive(method and {"method": method}, seed, exploration_fraction=0.3)
            found.append(not np.isnan(result["episodes_to_goal"]))
    assert (sum(found) >= 2) == (method is not None)


def test_a_long_fit_under_dropout_does_not_collapse_the_code_of_small_observations():
    np.random.seed(0)
    th.manual_seed(0)
    env, task = DeepSea(14, 0), Task((196,), 2, (2,), th.device("cpu"))
    experience, (obs, _) = Ring(task), env.reset()
    for action in np.random.randint(2, size=3200):
        following, _, done, _, _ = env.step(action)
        experience.add(Transitions(obs[None], np.eye(2)[action][None], following[None]))
        obs = env.reset()[0] if done else following
    method = METHODS["dae"](task, epochs=30)
    method.fit(experience)
    assert method.diagnostics(experience.sample(1000))["variance_explained"] > 0.25
