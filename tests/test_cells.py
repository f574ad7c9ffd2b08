import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from support import Counter, Noise, Watch, atari, nature_dqn, read_csv, small_dqn

from sb3_novelty import CellCountCallback
from sb3_novelty.bonus.cells import coarse_frame


def whole_observation(observation, info):
    return observation


@pytest.mark.parametrize("make", [small_dqn, lambda env: PPO("MlpPolicy", env, n_steps=10, batch_size=20, n_epochs=1)])
def test_the_count_includes_last_observations_and_goes_to_the_logger_and_the_folder(make, tmp_path):
    watch = Watch(lambda callback: callback.logger.name_to_value["exploration/cells"])
    cells = CellCountCallback("test_cells.whole_observation", log_every=8)
    make(make_vec_env(Counter, 2, monitor_dir=str(tmp_path))).learn(20 if make is not small_dqn else 16, [cells, watch])
    assert watch.seen[:7] == [1, 2, 3, 4, 5, 5, 5]
    assert read_csv(tmp_path / "cells.csv")[:2] == [
        {"step": 8, "cells": 4, "first_reward": 6},
        {"step": 16, "cells": 5, "first_reward": 6},
    ]


def test_by_default_a_cell_is_the_newest_frame_in_11_by_8_pixels_of_8_shades():
    cells, watch = CellCountCallback(), Watch(lambda callback: callback.locals["new_obs"][0, -1:].copy())
    nature_dqn(atari("Freeway"), learning_starts=999).learn(200, [cells, watch])
    assert 5 < cells.count == len({coarse_frame(frame).tobytes() for frame in watch.seen}) < 200
    assert coarse_frame(np.full((3, 50, 60), 255, np.uint8)).tolist() == [[7] * 11] * 8


def test_a_loaded_model_counts_on_and_a_new_run_starts_again(tmp_path):
    def step_count(first):
        steps = iter(range(first, 999))
        return CellCountCallback(lambda observation, info: ("step", next(steps)))

    small_dqn(Counter()).learn(20, step_count(0)).save(tmp_path / "model")
    model = DQN.load(tmp_path / "model", Counter())
    model.learn(20, resumed := step_count(10), reset_num_timesteps=False)
    model.learn(8, anew := step_count(0))
    assert (resumed.count, anew.count) == (30, 8)


def test_equal_values_are_one_cell_and_dicts_reach_the_function():
    values = iter([0.0, -0.0, (1, "a"), (np.uint8(1), "a"), np.float32(0), None, "None", [2, 3]])
    cells = CellCountCallback(lambda observation, info: (observation["speed"].shape, next(values)))
    env = Noise(gym.spaces.Dict(speed=gym.spaces.Box(0, 1, (2,))), gym.spaces.Discrete(2))
    DQN("MultiInputPolicy", env, buffer_size=9).learn(8, cells)
    assert cells.count == 5


@pytest.mark.parametrize(
    "cell, message",
    [("no.such_function", "cannot be imported"), (3, "must be a function"), (zip, "made of")],
)
def test_what_cannot_be_counted_is_refused(cell, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small_dqn(Counter()).learn(4, CellCountCallback(cell))


@pytest.mark.parametrize("normalised", [False, True])
def test_by_default_a_bounded_vector_has_20_cells_along_each_axis(normalised):
    env, cells = make_vec_env(lambda: Noise(gym.spaces.Box(-3, 7, (1,)), gym.spaces.Discrete(2)), seed=0), CellCountCallback()
    small_dqn(VecNormalize(env) if normalised else env, learning_starts=999).learn(300, cells)
    assert cells.count == 20 and np.isnan(cells.first_reward)
