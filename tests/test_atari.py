import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv, MaxAndSkipEnv, NoopResetEnv, StickyActionEnv, WarpFrame
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from support import Watch, atari, small_dqn

from sb3_novelty import NatureAtariWrapper, NatureScheduleCallback
from sb3_novelty.nature.stack_layout import keep_frames_whole


def without_clock(info):
    return {**info, "episode": {**info.get("episode", {}), "t": None}}


@pytest.mark.parametrize(
    "game, sticky, inner",
    [
        ("Seaquest", 0, Monitor),
        ("Breakout", 0.25, Monitor),
        ("Qbert", 0, lambda env: env),
        ("Breakout", 0, gym.wrappers.RecordEpisodeStatistics),
    ],
)
def test_steps_match_sb3s_wrappers_byte_for_byte(game, sticky, inner):
    ours, stock = (inner(gym.make(f"{game}NoFrameskip-v4")) for _ in range(2))
    ours = NatureAtariWrapper(ours, sticky)
    stock = WarpFrame(EpisodicLifeEnv(MaxAndSkipEnv(NoopResetEnv(StickyActionEnv(stock, sticky) if sticky else stock))))
    assert (ours.console is None) == (inner is gym.wrappers.RecordEpisodeStatistics)
    assert np.array_equal(ours.reset(seed=3)[0], stock.reset(seed=3)[0])
    lives = set()
    for action in np.random.default_rng(0).integers(ours.action_space.n, size=800):
        mine, theirs = ours.step(action), stock.step(action)
        assert np.array_equal(mine[0], theirs[0])
        assert (*mine[1:4], without_clock(mine[4])) == (np.clip(theirs[1], -1, 1), *theirs[2:4], without_clock(theirs[4]))
        lives.add(mine[4]["lives"])
        if mine[2]:
            assert np.array_equal(ours.reset()[0], stock.reset()[0])
    assert {0, 1, 2} <= lives


def test_the_stacks_layout_changes_no_step():
    plain, quick = (atari("Breakout", 3, wrapper_kwargs={"action_repeat_probability": 0.25}) for _ in range(2))
    keep_frames_whole(quick)
    assert np.array_equal(plain.reset(), quick.reset())
    games = 0
    for actions in np.random.default_rng(0).integers(4, size=(250, 3)):
        (*expected, infos), (*arrays, own_infos) = plain.step(actions), quick.step(actions)
        np.testing.assert_equal([arrays, [*map(without_clock, own_infos)]], [expected, [*map(without_clock, infos)]])
        games += sum("episode" in info for info in infos)
    assert games >= 2 and arrays[0].transpose(0, 3, 1, 2).flags.c_contiguous


@pytest.mark.parametrize(
    "env_id, cure",
    [
        ("Seaquest-v4", "SeaquestNoFrameskip-v4 or ALE/Seaquest-v5"),
        ("MsPacman-v4", "MsPacmanNoFrameskip-v4 or ALE/MsPacman-v5"),
        ("CartPole-v1", "needs an Atari game"),
    ],
)
def test_ids_that_skip_frames_at_random_are_refused(env_id, cure):
    with pytest.raises(ValueError, match=cure):
        NatureAtariWrapper(gym.make(env_id))


class NeverFires:
    def predict(self, observations, **_):
        return np.zeros(len(observations), int), None


def test_an_agent_that_never_fires_is_stopped_by_the_frame_cap():
    assert atari("Breakout").get_attr("ale")[0].getInt("max_num_frames_per_episode") == 108_000
    env = atari("Breakout", env_kwargs={"max_num_frames_per_episode": 1500})
    assert evaluate_policy(NeverFires(), env, 1, return_episode_rewards=True) == ([0], [1500])
    assert env.get_attr("ale")[0].lives() == 5


def test_a_reset_in_mid_game_starts_a_whole_game():
    env = atari("Breakout")
    env.reset()
    while not env.step([1])[2][0]:
        pass
    assert env.get_attr("ale")[0].lives() == 4
    env.reset()
    assert env.get_attr("ale")[0].lives() == 5


def test_sticky_actions_apply_to_each_frame():
    played = []
    game = gym.make("PongNoFrameskip-v4")
    spy = gym.wrappers.TransformAction(game, lambda action: played.append(action) or action, game.action_space)
    env = NatureAtariWrapper(spy, action_repeat_probability=0.25, noop_max=0)
    env.reset(seed=0)
    asked = 2 + np.arange(600) % 2
    for action in asked:
        env.step(action)
    stuck = (np.reshape(played, (-1, 4)) != asked[:, None]).mean(0)
    np.testing.assert_allclose(stuck, [0.25, 0.0625, 0.016, 0.004], atol=0.04)


def epsilons(model, steps, *callbacks, **kwargs):
    """Epsilon when the agent acts, and when the other callbacks run."""
    acting, step = {}, model.env.step_async
    model.env.step_async = lambda actions: (acting.update({model.num_timesteps: model.exploration_rate}), step(actions))
    watch = Watch(lambda _: model.exploration_rate)
    model.learn(steps, [*callbacks, watch], **kwargs)
    return acting, watch.seen


def test_epsilon_follows_the_line_whatever_the_length_of_the_run():
    model = small_dqn("CartPole-v1", learning_starts=50, exploration_initial_eps=0.9, exploration_final_eps=0.1)
    for first, steps in [(0, 200), (200, 100)]:
        acting, in_callbacks = epsilons(model, steps, NatureScheduleCallback(), reset_num_timesteps=False)
        for step in range(first, first + steps):
            assert acting[step] == pytest.approx(0.9 - 0.8 * max(step - 50, 0) / 1e6, abs=1e-12)
        assert set(in_callbacks) == {model.exploration_rate} == {0.05}


def test_the_line_ends_at_the_final_epsilon():
    acting, _ = epsilons(small_dqn("CartPole-v1", exploration_final_eps=0.1), 100, NatureScheduleCallback(anneal_steps=20))
    assert [acting[step] for step in (40, 50, 60, 99)] == pytest.approx([1, 0.55, 0.1, 0.1])


def test_a_schedule_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="before it"):
        small_dqn("CartPole-v1").learn(1, [EvalCallback(gym.make("CartPole-v1")), NatureScheduleCallback()])
    with pytest.raises(ValueError, match="learning_starts: !!float 5e4"):
        small_dqn("CartPole-v1", learning_starts="5e4").learn(1, NatureScheduleCallback())
    with pytest.raises(ValueError, match="from 0 to 1"):
        small_dqn("CartPole-v1", exploration_final_eps=10).learn(1, NatureScheduleCallback())
    with pytest.raises(ValueError, match="no epsilon"):
        PPO("MlpPolicy", "CartPole-v1").learn(1, NatureScheduleCallback())
