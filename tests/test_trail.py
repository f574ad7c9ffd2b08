"""The weight that ``ae`` and ``dae`` put on each patch's error, for what that patch has not shown lately."""

import numpy as np
import pytest
import torch as th

from sb3_novelty import Step, Task, Transitions
from sb3_novelty.bonus.engine import Bonus
from sb3_novelty.bonus.experience import Ring
from sb3_novelty.bonus.methods import METHODS
from sb3_novelty.bonus.spec import resolve_settings
from sb3_novelty.kernels.trail import leave_trail


@pytest.mark.parametrize("shape, side", [((1, 84, 84), 12), ((3, 10, 13), 4), ((2, 3, 5), 8)])
def test_the_kernel_agrees_with_a_plain_statement(shape, side):
    frames = np.random.default_rng(0).integers(256, size=(12, 2, *shape), dtype=np.uint8)
    lows, highs = frames[0].astype(float), frames[0].astype(float)
    trails = np.stack([lows, highs], 1).astype(np.float32)
    for before, after in zip(frames[::2], frames[1::2], strict=True):
        lows, highs = np.minimum(lows, before), np.maximum(highs, before)
        squares = (after - np.clip(after, lows, highs)) ** 2
        corners = [(y, x) for y in range(0, shape[1], side) for x in range(0, shape[2], side)]
        expected = np.stack([squares[..., y : y + side, x : x + side].sum((1, 2, 3)) for y, x in corners], 1)
        np.testing.assert_allclose(leave_trail(trails, before, after, 0.1, side), expected / (shape[0] * side**2), rtol=1e-3)
        lows, highs = 0.9 * np.minimum(lows, after) + 0.1 * after, 0.9 * np.maximum(highs, after) + 0.1 * after


def walk(columns):
    """A square that moves along a row."""
    frames = np.zeros((len(columns), 1, 28, 56), np.uint8)
    for frame, column in zip(frames, columns, strict=True):
        frame[0, 12:16, 4 * column : 4 * column + 4] = 200
    return Transitions(frames[:-1], np.ones((len(columns) - 1, 1), np.float32), frames[1:])


def weights(columns, new_episode_at=0, **settings):
    th.manual_seed(0)
    task = Task((1, 28, 56), 1, (1,), th.device("cpu"))
    method, experience = METHODS["random"](task, **settings), Ring(task)
    experience.add(walk(range(14)))
    method.fit(experience)
    play, no, found = walk(columns), np.zeros(1, bool), []
    for time in range(len(columns) - 1):
        batch = Transitions(*(column[time : time + 1] for column in play))
        with th.no_grad():
            method.errors(batch)
        found.append(method.observe(Step(batch, np.zeros(1), np.array([time == new_episode_at]), no, [{}], ~no)))
    return found


def test_a_step_back_counts_for_far_less_than_a_step_on_until_the_episode_ends():
    onward, back = weights([0, 1, 2, 3])[-1], weights([0, 1, 2, 1])[-1]
    assert 0 < back < 0.05 * onward
    assert weights([0, 1, 2, 1], new_episode_at=2)[-1] > 0.2 * onward


def test_a_trail_fades_and_0_turns_it_off():
    assert weights([1, *[2] * 40, 1], trail=8)[-1] > 20 * weights([1, 2, 1], trail=8)[-1]
    assert weights([0, 1, 2], trail=0) == [None, None]


def test_a_dense_encoder_refuses_a_trail_and_records_none():
    task = Task((1, 8, 8), 1, (1,), th.device("cpu"))
    assert [METHODS["ae"](task, architecture=name).chosen_settings()["trail"] for name in ("patches", "dense")] == [32, 0]
    with pytest.raises(ValueError, match="Leave trail out"):
        METHODS["ae"](task, architecture="dense", trail=8)


def test_the_max_scale_keeps_the_largest_weighted_error_from_the_first_step_on():
    task, play, no = Task((1, 28, 56), 1, (1,), th.device("cpu")), walk([0, 1, 2, 3, 2, 3, 2]), np.zeros(1, bool)
    (experience := Ring(task)).add(walk([*range(14)] * 3))
    bonus, normalisers = Bonus(resolve_settings("random", scale="max"), task, experience, 1, 0, off_policy=False), []
    bonus.train(0)
    for row in zip(*play, strict=True):
        bonus.intrinsic_rewards(Step(Transitions(*(value[None] for value in row)), np.zeros(1), no, no, [{}], ~no))
        normalisers.append(bonus.formula.normaliser)
    assert normalisers[0] > 0 and normalisers == sorted(normalisers)
