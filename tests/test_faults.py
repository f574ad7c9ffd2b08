"""Signals, kills and a full disk, on real processes."""

import errno
import json
import os
import pickle
import resource
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from support import ROOT, Constant, Counter, Watch, small_dqn, zoo_arguments, zoo_train

from sb3_novelty import NatureScheduleCallback, NoveltyCallback, ResumeCallback, VecNoveltyBonus

CARTPOLE = {"preset": ROOT / "tests" / "cartpole_dae.yml", "env": "CartPole-v1", "hyperparams": ["learning_starts:100"]}


@contextmanager
def started(*words):
    """A process in a group of its own, as a terminal or a cluster starts one."""
    with subprocess.Popen(
        words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def zoo(folder, *more, **kwargs):
    return started(sys.executable, "-m", "rl_zoo3.train", *zoo_arguments(folder, *more, **kwargs))


def wait_for(process, folder, pattern):
    deadline = time.monotonic() + 300
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def checkpoint_steps(zip_path):
    """The step of a checkpoint, once its zip and its replay file are seen to agree."""
    model = DQN.load(zip_path, buffer_size=1)
    buffer = pickle.loads((zip_path.parent / model.sb3_novelty_resume["replay"]["name"]).read_bytes())
    assert buffer.pos == model.num_timesteps // model.n_envs % buffer.buffer_size
    return model.num_timesteps


@pytest.mark.parametrize("number, vec_env", [(signal.SIGINT, "dummy"), (signal.SIGTERM, "subproc")])
def test_a_signal_to_the_group_leaves_a_checkpoint_and_the_command_to_go_on(tmp_path, number, vec_env):
    run = tmp_path / "a b" / "dqn" / "CartPole-v1_1"
    settings = {**CARTPOLE, "hyperparams": ["learning_starts:100", "train_freq:50"]}
    with zoo(tmp_path / "a b", "--vec-env", vec_env, steps=10**7, **settings) as process:
        wait_for(process, run, "novelty.csv")
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + number, errors
    assert checkpoint_steps(run / "resume" / "model.zip") >= 200
    assert not (run / "CartPole-v1.zip").exists()
    assert not json.loads((run / "sb3_novelty.json").read_text())["progress"]["finished"]
    assert shlex.split(errors.split("To resume:\n")[1].splitlines()[0]) == [
        *process.args,
        "-i",
        str(run / "resume/model.zip"),
    ]


OWN_CODE = """
import os, signal, sys
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from sb3_novelty import ResumeCallback

env = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})

def stop_in_mid_rollout(local_names, _):
    if local_names["self"].num_timesteps == 30:
        os.killpg(0, signal.SIGTERM)
        [process.join() for process in env.processes]
    return True

model = DQN("MlpPolicy", env, train_freq=50, buffer_size=999)
model.learn(500, [ResumeCallback(sys.argv[1]), ConvertCallback(stop_in_mid_rollout)])
"""


def test_own_code_saves_when_the_signal_kills_its_subprocess_envs(tmp_path):
    with started(sys.executable, "-c", OWN_CODE, str(tmp_path)) as process:
        errors = process.communicate(timeout=120)[1]
    assert process.returncode != 0 and "DQN.load(" in errors
    assert checkpoint_steps(tmp_path / "resume" / "model.zip") == 30


class InterruptedEnv(Counter):
    def step(self, action):
        signal.raise_signal(signal.SIGTERM)
        raise AssertionError("the evaluation went on")


class InterruptedFit(Constant):
    def fit(self, experience):
        signal.raise_signal(signal.SIGTERM)
        raise AssertionError("the fit went on")


def test_a_signal_cuts_an_evaluation_or_a_fit_short(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        evaluation = EvalCallback(make_vec_env(InterruptedEnv), eval_freq=20)
        small_dqn(Counter()).learn(99, [ResumeCallback(tmp_path / "a"), evaluation])
    assert checkpoint_steps(tmp_path / "a" / "resume" / "model.zip") == 19
    with pytest.raises(SystemExit, match="143"):
        small_dqn(VecNoveltyBonus(Counter(), InterruptedFit)).learn(99, [ResumeCallback(tmp_path / "b"), NoveltyCallback()])
    assert checkpoint_steps(tmp_path / "b" / "resume" / "model.zip") == 44
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_signal_stops_a_users_own_evaluation_and_undoes_a_second_fit(tmp_path):
    def evaluate(watch):
        if watch.n_calls == 20:
            signal.raise_signal(signal.SIGHUP)
            evaluate_policy(watch.model, make_vec_env(Counter, env_kwargs={"length": 10**6}))

    with pytest.raises(SystemExit, match="129"):
        small_dqn(Counter()).learn(99, [ResumeCallback(tmp_path / "a"), Watch(evaluate)])
    assert checkpoint_steps(tmp_path / "a" / "resume" / "model.zip") == 19

    class SecondFitInterrupted(Constant):
        def __init__(self, task):
            super().__init__(task)
            self.register_buffer("fits", th.zeros(()))

        def fit(self, experience):
            if self.fits.add_(1) == 2:
                signal.raise_signal(signal.SIGTERM)
            return {}

    env = VecNoveltyBonus(Counter(), SecondFitInterrupted, retrain_every=20)
    with pytest.raises(SystemExit, match="143"):
        small_dqn(env).learn(99, [ResumeCallback(tmp_path / "b"), NoveltyCallback()])
    saved = DQN.load(tmp_path / "b" / "resume" / "model.zip").sb3_novelty_bonus
    assert (saved["clock"]["steps"], saved["clock"]["fits"], saved["method"]["networks"]["fits"]) == (64, 1, 1)


def test_a_model_is_left_with_its_own_methods_however_learn_ends(tmp_path):
    model = small_dqn(Counter())
    before = set(vars(model))
    model.learn(48, [ResumeCallback(tmp_path), NatureScheduleCallback()])
    with pytest.raises(ValueError, match="no bonus wrapper"):
        model.learn(8, [ResumeCallback(tmp_path), NoveltyCallback()], reset_num_timesteps=False)
    model.learn(8, reset_num_timesteps=False)
    assert set(vars(model)) - before <= {"sb3_novelty_resume", "_logger"}


def test_ctrl_c_works_as_usual_after_learn_has_raised(tmp_path):
    with pytest.raises(ZeroDivisionError):
        small_dqn(Counter()).learn(9, [ResumeCallback(tmp_path), Watch(lambda _: 1 / 0)])
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("buffer_size", [100, 50_000], ids=["in the zip", "in the replay file"])
def test_a_write_that_fails_keeps_the_old_checkpoint_and_the_run_goes_on(tmp_path, capsys, buffer_size):
    model = small_dqn(Counter(), buffer_size=buffer_size).learn(60, ResumeCallback(tmp_path))
    files = {path: path.read_bytes() for path in (tmp_path / "resume").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        model.learn(12, ResumeCallback(tmp_path, every_seconds=1e-9), reset_num_timesteps=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert model.num_timesteps == 72 and os.strerror(errno.EFBIG) in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "resume").iterdir()} == files


def test_a_resumed_run_that_is_killed_before_its_first_save_leaves_the_earlier_checkpoint(tmp_path):
    checkpoint = zoo_train(tmp_path, steps=200, **CARTPOLE) / "resume" / "model.zip"
    with zoo(tmp_path, "-i", checkpoint, steps=10**7, **CARTPOLE) as process:
        wait_for(process, tmp_path, "dqn/CartPole-v1_2/novelty.csv")
    assert checkpoint_steps(checkpoint) == 200
