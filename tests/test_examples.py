from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.deep_sea import DeepSea
from examples import episodic_method, own_code, own_method, q_table, surfacings
from sb3_novelty import NatureAtariWrapper

GOAL = 63  # FrozenLake8x8's last state


def test_the_q_table_reaches_the_values_of_the_bellman_equation():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    expected = np.zeros((16, 4))
    for _ in range(50):
        for state, action in np.ndindex(16, 4):
            outcomes = env.unwrapped.P[state][action]
            expected[state, action] = sum(p * (r + 0.9 * (not end) * expected[to].max()) for p, to, r, end in outcomes)
    assert expected[0].max() == 0.9 * 0.9 * 0.9 * 0.9 * 0.9
    np.testing.assert_allclose(q_table.learn_q_table(env), expected, atol=1e-3)


def test_the_own_code_example_trains_its_bonus():
    assert own_code.train(4096).sb3_novelty_bonus.owner.clock.updates > 0


def test_the_own_method_and_the_own_encoder_give_a_bonus():
    counting, encoded = own_method.train(300)
    counts = counting.sb3_novelty_bonus.owner.method.counts
    assert counts[0] > 20 * counts[GOAL]
    for model in (counting, encoded):
        assert (model.replay_buffer.rewards[104:300] > 0).sum() > 10


def test_only_a_run_of_right_moves_finds_the_deep_sea_goal():
    env = DeepSea(5, seed=0)
    for wrong_at in [None, *range(5)]:
        env.reset()
        steps = [env.step(env.right_action[env.row, env.column] ^ (row == wrong_at)) for row in range(5)]
        assert steps[-1][2] and (sum(step[1] for step in steps) > 0.98) == (wrong_at is None)


@pytest.mark.parametrize("depth, divers, counts", [(10, 1, (1, 1)), (10, 0, (1, 0)), (None, 0, (0, 0))])
def test_surfacings_are_counted_in_a_real_game(depth, divers, counts):
    env = NatureAtariWrapper(gym.make("SeaquestNoFrameskip-v4"), terminal_on_life_loss=False)
    env.reset(seed=0)
    ale, rams = env.unwrapped.ale, []
    # Without the way up, the submarine waits below until it is hit, and its next life starts at the surface.
    for move, steps in [("NOOP", 40), ("DOWN", depth or 30), ("UP", 12 if depth else 0), ("NOOP", 100)]:
        if move == "UP":
            ale.setRAM(62, divers)
        for _ in range(steps):
            env.step(env.unwrapped.get_action_meanings().index(move))
            rams.append(ale.getRAM())
    assert surfacings.count_surfacings(rams) == counts and ale.lives() == 3 + divers


def test_the_episodic_example_counts_every_step_and_its_bonus_is_stored():
    model = episodic_method.train(300)
    assert model.sb3_novelty_bonus.owner.method.in_run.total() == 300
    buffer = model.replay_buffer
    in_run, in_episode, expected = Counter(), Counter(), []
    for state, done in zip(buffer.next_observations[:300, 0, 0].tolist(), buffer.dones[:300, 0], strict=True):
        in_run[state] += 1
        in_episode[state] += 1
        expected.append((state == GOAL) + 0.1 / in_run[state] ** 0.5 / in_episode[state])
        if done:
            in_episode.clear()
    np.testing.assert_allclose(buffer.rewards[104:300, 0], expected[104:], rtol=1e-5)
