"""A run that is stopped and resumed against one that is not."""

import shutil
import signal

import numpy as np
import pytest
from stable_baselines3 import DQN
from support import SMALL, Watch, atari, nature_dqn, same_weights, zoo_train

from sb3_novelty import NatureScheduleCallback, NoveltyCallback, ResumeCallback

SETTINGS = {"train_freq": 1, "batch_size": 4, "buffer_size": 300, "target_update_interval": 50, "max_grad_norm": np.inf}


def assert_same_run(first, second):
    assert first.num_timesteps == second.num_timesteps and same_weights(first.policy, second.policy)
    assert [(game["r"], game["l"]) for game in first.ep_info_buffer] == [
        (game["r"], game["l"]) for game in second.ep_info_buffer
    ]


@pytest.mark.parametrize(
    "game, bonus",
    [("Breakout", {"shuffle": True}), ("Qbert", {**SMALL, "scale": "max"}), ("ALE/Seaquest-v5", {"method": "ngu"})],
)
def test_a_run_that_is_killed_or_stopped_anywhere_ends_with_the_unbroken_runs_weights(game, bonus, device, tmp_path):
    def env():
        sticky, short = {"action_repeat_probability": 0.25 * ("/" not in game)}, {"max_num_frames_per_episode": 500}
        return atari(game, 2, {**bonus, "settle_steps": 100}, wrapper_kwargs=sticky, env_kwargs=short)

    def learn(model, folder, *more, every_seconds=None):
        own = ResumeCallback(tmp_path / folder, every_seconds), NatureScheduleCallback(anneal_steps=200), NoveltyCallback()
        return model.learn(400, [*own, *more])

    def stop_at(step):
        return Watch(lambda watch: watch.num_timesteps == step and signal.raise_signal(signal.SIGTERM))

    whole = learn(nature_dqn(env(), device=device, **SETTINGS), "whole")
    assert whole.ep_info_buffer

    model = nature_dqn(env(), device=device, **SETTINGS)
    # In the warm-up, before the second fit, and after the buffer has wrapped.
    for step in (20, 130, 334):
        with pytest.raises(SystemExit):
            learn(model, "broken", stop_at(step))
        model = DQN.load(tmp_path / "broken" / "resume" / "model.zip", env(), device=device)
        assert model.num_timesteps == step
    assert_same_run(learn(model, "broken"), whole)


def test_in_the_zoo_evaluations_repeat_too(tmp_path):
    def train(steps, *more):
        options = "--eval-freq", 60, "--eval-episodes", 1, "--env-kwargs", "max_num_frames_per_episode:200"
        settings = ["learning_starts:80", "batch_size:4", "exploration_initial_eps:0.5"]
        return zoo_train(tmp_path, *options, *more, env="BreakoutNoFrameskip-v4", steps=steps, hyperparams=settings)

    kept = shutil.copytree(train(140) / "resume", tmp_path / "kept")
    resumed, whole = train(260, "-i", kept / "model.zip"), train(260)
    assert_same_run(*(DQN.load(run / "BreakoutNoFrameskip-v4.zip", buffer_size=1) for run in (resumed, whole)))
