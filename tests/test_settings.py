import gymnasium as gym
import numpy as np
import pytest
import torch as th
from support import Counter, atari, nature_dqn

from sb3_novelty import (
    NatureAtariWrapper,
    NatureRMSprop,
    NatureScheduleCallback,
    NoveltyCallback,
    ResumeCallback,
    VecNoveltyBonus,
)


def bonus(**settings):
    return VecNoveltyBonus(Counter(), **settings)


@pytest.mark.parametrize(
    "make, settings, message",
    [
        (bonus, {"betta": 1}, "no setting 'betta'.*Did you mean 'beta'"),
        (bonus, {"Dropout": 0.1}, "Did you mean 'dropout'"),
        (bonus, {"method": "rnd", "dropout": 0.1}, "no setting 'dropout' with method 'rnd'"),
        (bonus, {"encoder": th.nn.Identity()}, 'Add method="encoder"'),
        (bonus, {"method": "daee"}, "Did you mean 'dae'"),
        (bonus, {"method": dict}, "subclass of NoveltyMethod"),
        (bonus, {"beta": -1}, "beta must be a finite number of 0 or more"),
        (bonus, {"beta": np.nan}, "beta must be"),
        (bonus, {"beta": ".inf"}, "beta must be"),
        (bonus, {"beta": "0,05"}, "beta must be"),
        (bonus, {"episodic": "first"}, "Did you mean 'first_visit'"),
        (bonus, {"scale": "None"}, "none for that choice, or null"),
        (bonus, {"ridge": 1}, "no setting 'ridge'"),
        (bonus, {"beta": True}, "beta must be"),
        (bonus, {"dropout": 1}, "not including, 1"),
        (bonus, {"decay_period": 0}, "whole number of 1 or more"),
        (bonus, {"retrain_every": 2.5}, "whole number"),
        (bonus, {"hidden_sizes": 64}, "must be a list"),
        (bonus, {"hidden_sizes": [64, 0]}, "Each of .*hidden_sizes"),
        (bonus, {"scale": "mean"}, "Choose from: excess, quantile, max, std, none"),
        (bonus, {"shuffle": "maybe"}, "shuffle must be true or false, not 'maybe'"),
        (NoveltyCallback, {"log_evry": 1}, "Did you mean 'log_every'"),
        (ResumeCallback, {"every_seconds": 0}, "above 0"),
        (NatureScheduleCallback, {"eval_epsilon": 5}, "from 0 to 1"),
        (lambda **settings: NatureRMSprop([th.zeros(1)], **settings), {"eps": 0}, "above 0"),
        (lambda **settings: NatureAtariWrapper(gym.make("CartPole-v1"), **settings), {"noop_max": -1}, "0 or more"),
        (lambda **settings: nature_dqn(atari("Pong"), policy_kwargs=settings), {"precision": "float16"}, "Did you mean"),
        (lambda **settings: nature_dqn(atari("Pong"), replay_buffer_kwargs=settings), {"nsteps": 3}, "Did you mean 'n_steps'"),
    ],
)
def test_bad_settings_are_refused_at_once(make, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**settings)


def test_settings_as_yaml_reads_them_equal_the_numbers_that_they_are():
    typed = bonus(
        method="DAE", beta="5e-2", decay_period="1e6", scale="Max", shuffle="False", retrain_every="None", dropout="5e-1"
    )
    clean = bonus(method="dae", beta=0.05, decay_period=1_000_000, scale="max", shuffle=False, retrain_every=None, dropout=0.5)
    assert typed.bonus_spec == clean.bonus_spec
    assert isinstance(typed.bonus_spec.options.decay_period, int)
