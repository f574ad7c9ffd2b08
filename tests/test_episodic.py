"""The episodic terms and the field's methods, each against a plain statement of its paper's formula."""

import itertools
import json
import threading
from collections import defaultdict
from typing import Literal

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper
from support import Constant, Counter, Watch, atari, nature_dqn, small_dqn

from sb3_novelty import MiniGridWrapper, NoveltyCallback, Step, Transitions, VecNoveltyBonus
from sb3_novelty.bonus.episodic import EPISODIC_TERMS, visits
from sb3_novelty.bonus.methods import METHODS


def first_visit(earlier, now):
    return float(not any(np.array_equal(point, now) for point in earlier))


def counts(earlier, now):
    return (1 + sum(np.array_equal(point, now) for point in earlier)) ** -0.5


def elliptical(earlier, now):
    return now @ np.linalg.solve(0.1 * np.eye(len(now)) + sum(np.outer(point, point) for point in earlier), now)


def knn(seen_distances):
    def reward(earlier, now):
        nearest = np.sort([np.square(point - now).sum() for point in earlier])[:10]
        seen_distances.extend(nearest)
        relative = np.maximum(nearest / (np.mean(seen_distances) or 1) - 0.008, 0)
        return 1 / (np.sqrt((1e-4 / (relative + 1e-4)).sum()) + 1e-3)

    return reward


AS_PUBLISHED = {"elliptical": {"ridge": 0.1}, "e3b": {"ridge": 0.1}}


def plain_term(name):
    return knn([]) if name == "knn" else {"first_visit": first_visit, "counts": counts, "elliptical": elliptical}[name]


@pytest.mark.parametrize("name", EPISODIC_TERMS)
def test_each_term_keeps_a_memory_for_each_env_and_episode(name):
    rng, term, formula = np.random.default_rng(0), EPISODIC_TERMS[name](**AS_PUBLISHED.get(name, {})), plain_term(name)
    places, history = rng.normal(size=(12, 5)).astype(np.float32), defaultdict(list)
    for _ in range(80):
        starts, (before, after) = rng.random(3) < 0.05, places[rng.integers(12, size=(2, 3))]
        factors = term.factors(Step(Transitions(before, None, after), None, starts, None, None, None), lambda values: values)
        for env in range(3):
            history[env] = [before[env]] if starts[env] or not history[env] else history[env]
            assert factors[env] == pytest.approx(formula(history[env], after[env]), rel=1e-3)
            history[env].append(after[env])


@pytest.mark.parametrize("name", EPISODIC_TERMS)
def test_a_memory_stays_bounded_in_an_episode_that_never_ends(name, monkeypatch):
    monkeypatch.setattr(visits, "MAX_REMEMBERED", 100)
    term, points = EPISODIC_TERMS[name](), np.random.default_rng(0).normal(size=(2500, 1, 200)).astype(np.float32)
    for point in points:
        factors = term.factors(Step(Transitions(point, None, -point), None, np.zeros(1), None, None, None), lambda x: x)
    memory = term.memories[0]
    assert np.shape(memory["points"] if name == "knn" else memory if name == "elliptical" else [*memory]) <= (2000, 64)
    assert len(memory) <= 100 and 0 < factors[0] < np.inf


@pytest.mark.parametrize("name, settings", [("elliptical", {"ridge": 0.1}), ("knn", {})])
def test_by_default_a_term_on_features_does_not_depend_on_their_units(name, settings):
    points = np.random.default_rng(0).normal(size=(30, 1, 8))
    points /= np.linalg.norm(points, axis=2, keepdims=True)

    def factors(unit, **settings):
        term = EPISODIC_TERMS[name](**settings)
        moves = [Transitions(before, None, after) for before, after in itertools.pairwise(unit * points)]
        steps = [Step(move, None, np.array([time % 12 == 0]), None, None, None) for time, move in enumerate(moves)]
        return [term.factors(step, lambda values: values) for step in steps]

    for unit in (0.01, 100):
        np.testing.assert_allclose(factors(unit), factors(1, **settings), rtol=1e-3)


def test_a_saved_elliptical_term_keeps_its_ridge_unless_another_is_given():
    make = EPISODIC_TERMS["elliptical"]
    for given, state, expected in [
        (None, {"memories": {}}, 0.1),
        (None, make().get_state(), None),
        (2, make(3).get_state(), 2),
    ]:
        (loaded := make(given)).set_state(state)
        (again := make()).set_state(loaded.get_state())
        assert loaded.ridge == again.ridge == expected


def rnd_error(rnd, observation):
    inputs = rnd.standardiser(observation[None])
    return float((rnd.predictor(inputs) - rnd.target(inputs)).square().sum())


def embed(method, observation):
    return (method.network if hasattr(method, "network") else method.encoder)(method.standardiser(observation[None]))[
        0
    ].numpy()


def paper_counts(method, run, episode, before, action, after):
    return counts([np.sign(embed(method, state)) for state in run], np.sign(embed(method, after)))


def paper_noveld(method, run, episode, before, action, after):
    return max(rnd_error(method, after) ** 0.5 - 0.5 * rnd_error(method, before) ** 0.5, 0) * first_visit(episode, after)


def paper_ride(method, run, episode, before, action, after):
    return np.linalg.norm(embed(method, after) - embed(method, before)) * counts(episode, after)


def paper_e3b(method, run, episode, before, action, after):
    return elliptical([embed(method, state).astype(float) for state in episode], embed(method, after))


def paper_ngu(method, run, episode, before, action, after):
    errors = [rnd_error(method.distillation, state) for state in run]
    modulator = 1 + (rnd_error(method.distillation, after) - np.mean(errors or 0)) / (np.std(errors) if errors else 1)
    episodic = method.plain_knn([embed(method, state) for state in episode], embed(method, after))
    return episodic * np.clip(modulator, 1, 5) if len(run) > 10 else None


def paper_re3(method, run, episode, before, action, after):
    known = method.store["points"][: method.store["added"] - 1]
    assert np.allclose(
        known[len(known) - len(run) :], np.reshape([embed(method, state) for state in run], (-1, 64)), atol=1e-5
    )
    return np.log(1 + np.sort(np.linalg.norm(known - embed(method, after), axis=1))[2])


def paper_disagreement(method, run, episode, before, action, after):
    predictions = np.array([model(th.tensor([[*embed(method, before), *action]]))[0] for model in method.ensemble])
    return np.mean([np.square(prediction - predictions.mean(0)).sum() for prediction in predictions])


@pytest.mark.parametrize("name", ["counts", "noveld", "ride", "e3b", "ngu", "re3", "disagreement"])
def test_each_method_gives_its_papers_reward_and_it_is_stored(name):
    """No update comes after the fit, so the networks that the formula reads are those that scored each step."""
    env_id = "FrozenLake8x8-v1" if name in ("counts", "noveld", "ride") else "CartPole-v1"
    settings = {"scale": "none", "extrinsic_weight": 0, "update_every": 10**6, "settle_steps": 0}
    env = VecNoveltyBonus(gym.make(env_id), name, 1, **settings, **AS_PUBLISHED.get(name, {}))
    callback, run, episode, expected = NoveltyCallback(), [], [], []
    score = callback._intrinsic_rewards

    @th.no_grad()
    def score_by_both(step):
        bonuses, bonus = score(step), callback.bonus
        before, action, after = (column[0] for column in step.transitions)
        # A term that compares features starts at the first fit.
        if step.starts[0] or (bonus.clock.steps == 45 and name in ("e3b", "ngu")):
            episode[:] = [before]
        if bonus.clock.fits:
            vars(bonus.method).setdefault("plain_knn", knn([]))
            expected.append(globals()[f"paper_{name}"](bonus.method, run, episode, before, action, after))
            run.append(after)
        episode.append(after)
        return bonuses

    callback._intrinsic_rewards = score_by_both
    stored = small_dqn(env, gradient_steps=0).learn(124, callback).replay_buffer.rewards[44:124, 0]
    compared = [value is not None for value in expected]
    np.testing.assert_allclose(stored[compared], [value for value in expected if value is not None], rtol=2e-3, atol=1e-5)
    assert len(set(stored.round(4))) > 3


@pytest.mark.parametrize("episodic", EPISODIC_TERMS)
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"encoder", "ae", "random"}))
def test_each_term_combines_with_each_method_and_both_go_on_from_a_zip(method, episodic, tmp_path):
    def env():
        return VecNoveltyBonus(gym.make("CartPole-v1"), method, episodic=episodic, settle_steps=0, **quick)

    quick = {"epochs": 0.01, "hidden_sizes": [8, 4]} if method == "dae" else {}
    first, second = NoveltyCallback(), NoveltyCallback()
    small_dqn(env(), gradient_steps=0).learn(52, first).save(tmp_path / "model")
    DQN.load(tmp_path / "model", env()).learn(0, second, reset_num_timesteps=False)
    step = Step(first.bonus.experience.sample(1), np.zeros(1), np.zeros(1, bool), np.zeros(1, bool), [{}], np.ones(1, bool))
    errors, factors = first.bonus.errors_and_factors(step)
    np.testing.assert_allclose(second.bonus.errors_and_factors(step), [errors, factors], rtol=1e-6)
    assert first.bonus.errors_and_factors(step)[1] < factors or factors == 0


class Diary(Constant):
    unsaved = ("scored", "trained")

    def __init__(self, task, power=3.0, norm: Literal["L1", "L2"] = "L2"):
        super().__init__(task)
        self.power, self.norm, self.steps, self.layer = power, norm, [], th.nn.Linear(1, 1)
        self.optimiser = th.optim.SGD(self.parameters(), 1.0)
        self.scheduler, self.total = th.optim.lr_scheduler.ExponentialLR(self.optimiser, 0.5), th.zeros(())

    def observe(self, step):
        self.steps.append((step.starts.tolist(), step.ends.tolist(), [info.get("lives") for info in step.infos]))
        self.total += 1
        self.scheduler.last_epoch += 1


def test_an_own_method_sees_each_step_once_and_a_lost_life_is_not_an_end():
    callback, dones = NoveltyCallback(), Watch(lambda watch: watch.locals["dones"][0])
    nature_dqn(atari("Breakout", bonus={"method": Diary}), learning_starts=999).learn(400, [callback, dones])
    starts, ends, lives = (np.ravel(column) for column in zip(*callback.bonus.method.steps, strict=True))
    assert len(starts) == 400 and starts.tolist() == [True, *ends[:-1]]
    assert ends.tolist() == (lives == 0).tolist() and sum(dones.seen) >= 5 * sum(ends) > 0


@pytest.mark.parametrize("steps", [20, 60], ids=["in the warm-up", "after the fit"])
def test_an_own_methods_state_of_any_kind_is_saved_and_its_settings_are_not(steps, tmp_path, capsys):
    callback = NoveltyCallback()
    model = small_dqn(VecNoveltyBonus(Counter(), Diary, power=2.0, norm="L1")).learn(steps, callback)
    callback.bonus.method.guard = threading.Lock()
    model.save(tmp_path / "model")
    assert "Diary.guard cannot be saved" in capsys.readouterr().err
    DQN.load(tmp_path / "model", VecNoveltyBonus(Counter(), Diary, power=5.0)).learn(4, callback := NoveltyCallback(tmp_path))
    method = callback.bonus.method
    assert len(method.steps) == method.total == method.scheduler.last_epoch == steps + 4
    assert method.scheduler.optimizer is method.optimiser and (method.power, method.norm) == (5, "L2")
    recorded = json.loads((tmp_path / "sb3_novelty.json").read_text())["bonus"]
    assert (recorded["power"], recorded["wrapper's power"], callback.bonus.formula.scale.power) == (5, 1, 1)


def test_a_method_with_a_beta_of_its_own_is_refused():
    class Clashing(Constant):
        def __init__(self, task, beta=1):
            super().__init__(task)

    with pytest.raises(ValueError, match="Rename"):
        VecNoveltyBonus(Counter(), Clashing, beta=0.5)


class NoTerminalObservations(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        *results, infos = self.venv.step_wait()
        return *results, [{} for _ in infos]


@pytest.mark.parametrize("make", [small_dqn, lambda env: PPO("MlpPolicy", env, n_steps=32, n_epochs=1)])
def test_an_end_without_its_observation_is_neither_rewarded_nor_trained_on(make):
    env = VecNoveltyBonus(NoTerminalObservations(make_vec_env(Counter, 2)), Constant, 0.25, scale="none")
    watch = Watch(lambda watch: (watch.locals["dones"][0], watch.locals["infos"][0]["novelty_bonus"]))
    make(env).learn(128, [callback := NoveltyCallback(), watch])
    assert set(watch.seen[-20:]) == {(True, 0), (False, 0.25)}
    before, _, after = map(np.concatenate, zip(*callback.bonus.method.trained, strict=True))
    assert np.array_equal(after, before + np.array([0, 1]))


def test_the_minigrid_wrapper_gives_the_view_one_hot():
    pytest.importorskip("minigrid")
    plain, wrapped = gym.make("MiniGrid-DoorKey-8x8-v0"), MiniGridWrapper(gym.make("MiniGrid-DoorKey-8x8-v0"))
    objects, colours, states = np.split(wrapped.reset(seed=3)[0].reshape(7, 7, 21), [11, 17], axis=2)
    assert np.array_equal(
        np.stack([part.argmax(2) for part in (objects, colours, states)], 2), plain.reset(seed=3)[0]["image"]
    )
    with pytest.raises(ValueError, match="needs a MiniGrid env"):
        MiniGridWrapper(gym.make("CartPole-v1"))
