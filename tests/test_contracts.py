"""What the package assumes of the private names in private_api.py."""

from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize
from support import Counter, small_dqn

from sb3_novelty.common import private_api


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="reads Linux's list of CPU features")
def test_bfloat16_is_reported_as_the_cpu_has_it():
    assert private_api.cpu_has_bfloat16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())


def test_a_logger_that_the_user_set_is_told_apart(tmp_path):
    model = small_dqn(Counter()).learn(4)
    assert not private_api.has_own_logger(model)
    model.set_logger(configure(str(tmp_path), []))
    assert private_api.has_own_logger(model)


def test_set_progress_leaves_the_counters_as_a_run_does():
    played, restored = small_dqn(Counter()).learn(20), small_dqn(Counter()).learn(0)
    assert private_api.episode_count(played) == 4
    restored._total_timesteps = 20
    private_api.set_progress(restored, 20, 4)
    for name in ("num_timesteps", "_episode_num", "_current_progress_remaining"):
        assert getattr(restored, name) == getattr(played, name)
    assert "_num_timesteps_at_start" in vars(played) and restored._num_timesteps_at_start == 20


def test_after_restart_episodes_the_next_stored_step_is_an_episodes_first():
    model = small_dqn(VecNormalize(make_vec_env(Counter))).learn(8)
    private_api.restart_episodes(model)
    model.learn(4, reset_num_timesteps=False)
    assert np.array_equal(model.replay_buffer.observations[7:10, 0, 1], [2, 0, 1])
