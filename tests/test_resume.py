"""Saving and resuming, through the zoo's entry point and in users' own code."""

import json
import pickle
import shutil
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecCheckNan, VecNormalize
from support import ROOT, SMALL, Counter, Watch, atari, nature_dqn, read_csv, same_weights, small_dqn, zoo_train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_novelty import NoveltyCallback, ResumeCallback, VecNoveltyBonus

CONFIG = ROOT / "tests" / "cartpole_dae.yml"
NO_BONUS = "vec_env_wrapper:None", "callback:['sb3_novelty.ResumeCallback']"


def train(folder, steps, *more, env="CartPole-v1", hyperparams=()):
    return zoo_train(folder, *more, preset=CONFIG, env=env, steps=steps, hyperparams=("learning_starts:100", *hyperparams))


def final(run):
    return DQN.load(run / "CartPole-v1.zip")


def replay_file(run):
    (path,) = (run / "resume").glob("replay-*.pkl")
    return path


def record(run):
    return json.loads((run / "sb3_novelty.json").read_text())


def flat(state):
    """A nested state as a list that compares by value."""
    if isinstance(state, dict):
        return [(key, flat(value)) for key, value in state.items()]
    if isinstance(state, tuple):
        return [flat(part) for part in state]
    return state.tolist() if isinstance(state, np.ndarray) else state


def test_500_steps_then_up_to_1000(tmp_path):
    first = train(tmp_path, 500)
    before, old_rows = final(first), pickle.loads(replay_file(first).read_bytes())
    second = train(tmp_path, 1000, "-i", first / "resume" / "model.zip")
    after, whole = final(second), final(train(tmp_path, 1000))

    for name in ("num_timesteps", "_n_calls", "_n_updates"):
        assert getattr(after, name) == getattr(whole, name)
    assert after.policy.optimizer.state_dict()["state"][0]["step"] == 450
    assert after.sb3_novelty_bonus["clock"] == whole.sb3_novelty_bonus["clock"]
    assert after.sb3_novelty_bonus["formula"]["steps"] == 898
    assert after.sb3_novelty_bonus["formula"]["normaliser"] >= before.sb3_novelty_bonus["formula"]["normaliser"] > 0
    encoders = [model.sb3_novelty_bonus["method"]["networks"]["encoder.network.weights.0"] for model in (before, after)]
    assert np.array_equal(*encoders)
    rows = pickle.loads(replay_file(second).read_bytes())
    assert rows.pos == 500 and np.array_equal(rows.rewards[:250], old_rows.rewards[:250]) and (rows.rewards[250:500] > 1).all()
    assert 500 < read_csv(second / "novelty.csv")[0]["step"] <= 1000
    assert record(second)["parent"] == str(first) and record(second)["progress"]["finished"]
    assert not (first / "resume").exists()


def scalars(folder, tag):
    return {event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def test_evaluations_the_best_model_and_tensorboard_continue(tmp_path):
    options = "--eval-freq", 200, "--eval-episodes", 2, "-tb", tmp_path / "tb", "--log-interval", 1, "--save-freq", 400
    first = train(tmp_path, 530, *options)
    # A score that the resumed run cannot beat, as if it had been reached just after the checkpoint.
    best = DQN.load(first / "best_model.zip")
    best.sb3_novelty_resume["history"]["evaluations"][0]["best"] = 1000
    best.save(first / "best_model.zip")
    second = train(tmp_path, 900, *options, "-i", first / "resume" / "model.zip")
    assert np.load(second / "evaluations.npz")["timesteps"].tolist() == [200, 400, 600, 800]
    assert (second / "best_model.zip").read_bytes() == (first / "best_model.zip").read_bytes()
    assert [path.name for path in second.glob("rl_model*")] == ["rl_model_800_steps.zip"]
    (curve,) = (tmp_path / "tb" / "CartPole-v1").iterdir()
    assert list(scalars(curve, "eval/mean_reward")) == [200, 400, 600, 800]
    epsilon = scalars(curve, "rollout/exploration_rate")
    assert min(epsilon) < 530 < max(epsilon)
    assert list(epsilon.values()) == pytest.approx([1 - max(step - 100, 0) / 2000 for step in epsilon], abs=0.002)


def test_a_zip_without_its_replay_file_refills_the_buffer_before_it_learns(tmp_path, capsys):
    first = train(tmp_path, 300)
    (tmp_path / "copy").mkdir()
    alone = shutil.copy(first / "resume" / "model.zip", tmp_path / "copy")
    refilling = final(train(tmp_path, 400, "-i", alone))
    assert "No replay file" in capsys.readouterr().err
    assert same_weights(refilling.q_net, final(first).q_net) and refilling.gradient_steps == 1
    learning = train(tmp_path, 500, "-i", alone, "-tb", tmp_path / "tb", "--log-interval", 1)
    assert final(learning)._n_updates == final(first)._n_updates + 50
    epsilon = scalars(tmp_path / "tb" / "CartPole-v1" / "DQN_1", "rollout/exploration_rate")
    assert list(epsilon.values()) == pytest.approx([1 - (step - 100) / 2000 for step in epsilon], abs=0.002)
    assert (tmp_path / "copy" / "model.zip").exists() and replay_file(first).exists()


def test_a_moved_run_resumes_and_a_total_that_is_reached_is_reported(tmp_path, capsys):
    moved = train(tmp_path / "old", 200).rename(tmp_path / "moved")
    again = train(tmp_path, 200, "-i", moved / "resume" / "model.zip")
    assert "Nothing is left to train" in capsys.readouterr().err
    assert same_weights(final(again).policy, final(moved).policy) and replay_file(moved).exists()
    onward = train(tmp_path, 220, "-i", moved / "resume" / "model.zip")
    assert pickle.loads(replay_file(onward).read_bytes()).pos == 110


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), 200, "--eval-freq", 100, "--eval-episodes", 1)


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"env": "CartPole-v0"}, "env is CartPole-v1, and this run's is CartPole-v0"),
        ({"hyperparams": ["n_envs:4"]}, "number of envs is 2, and this run's is 4"),
        ({"hyperparams": ["vec_env_wrapper:{'sb3_novelty.VecNoveltyBonus':dict(method='rnd')}"]}, "method 'dae'.*'rnd'"),
        (
            {"hyperparams": ["vec_env_wrapper:{'sb3_novelty.VecNoveltyBonus':dict(scale='max',hidden_sizes=[4,2])}"]},
            "other sizes",
        ),
        ({"hyperparams": NO_BONUS}, "trained with a bonus, and this run has none"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, run, changes, message):
    with pytest.raises(ValueError, match=message):
        train(tmp_path, 400, "-i", run / "resume" / "model.zip", **changes)
    assert replay_file(run).exists() and not list(tmp_path.glob("dqn/**/*.zip"))


def test_another_number_of_evaluation_games_is_refused(tmp_path, run):
    with pytest.raises(ValueError, match="--eval-episodes 1"):
        train(tmp_path, 400, "-i", run / "resume" / "model.zip", "--eval-freq", 100)


@pytest.mark.parametrize(
    "damage, message", [(lambda data: data[:-100], "truncated"), (lambda data: data[:999] + b"?" + data[1000:], "altered")]
)
def test_a_damaged_replay_file_is_named(tmp_path, run, damage, message):
    replay_file(run).write_bytes(damage(replay_file(run).read_bytes()))
    with pytest.raises(ValueError, match=f"{replay_file(run).name} has been {message}"):
        train(tmp_path, 400, "-i", run / "resume" / "model.zip")


@pytest.mark.parametrize("module", ["resume.progress", "bonus.engine"])
def test_a_format_from_the_future_is_refused(tmp_path, monkeypatch, module):
    with monkeypatch.context() as patch:
        patch.setattr(f"sb3_novelty.{module}.FORMAT_VERSION", 99)
        first = train(tmp_path, 20)
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        train(tmp_path, 40, "-i", first / "resume" / "model.zip")


def test_resume_works_without_the_bonus(tmp_path):
    first = train(tmp_path, 200, hyperparams=NO_BONUS)
    with pytest.raises(ValueError, match="trained without a bonus, and this run has one"):
        train(tmp_path, 300, "-i", first / "resume" / "model.zip")
    assert final(train(tmp_path, 300, "-i", first / "resume" / "model.zip", hyperparams=NO_BONUS))._n_updates == 100


@pytest.mark.parametrize("method", ["dae", "rnd", "icm"])
def test_every_zip_restores_the_bonus_that_it_had(tmp_path, method):
    def env():
        return VecNoveltyBonus(gym.make("CartPole-v1"), method, shuffle=True, extrinsic_weight=0, scale="quantile")

    callback = NoveltyCallback()
    watch = Watch(lambda _: flat(callback.bonus.get_state()) if callback.num_timesteps % 30 == 0 else None)
    best = EvalCallback(env(), n_eval_episodes=1, eval_freq=90, best_model_save_path=str(tmp_path), verbose=0)
    model = small_dqn(env()).learn(128, [callback, best, CheckpointCallback(30, str(tmp_path)), watch])
    model.save(tmp_path / "final")
    had = {"rl_model_30_steps": watch.seen[29], "rl_model_60_steps": watch.seen[59], "best_model": watch.seen[89]}
    for name, state in {**had, "final": flat(callback.bonus.get_state())}.items():
        restored = NoveltyCallback()
        loaded = DQN.load(tmp_path / name, env()).learn(0, restored, reset_num_timesteps=False)
        assert flat(restored.bonus.get_state()) == state
    loaded.learn(40, restored, reset_num_timesteps=False)
    assert (
        restored.bonus.clock.steps == 168 and restored.bonus.clock.fits == 1 and (loaded.replay_buffer.rewards[:40] > 0).any()
    )


def test_the_saved_state_is_plain_arrays_without_the_frozen_encoders_optimiser(tmp_path):
    small_dqn(VecNoveltyBonus(Counter())).learn(60, [ResumeCallback(tmp_path), NoveltyCallback()])
    data, *_ = load_from_zip_file(tmp_path / "resume" / "model.zip")
    for part in ("sb3_novelty_bonus", "sb3_novelty_resume"):
        assert b"torch" not in pickle.dumps(data[part]) and b"sb3_novelty" not in pickle.dumps(data[part])
    (optimiser,) = data["sb3_novelty_bonus"]["method"]["optimisers"].values()
    assert len(optimiser["state"]) == 4  # the forward model's two layers


def test_where_games_cannot_be_saved_no_frame_stack_or_return_spans_the_restart(tmp_path):
    def env():
        return VecCheckNan(atari(n_envs=2, bonus={"method": "ae", **SMALL}))

    settings = {"replay_buffer_kwargs": {"n_steps": 3}, "policy_kwargs": {"precision": "auto"}, "batch_size": 2}
    first = nature_dqn(env(), **settings).learn(64, [ResumeCallback(tmp_path), NoveltyCallback()])
    second = DQN.load(tmp_path / "resume" / "model.zip", env())
    assert same_weights(first.policy, second.policy) and second.policy.precision == "auto"
    for saved, loaded in zip(first.policy.optimizer.state.values(), second.policy.optimizer.state.values(), strict=True):
        assert th.equal(saved["square_avg"], loaded["square_avg"].cpu()) and saved["square_avg"].any()
    second.learn(16, [ResumeCallback(tmp_path), NoveltyCallback()], reset_num_timesteps=False)
    assert second.num_timesteps == 80 and len(list((tmp_path / "resume").iterdir())) == 2
    last_old, first_new = (second.replay_buffer._get_samples(np.array([row])) for row in (31, 32))
    assert (last_old.dones.item(), last_old.discounts.item()) == (0, pytest.approx(0.99))
    assert not first_new.observations[0, :3].any() and first_new.observations[0, 3].any()


def test_on_policy_runs_resume_with_their_normalisation(tmp_path):
    def env():
        return VecNormalize(VecNoveltyBonus(make_vec_env("CartPole-v1"), "rnd"))

    PPO("MlpPolicy", env(), n_steps=64, n_epochs=1).learn(128, [ResumeCallback(tmp_path), NoveltyCallback()])
    callback = NoveltyCallback()
    model = PPO.load(tmp_path / "resume" / "model.zip", env()).learn(192, [ResumeCallback(tmp_path), callback])
    assert model.num_timesteps == callback.bonus.clock.steps == 192
    assert model.get_vec_normalize_env().obs_rms.count == pytest.approx(194, abs=0.1)


def test_a_run_does_not_overwrite_a_checkpoint_that_is_not_its_own_past(tmp_path):
    small_dqn(Counter()).learn(60, [ResumeCallback(tmp_path), CheckpointCallback(20, str(tmp_path))])
    other = small_dqn(Counter()).learn(80, ResumeCallback(tmp_path / "other"))
    loaded = [DQN.load(tmp_path / name, Counter()) for name in ("rl_model_20_steps", "other/resume/model.zip")]
    for model in (small_dqn(Counter()), other, *loaded):
        with pytest.raises(ValueError, match="would overwrite"):
            model.learn(30, ResumeCallback(tmp_path))
    assert DQN.load(tmp_path / "resume" / "model.zip").num_timesteps == 60


def test_nan_in_the_agent_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    model = small_dqn(Counter())
    poison = Watch(lambda _: model.num_timesteps == 50 and next(model.q_net.parameters()).data.fill_(np.nan))
    with pytest.raises(FloatingPointError, match="not finite at step 52"):
        model.learn(100, [ResumeCallback(tmp_path, every_seconds=1e-9), poison])
    kept = DQN.load(tmp_path / "resume" / "model.zip")
    assert kept.num_timesteps == 48 and all(weight.isfinite().all() for weight in kept.policy.parameters())


def test_a_crash_in_the_zoo_writes_no_checkpoint(tmp_path, run):
    failing = "vec_env_wrapper:{'sb3_novelty.VecNoveltyBonus':dict(scale='max',learning_rate=1e30)}"
    with pytest.raises(FloatingPointError):
        train(tmp_path, 400, "-i", run / "resume" / "model.zip", hyperparams=[failing])
    assert zipfile.is_zipfile(run / "resume" / "model.zip") and not list(tmp_path.glob("dqn/**/*.zip"))


def test_the_callback_must_come_first_and_needs_a_folder(tmp_path):
    with pytest.raises(ValueError, match="List ResumeCallback first"):
        small_dqn(Counter()).learn(1, [Watch(id), ResumeCallback(tmp_path)])
    with pytest.raises(ValueError, match="name a folder"):
        small_dqn(Counter()).learn(1, ResumeCallback())
