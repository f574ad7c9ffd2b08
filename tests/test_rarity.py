"""The weight that ``ae`` and ``dae`` put on a vector's error, for how rare the next observation is."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from support import small_dqn

from sb3_novelty import NoveltyCallback, Task, VecNoveltyBonus
from sb3_novelty.bonus.methods import METHODS
from sb3_novelty.bonus.rarity import Rarity


@pytest.mark.parametrize("n_envs", [1, 3, 16])
def test_it_is_the_mean_squared_z_score_in_any_units_and_constants_do_not_count(n_envs):
    seen = np.random.default_rng(0).standard_normal((20, n_envs, 3)).astype(np.float32)
    rarity = Rarity(5)
    for time, values in enumerate(seen):
        so_far = seen[: time + 1].reshape(-1, 3).astype(float)
        expected = np.square((values - so_far.mean(0)) / (so_far.std(0) + 1e-30)).mean(1)
        given = np.hstack([values * [1e-6, 1, 1e6], np.full((n_envs, 2), [0, 0.1])]).astype(np.float32)
        np.testing.assert_allclose(rarity(given), expected, rtol=1e-3, atol=1e-6)


def test_among_one_hot_states_it_falls_with_the_visits():
    rarity, states = Rarity(4), np.eye(4, dtype=np.float32)
    rarity(states.repeat([499, 499, 9, 0], axis=0))
    usual, _, tenth, first = rarity(states)
    assert first == pytest.approx(10 * tenth, rel=0.05) and tenth > 40 * usual


def test_it_weights_the_stored_bonus_and_goes_on_from_where_it_was_saved(tmp_path):
    def learn(**settings):
        env, callback = VecNoveltyBonus(gym.make("CartPole-v1"), scale="none", settle_steps=0, **settings), NoveltyCallback()
        return small_dqn(env, learning_rate=0).learn(80, callback), callback.bonus

    (model, bonus), (plain, _) = learn(), learn(rarity=False)
    rarity, buffer = Rarity(4), model.replay_buffer
    weights = np.array([rarity(row) for row in buffer.next_observations[:80]])
    assert (plain.replay_buffer.rewards[50:80] > 1).all()
    np.testing.assert_allclose(buffer.rewards[:80] - 1, weights * (plain.replay_buffer.rewards[:80] - 1), rtol=1e-3, atol=1e-5)

    loaded = METHODS["dae"](bonus.task)
    loaded.set_state(bonus.method.get_state())
    np.testing.assert_array_equal(loaded.get_state()["rarity"]["var"], rarity.get_state()["var"])


def test_images_refuse_it():
    task = Task((1, 8, 8), 1, (1,), th.device("cpu"))
    assert not METHODS["dae"](task, architecture="dense").chosen_settings()["rarity"]
    with pytest.raises(ValueError, match="rarity is for vectors"):
        METHODS["dae"](task, rarity=True)
