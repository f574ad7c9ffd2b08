"""Other people's code around ours, and other places to run. Each works, or is refused at the start with the cure."""

import shutil
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize, VecTransposeImage
from support import ROOT, Counter, Noise, Watch, atari, nature_dqn, small_dqn, zoo_train

from sb3_novelty import (
    NatureAtariWrapper,
    NaturePolicy,
    NatureScheduleCallback,
    NoveltyCallback,
    ResumeCallback,
    VecNoveltyBonus,
)


@pytest.mark.parametrize("settings", [{"n_steps": 3}, {"replay_buffer_kwargs": {"n_steps": 3}}])
def test_n_step_returns_are_discounted_by_the_models_gamma(settings):
    model = nature_dqn(atari("Pong"), gamma=0.9, learning_starts=99, **settings).learn(20, NatureScheduleCallback())
    assert model.replay_buffer._get_samples(np.array([3])).discounts.item() == pytest.approx(0.9**3)


def test_a_buffer_that_cannot_know_gamma_or_has_another_is_refused():
    with pytest.raises(ValueError, match="Add the model's gamma"):
        nature_dqn(atari("Pong"), replay_buffer_kwargs={"n_steps": 3}).learn(4)
    with pytest.raises(ValueError, match=r"gamma=0\.9, and its buffer 0\.99"):
        nature_dqn(atari("Pong"), gamma=0.9, replay_buffer_kwargs={"n_steps": 3, "gamma": 0.99}).learn(
            4, NatureScheduleCallback()
        )


def test_a_frame_buffers_observations_are_those_of_sb3s_buffer():
    ours = nature_dqn(atari(n_envs=2)).learn(24).replay_buffer
    stock = DQN(NaturePolicy, atari(n_envs=2), buffer_size=24, learning_starts=40, seed=0).learn(24).replay_buffer
    for index in [3, slice(2, 9), ([1, 5], [1, 0]), (slice(12), 0, -1), (4, 1, 2, slice(5))]:
        assert np.array_equal(ours.observations[index], stock.observations[index])
        assert np.array_equal(ours.next_observations[index], stock.next_observations[index])
    assert ours.observations.shape == (2500, 2, 4, 84, 84)


def test_algorithms_that_would_drop_the_bonus_are_refused():
    env = VecNoveltyBonus(BitFlippingEnv(3, continuous=True))
    with pytest.raises(ValueError, match="HerReplayBuffer"):
        SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=99).learn(9, NoveltyCallback())
    with pytest.raises(ValueError, match="monitor's scores"):
        ARS("LinearPolicy", VecNoveltyBonus(gym.make("CartPole-v1"))).learn(9, NoveltyCallback())


def test_ars_resumes(tmp_path):
    first = ARS("LinearPolicy", "CartPole-v1").learn(200, ResumeCallback(tmp_path))
    loaded = ARS.load(tmp_path / "resume" / "model.zip", gym.make("CartPole-v1"))
    assert loaded.learn(first.num_timesteps + 1, ResumeCallback(tmp_path))._n_updates == first._n_updates + 1


def test_errors_name_the_policy_for_qr_dqn_and_normalize_for_a_preset(tmp_path):
    with pytest.raises(AttributeError, match="CnnPolicy"):
        QRDQN(NaturePolicy, atari("Pong"), buffer_size=9)
    with pytest.raises(ValueError, match="`normalize`"):
        zoo_train(tmp_path, hyperparams=["normalize:True"])


def test_vec_normalize_takes_images_only_once_they_are_transposed():
    def learn(transpose):
        images = make_vec_env(lambda: Noise(spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.Discrete(2)))
        env = VecNormalize(transpose(VecNoveltyBonus(images, "random")), norm_obs=False)
        return DQN("CnnPolicy", env, buffer_size=99, learning_starts=40).learn(60, NoveltyCallback())

    assert learn(VecTransposeImage).replay_buffer.rewards.any()
    with pytest.raises(ValueError, match="broadcast"):  # SB3's own, with or without a bonus
        learn(lambda env: env)


def test_a_fork_after_the_q_network_has_run_works(threads):
    policy, stacks = nature_dqn(atari("Pong")).learn(48, NatureScheduleCallback()).policy, np.zeros((2, 4, 84, 84), np.uint8)

    class Acting(Counter):
        def act(self):
            return policy.predict(stacks)[0].tolist()

    env = SubprocVecEnv([Acting], start_method="fork")
    assert env.env_method("act") == [policy.predict(stacks)[0].tolist()]
    env.close()


def test_a_signal_cuts_a_maskable_evaluation_short(tmp_path):
    class Masked(Counter):
        def action_masks(self):
            if self.length > 5:
                signal.raise_signal(signal.SIGTERM)
            return [True] * 3

    evaluation = MaskableEvalCallback(make_vec_env(Masked, env_kwargs={"length": 10**9}), eval_freq=20)
    with pytest.raises(SystemExit, match="143"):
        MaskablePPO("MlpPolicy", Masked(), n_steps=16, batch_size=16).learn(99, [ResumeCallback(tmp_path), evaluation])
    assert MaskablePPO.load(tmp_path / "resume" / "model.zip").num_timesteps == 19


def test_a_v5_game_keeps_its_own_sticky_actions_and_is_not_skipped_twice():
    class Between(gym.Wrapper):
        """Keeps the wrapper from driving the emulator itself."""

    plain = gym.make("ALE/Seaquest-v5")
    ours = [NatureAtariWrapper(wrap(gym.make("ALE/Seaquest-v5")), noop_max=0) for wrap in (Between, lambda env: env)]
    for env in (plain, *ours):
        env.reset(seed=1)
        for action in np.random.default_rng(0).integers(18, size=90):
            env.step(action)
    assert [env.console is None for env in ours] == [True, False]
    assert all(np.array_equal(env.unwrapped.ale.getRAM(), plain.unwrapped.ale.getRAM()) for env in ours)
    with pytest.raises(ValueError, match="sticky actions of its own"):
        NatureAtariWrapper(plain, action_repeat_probability=0.25)


def test_a_resume_with_another_buffer_size_is_refused(tmp_path):
    small_dqn(Counter()).learn(8, ResumeCallback(tmp_path))
    with pytest.raises(ValueError, match="buffer_size is 5000, and this run's is 100"):
        DQN.load(tmp_path / "resume" / "model.zip", Counter(), buffer_size=100).learn(12, ResumeCallback(tmp_path))


def test_a_call_with_nothing_to_train_restores_all_that_the_next_call_needs(tmp_path):
    small_dqn(Counter()).learn(60, ResumeCallback(tmp_path))
    model, sizes = (
        DQN.load(tmp_path / "resume" / "model.zip", Counter()),
        Watch(lambda watch: watch.model.replay_buffer.size()),
    )
    model.learn(60, ResumeCallback(tmp_path)).learn(4, [ResumeCallback(tmp_path), sizes], reset_num_timesteps=False)
    assert sizes.seen == [60, 61, 62, 63]


ELSEWHERE = """
import signal, sys
import numba.core.caching, rl_zoo3, torch._dynamo

# No folder can be written to, as in a read-only container without a home.
numba.core.caching._CacheLocator.ensure_cache_path = lambda self: open("/dev/null/none", "w")
# What Windows lacks.
sys.modules.update(fcntl=None, resource=None, submitit=None)
del signal.SIGHUP, signal.SIGUSR2
from sb3_novelty.study import cli, usage
from sb3_novelty.kernels.screens import look_up_pairs
import numpy as np
look_up_pairs(np.zeros((2, 1, 8), np.uint8), np.ones((1, 1), np.uint8), out := np.zeros((1, 8), np.uint8))
assert out.all() and look_up_pairs.stats.cache_path is None and usage.UsageCallback()
words = "--envs CartPole-v1 --algo a2c --methods none --steps 80 --eval-every 40 --eval-games 1 --out".split()
sys.exit(cli.main(["sweep", *words, sys.argv[1]]) or cli.main(["report", sys.argv[1]]))
"""


def test_the_commands_run_without_a_cache_folder_and_without_what_only_linux_has(tmp_path):
    subprocess.run([sys.executable, "-c", ELSEWHERE, tmp_path], check=True, cwd=ROOT)
    assert "CartPole-v1,a2c" in (tmp_path / "report" / "comparison.csv").read_text()


def test_a_cached_kernel_follows_an_upgrade_that_changes_only_a_subroutine_in_another_file(tmp_path):
    shutil.copy(ROOT / "sb3_novelty" / "kernels" / "compiling.py", tmp_path)
    outer = "from compiling import kernel\nfrom inner import inner\n@kernel()\ndef outer(): return inner()\n"
    (tmp_path / "outer.py").write_text(outer + "print(outer(), len(outer.stats.cache_hits))")

    def value_and_cache_hits(value):
        (tmp_path / "inner.py").write_text(f"from compiling import subroutine\n@subroutine\ndef inner(): return {value}")
        return subprocess.check_output([sys.executable, tmp_path / "outer.py"], text=True).strip()

    assert [*map(value_and_cache_hits, (1, 1, 22))] == ["1 0", "1 1", "22 0"]
