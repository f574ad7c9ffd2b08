"""Ways in which an agent or a checkpoint could be lost."""

import errno
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from support import ROOT, Counter, Watch, small_dqn, zoo_train

from sb3_novelty import ResumeCallback
from sb3_novelty.common.whole_files import is_whole_agent
from sb3_novelty.study import cli
from sb3_novelty.study.sweep.plan import claim, plan


def evaluation(folder, length):
    """Its score is a third of the length."""
    env = make_vec_env(Counter, env_kwargs={"length": length})
    return EvalCallback(
        env, n_eval_episodes=1, eval_freq=20, best_model_save_path=str(folder), log_path=str(folder), verbose=0
    )


def test_a_save_that_is_cut_short_keeps_the_earlier_best_agent_and_its_score(tmp_path, monkeypatch):
    def improve_and_fail_in_mid_save(watch):
        if watch.n_calls == 39:
            improving.eval_env.envs[0].unwrapped.length = 90
            monkeypatch.setattr("torch.save", lambda *_: 1 / 0)

    improving = evaluation(tmp_path, 30)
    with pytest.raises(ZeroDivisionError):
        small_dqn(Counter()).learn(99, [ResumeCallback(tmp_path, 1e-9), improving, Watch(improve_and_fail_in_mid_save)])
    monkeypatch.undo()
    assert DQN.load(tmp_path / "best_model.zip").num_timesteps == 20 and not list(tmp_path.rglob("*.partial"))
    worse = evaluation(tmp_path, 3)
    DQN.load(tmp_path / "resume" / "model.zip", Counter()).learn(60, [ResumeCallback(tmp_path), worse])
    assert worse.best_mean_reward == 10 and DQN.load(tmp_path / "best_model.zip").num_timesteps == 20


def test_a_best_agent_from_after_the_checkpoint_keeps_its_evaluation_when_that_step_comes_again(tmp_path):
    small_dqn(Counter()).learn(32, [ResumeCallback(tmp_path), evaluation(tmp_path, 3)])
    with pytest.raises(ZeroDivisionError):
        crash = Watch(lambda watch: 1 / (watch.num_timesteps - 50))
        better = evaluation(tmp_path, 30)
        DQN.load(tmp_path / "resume" / "model.zip", Counter()).learn(99, [ResumeCallback(tmp_path), better, crash])
    model = DQN.load(tmp_path / "resume" / "model.zip", Counter())
    assert (model.num_timesteps, DQN.load(tmp_path / "best_model.zip").num_timesteps) == (32, 40)
    model.learn(60, [ResumeCallback(tmp_path), evaluation(tmp_path, 6)])
    assert np.load(tmp_path / "evaluations.npz")["results"].tolist() == [[1], [10], [2]]


def test_branches_from_a_copy_delete_nothing_and_each_get_the_replay_buffer(tmp_path):
    small_dqn(Counter()).learn(60, ResumeCallback(tmp_path / "first"))
    kept = shutil.copytree(tmp_path / "first" / "resume", tmp_path / "keep")
    for branch in "ab":
        model = DQN.load(kept / "model.zip", Counter()).learn(80, ResumeCallback(tmp_path / branch))
        assert model.replay_buffer.size() == 80
    assert len(list((tmp_path / "first" / "resume").iterdir())) == len(list(kept.iterdir())) == 2


def test_the_zoo_resumed_from_a_copy_keeps_the_best_agent_with_its_score(tmp_path):
    def train(steps, *more):
        settings = {
            "preset": ROOT / "tests" / "cartpole_dae.yml",
            "env": "CartPole-v1",
            "hyperparams": ["learning_starts:999"],
        }
        return zoo_train(tmp_path, "--eval-freq", 100, "--eval-episodes", 1, *more, steps=steps, **settings)

    first = train(120)
    second = train(140, "-i", shutil.copytree(first / "resume", tmp_path / "keep") / "model.zip")
    assert (second / "best_model.zip").read_bytes() == (first / "best_model.zip").read_bytes()


def test_a_second_run_in_the_same_folder_is_refused_while_the_first_trains(tmp_path):
    def start_another(_):
        with pytest.raises(ValueError, match="Another run is training"):
            small_dqn(Counter()).learn(4, ResumeCallback(tmp_path))

    model = small_dqn(Counter()).learn(4, [ResumeCallback(tmp_path), Watch(start_another)])
    assert model.learn(4, ResumeCallback(tmp_path), reset_num_timesteps=False).num_timesteps == 8


def test_a_sweep_on_a_full_disk_mends_a_cut_final_zip_before_it_drops_the_checkpoint(tmp_path, monkeypatch):
    claim(runs := plan(cli.parse(["sweep", "--out", str(tmp_path), "--games", "pong", "--agents", "nature", "--steps", "8"])))
    folder = runs[0].folder / "dqn" / "PongNoFrameskip-v4_1"
    small_dqn(Counter()).learn(8, ResumeCallback(folder))
    whole, final = folder / "resume" / "model.zip", folder / "PongNoFrameskip-v4.zip"
    with zipfile.ZipFile(whole) as archive:
        end = archive.getinfo("policy.optimizer.pth").header_offset
    final.write_bytes(whole.read_bytes()[:end])
    (folder / "usage.json").touch()
    assert zipfile.is_zipfile(final) and not is_whole_agent(final) and runs[0].live_steps() == 8
    runs[0].conclude()
    assert whole.exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8))
    runs[0].conclude()
    assert DQN.load(final).num_timesteps == 8 and not whole.exists()


@pytest.mark.parametrize("writer", ["torch.save", "numpy.savez"])
def test_a_full_disk_during_an_evaluation_keeps_its_files_whole_and_the_run_going(tmp_path, monkeypatch, capsys, writer):
    def cut_short(target, *_, **__):
        if writer == "numpy.savez":
            with open(f"{target}.npz", "wb") as file:
                file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk_for_one_evaluation(watch):
        if watch.n_calls == 39:
            improving.eval_env.envs[0].unwrapped.length = 90
            monkeypatch.setattr(writer, cut_short)
        elif watch.n_calls == 40:
            monkeypatch.undo()
            assert DQN.load(tmp_path / "best_model.zip").num_timesteps == np.load(tmp_path / "evaluations.npz")["timesteps"][0]

    improving = evaluation(tmp_path, 30)
    small_dqn(Counter()).learn(60, [ResumeCallback(tmp_path), improving, Watch(fill_the_disk_for_one_evaluation)])
    assert "No space left" in capsys.readouterr().err and not list(tmp_path.glob("*.partial*"))
    assert DQN.load(tmp_path / "best_model.zip").num_timesteps == 60 and "on_step" not in vars(improving)
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [20, 40, 60]


def test_a_checkpoint_that_was_moved_is_found(tmp_path):
    small_dqn(Counter()).learn(60, ResumeCallback(tmp_path / "first"))
    (tmp_path / "kept").mkdir()
    moved = (tmp_path / "first" / "resume").rename(tmp_path / "kept" / "at 60")
    assert DQN.load(moved / "model.zip", Counter()).learn(80, ResumeCallback(tmp_path / "a")).replay_buffer.size() == 80
    assert len(list(moved.iterdir())) == 2


def test_the_zoos_plots_find_one_set_of_evaluations_for_a_resumed_run(tmp_path):
    settings = {"preset": ROOT / "tests" / "cartpole_dae.yml", "env": "CartPole-v1", "hyperparams": ["learning_starts:999"]}
    options = tmp_path, "--eval-freq", 50, "--eval-episodes", 1
    first = zoo_train(*options, steps=100, **settings)
    zoo_train(*options, "-i", first / "resume" / "model.zip", steps=200, **settings)
    assert [np.load(path)["timesteps"].tolist() for path in tmp_path.glob("dqn/*/evaluations.npz")] == [[50, 100, 150, 200]]
