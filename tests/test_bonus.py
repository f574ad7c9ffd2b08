"""The bonus, followed from the wrapper to where it matters."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)
from support import SMALL, Constant, Counter, Noise, Watch, atari, nature_dqn, read_csv, same_weights, small_dqn

from sb3_novelty import FrameReplayBuffer, NoveltyCallback, VecNoveltyBonus


class Recording(Constant):
    def errors(self, batch):
        if len(batch.actions) < 32:  # not the calibration
            self.scored.append(batch)
        return super().errors(batch)


def counters(names=(0,)):
    return DummyVecEnv([lambda name=name: Monitor(Counter(name, 5 + name)) for name in names])


def constant(env, beta=0.25, **settings):
    return VecNoveltyBonus(env, Recording, beta, scale="max", **settings)


def stored_rewards(model):
    return model.replay_buffer.rewards[: model.replay_buffer.pos]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("beta", [0.25, 1e-5])
def test_an_exact_bonus_reaches_the_td_target(monkeypatch, precision, beta):
    env = atari("Pong", bonus={"method": Constant, "beta": beta, "scale": "max"})
    model = nature_dqn(env, gradient_steps=0, policy_kwargs={"precision": precision}).learn(52, NoveltyCallback())
    assert stored_rewards(model).ravel().tolist() == [0] * 44 + [np.float32(beta)] * 8

    batch, targets = model.replay_buffer._get_samples(np.array([0, 50])), []
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: batch)
    monkeypatch.setattr(th.nn.functional, "smooth_l1_loss", lambda values, target: targets.append(target) or values.sum())
    model.train(1, 2)
    without_bonus = 0.99 * model.q_net_target(batch.next_observations).max(1).values
    assert (targets[0].ravel() - without_bonus).tolist() == pytest.approx([0, beta], abs=3e-7)


@pytest.mark.parametrize("native, expected", [(True, "bfloat16"), (False, "float32")])
def test_auto_precision_follows_the_hardware(monkeypatch, native, expected):
    monkeypatch.setattr("sb3_novelty.common.precision.cpu_has_bfloat16", lambda: native)
    env = constant(counters(), precision="auto")
    assert env.task(small_dqn(env)).precision == expected


def test_the_bonus_is_in_the_returns_before_advantages_are_computed():
    model = PPO("MlpPolicy", constant(counters()), n_steps=40, batch_size=40, n_epochs=1, gamma=1, gae_lambda=1, seed=0)
    model.learn(80, NoveltyCallback())
    assert model.rollout_buffer.returns.ravel()[:5] == pytest.approx([2.25, 2, 1.75, 0.5, 0.25])


def test_a_20_point_hit_is_20_in_the_log_and_1_plus_the_bonus_in_the_buffer():
    env = atari(bonus={"method": Constant, "beta": 0.25, "scale": "max"})
    watch = Watch(lambda callback: callback.locals["infos"][0].get("episode"))
    model = nature_dqn(env, gradient_steps=0).learn(1200, [NoveltyCallback(), watch])
    end, game = next((step, episode) for step, episode in enumerate(watch.seen) if episode)
    rewards = stored_rewards(model)[44 : end + 1]
    assert set(rewards.ravel()) == {0.25, 1.25}
    assert game["r"] == 20 * np.count_nonzero(rewards == 1.25)


@pytest.mark.parametrize("extrinsic_weight", [1, 0])
def test_logs_keep_the_game_score_beside_a_huge_bonus(tmp_path, extrinsic_weight):
    env = constant(make_vec_env(Counter, monitor_dir=str(tmp_path)), 1000, extrinsic_weight=extrinsic_weight)
    evaluation = EvalCallback(constant(counters(), 1000), eval_freq=60, log_path=str(tmp_path), verbose=0)
    model = small_dqn(env).learn(100, [NoveltyCallback(), evaluation])
    assert set(stored_rewards(model)[44:].ravel()) == {1000, 1000 + extrinsic_weight}
    assert set(np.loadtxt(tmp_path / "0.monitor.csv", delimiter=",", skiprows=2)[:, 0]) == {1}
    assert {episode["r"] for episode in model.ep_info_buffer} == {1}
    assert np.load(tmp_path / "evaluations.npz")["results"].tolist() == [[1] * 5]


@pytest.mark.parametrize("algorithm", [small_dqn, partial(PPO, "MlpPolicy", n_steps=32, n_epochs=1)])
def test_no_pair_spans_a_reset(algorithm):
    callback = NoveltyCallback()
    algorithm(constant(counters([0, 1]))).learn(200, callback).learn(100, callback)
    for batches in (callback.bonus.method.scored, callback.bonus.method.trained):
        before, _, after = map(np.concatenate, zip(*batches, strict=True))
        assert np.array_equal(after, before + np.array([0, 1]))
        assert {(0, 5), (1, 6)} <= set(map(tuple, after))


GREY, COLOUR = (gym.spaces.Box(0, 255, (36, 36, channels), np.uint8) for channels in (1, 3))
ARRANGEMENTS = {
    "stack outside": (GREY, lambda env: VecFrameStack(constant(env), 4), {}),
    "stack inside": (GREY, lambda env: constant(VecFrameStack(env, 4)), {}),
    "transposed inside": (COLOUR, lambda env: constant(VecFrameStack(VecTransposeImage(env), 2)), {}),
    "colour, stack outside": (COLOUR, lambda env: VecFrameStack(constant(env), 2), {}),
    "frame buffer": (GREY, lambda env: VecFrameStack(constant(env), 4), {"replay_buffer_class": FrameReplayBuffer}),
    "n-step": (GREY, lambda env: VecFrameStack(constant(env), 4), {"n_steps": 3}),
    "n-step frame buffer": (
        GREY,
        lambda env: VecFrameStack(constant(env), 4),
        {"replay_buffer_class": FrameReplayBuffer, "replay_buffer_kwargs": {"n_steps": 3}},
    ),
    "shared observations": (
        GREY,
        constant,
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
    ),
    "normalised": (gym.spaces.Box(-5, 5, (3,)), lambda env: VecNormalize(VecFrameStack(constant(env), 2)), {}),
    "dict": (gym.spaces.Dict(image=GREY, speed=gym.spaces.Box(0, 1, (2,))), lambda env: VecFrameStack(constant(env), 2), {}),
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_the_model_trains_on_the_triples_that_the_wrapper_scores(name, monkeypatch):
    space, wrap, settings = ARRANGEMENTS[name]
    env, callback, seen = wrap(make_vec_env(lambda: Noise(space, gym.spaces.Discrete(3)), 2, seed=0)), NoveltyCallback(), []
    score = callback._intrinsic_rewards
    monkeypatch.setattr(callback, "_intrinsic_rewards", lambda step: seen.append(step.transitions) or score(step))
    policy = "MultiInputPolicy" if name == "dict" else "MlpPolicy"
    DQN(policy, env, buffer_size=500, learning_starts=40, gradient_steps=0, **settings).learn(300, callback)

    def triples(batches):
        return {b"".join(part.tobytes() for part in row) for batch in batches for row in zip(*batch, strict=True)}

    trained = triples(callback.bonus.method.trained)
    assert len(trained) > 60 and trained <= triples(seen)
    if space in (GREY, COLOUR):
        assert callback.bonus.task.observation_shape == (space.shape[2], 36, 36)


@pytest.mark.parametrize("method", ["dae", "rnd", "icm"])
def test_beta_0_leaves_the_agent_exactly_as_it_is_without_a_bonus(method):
    plain = small_dqn(make_vec_env("CartPole-v1", 2)).learn(300)
    env = VecNoveltyBonus(make_vec_env("CartPole-v1", 2), method, beta=0, shuffle=True)
    assert same_weights(small_dqn(env).learn(300, NoveltyCallback()).policy, plain.policy)


@pytest.mark.parametrize("settings", [SMALL, {}], ids=["dense", "patches"])
def test_the_same_seed_gives_the_same_run(threads, settings):
    def run(seed):
        env = atari(n_envs=4, bonus={"method": "dae", **settings}, seed=seed)
        return nature_dqn(env, seed=seed, train_freq=1, learning_starts=100).learn(140, NoveltyCallback())

    first, second, other = run(1), run(1), run(2)
    assert same_weights(first.policy, second.policy) and np.array_equal(stored_rewards(first), stored_rewards(second))
    assert stored_rewards(first).any() and not np.array_equal(stored_rewards(first), stored_rewards(other))


def test_evaluation_leaves_the_bonus_untouched_and_stays_silent(capsys):
    def run(*callbacks):
        callback = NoveltyCallback()
        small_dqn(VecNoveltyBonus(counters(), "ae", scale="max")).learn(100, [callback, *callbacks])
        return pickle.dumps(callback.bonus.get_state())

    assert run(EvalCallback(VecNoveltyBonus(counters(), "ae"), eval_freq=30, verbose=0)) == run()
    assert "no bonus" not in capsys.readouterr().err


def test_1_env_and_8_have_the_same_decay_and_updates_per_step():
    def run(n_envs):
        callback, env = (
            NoveltyCallback(),
            constant(counters([0] * n_envs), decay_period=64, extrinsic_weight=0, settle_steps=0),
        )
        model = small_dqn(env, train_freq=8 // n_envs).learn(400, callback)
        return stored_rewards(model).ravel().tolist(), len(callback.bonus.method.trained)

    rewards, updates = run(1)
    assert (rewards, updates) == run(8)
    assert updates == 400 / 4 and rewards[-1] == pytest.approx(0.25 / (6 * 0.9))


class Faulty(Constant):
    def __init__(self, task, fault=None):
        super().__init__(task)
        self.fault = fault

    def errors(self, batch):
        return super().errors(batch) * (np.nan if self.fault == "error" and len(self.trained) > 20 else 1)

    def update(self, batch):
        if self.fault == "raise" and len(self.trained) > 20:
            raise FloatingPointError("the update failed")
        return {"loss": super().update(batch)["loss"] + (np.inf if self.fault == "loss" and len(self.trained) > 20 else 0)}


@pytest.mark.parametrize("fault, message", [("raise", "update failed"), ("loss", "loss is inf"), ("error", "not all finite")])
def test_a_failing_model_stops_the_run_before_nan_is_stored(fault, message):
    model = small_dqn(VecNoveltyBonus(counters(), Faulty, fault=fault))
    with pytest.raises(FloatingPointError, match=message):
        model.learn(200, NoveltyCallback())
    assert 44 < model.num_timesteps < 200 and np.isfinite(model.replay_buffer.rewards).all()


@pytest.mark.parametrize(
    "wrap, message",
    [
        (lambda env: env, r"env = VecNoveltyBonus\(env"),
        (lambda env: constant(VecNormalize(env)), r"VecNormalize\(VecNoveltyBonus"),
        (lambda env: VecMonitor(constant(env)), r"VecNoveltyBonus\(VecMonitor"),
        (lambda env: constant(constant(env)), "one VecNoveltyBonus"),
    ],
)
def test_set_ups_that_cannot_work_are_refused_before_the_first_step(wrap, message):
    model = small_dqn(wrap(DummyVecEnv([Counter])))
    with pytest.raises(ValueError, match=message):
        model.learn(100, NoveltyCallback())
    assert model.num_timesteps == 0


def test_evaluating_on_the_training_env_is_refused():
    env = constant(counters())
    with pytest.raises(ValueError, match="env of its own"):
        small_dqn(env).learn(100, [NoveltyCallback(), EvalCallback(env)])


def test_without_the_callback_one_line_says_that_there_is_no_bonus(capsys):
    with pytest.raises(FloatingPointError):
        small_dqn(VecNoveltyBonus(counters(), Faulty, fault="raise")).learn(200, NoveltyCallback())
    model = small_dqn(constant(counters())).learn(100)
    (line,) = capsys.readouterr().err.splitlines()
    assert "adds no bonus" in line and "callback=NoveltyCallback()" in line
    assert set(stored_rewards(model).ravel()) == {0, 1}


@pytest.mark.parametrize(
    "settings, fits_after",
    [({"settle_steps": 0}, [44]), ({"settle_steps": 0, "retrain_every": 100}, [44, 144, 244]), ({}, [44, 176])],
)
def test_the_encoder_changes_only_at_fits_and_the_maximum_restarts_then(settings, fits_after):
    callback = NoveltyCallback()
    watch = Watch(lambda _: (callback.bonus.method.encoder.network.weights[0].sum().item(), callback.bonus.formula.normaliser))
    small_dqn(VecNoveltyBonus(gym.make("CartPole-v1"), "ae", scale="max", **settings)).learn(250, [callback, watch])
    encoders, maxima = np.transpose(watch.seen)
    assert (np.flatnonzero(np.diff(encoders)) + 1).tolist() == fits_after
    assert (np.flatnonzero(np.diff(maxima) < 0) + 1).tolist() == fits_after[1:]


def test_the_figures_go_to_the_logger_and_the_run_folder(tmp_path):
    env = VecNoveltyBonus(make_vec_env("CartPole-v1", monitor_dir=str(tmp_path)), beta="5e-2", scale="quantile")
    watch = Watch(lambda callback: dict(callback.logger.name_to_value))
    model = small_dqn(env).learn(200, [NoveltyCallback(), watch], log_interval=None)
    first, last = read_csv(tmp_path / "novelty.csv")
    bonuses = stored_rewards(model)[44:144] - 1
    assert (first["step"], last["step"]) == (144, 200)
    assert first["bonus_mean"] == pytest.approx(bonuses.mean(), rel=1e-3)
    assert first["bonus_median"] == pytest.approx(np.median(bonuses), rel=1e-3)
    assert first["bonus_share"] == pytest.approx(bonuses.sum() / (bonuses + 1).sum(), rel=1e-3)
    for name in ("bonus_mean", "normaliser", "autoencoder_loss", "forward_loss", "forward_vs_copy", "variance_explained"):
        assert watch.seen[143][f"novelty/{name}"] == pytest.approx(first[name], rel=1e-4)
    record = json.loads((tmp_path / "sb3_novelty.json").read_text())
    assert (record["bonus"]["beta"], record["bonus"]["dropout"], record["precision"]) == (0.05, 0.5, "float32")
    assert record["versions"]["torch"].split("+")[0] == th.__version__.split("+")[0]


def test_only_the_algorithms_own_steps_get_a_bonus_on_whatever_thread():
    class InThread(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self.venv.step_wait).result()

    callback = NoveltyCallback()
    evaluate = Watch(lambda watch: watch.n_calls == 50 and evaluate_policy(watch.model, watch.training_env, 3))
    model = small_dqn(InThread(constant(counters()))).learn(60, [evaluate, callback])
    assert callback.bonus.clock.steps == 60 and (stored_rewards(model)[44:] % 1 == 0.25).all()


def test_a_later_learn_without_the_callback_gets_no_bonus_even_after_an_exception():
    model = small_dqn(constant(counters()))
    with pytest.raises(ZeroDivisionError):
        model.learn(99, [NoveltyCallback(), Watch(lambda watch: 1 / (50 - watch.n_calls))])
    model.learn(8, reset_num_timesteps=False)
    assert set(stored_rewards(model)[49:].ravel()) == {0, 1}


def test_logging_changes_nothing_that_is_learnt():
    def run(log_every):
        return small_dqn(VecNoveltyBonus(counters(), scale="max")).learn(100, NoveltyCallback(log_every=log_every)).policy

    assert same_weights(run(7), run(2500))
