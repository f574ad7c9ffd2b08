"""Files as earlier versions of each format wrote them. Never write them again: add a folder for a new version."""

import pickle
import shutil
import tarfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN
from support import ROOT, atari

from sb3_novelty import NatureScheduleCallback, NoveltyCallback, ResumeCallback, Transitions, VecNoveltyBonus

STORED = ROOT / "tests" / "stored" / "version1"


def test_a_version_1_checkpoint_resumes_with_its_own_network_sizes(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    model = DQN.load(folder / "resume" / "model.zip", VecNoveltyBonus(gym.make("CartPole-v1"), settle_steps=0), device="cpu")
    saved = model.sb3_novelty_bonus["method"]["networks"]["encoder.weights.0"]
    callback = NoveltyCallback(folder)
    model.learn(120, [ResumeCallback(folder), callback])
    assert model.replay_buffer.size() == callback.bonus.clock.steps == 120 and callback.bonus.clock.fits == 1
    assert callback.bonus.method.encoder.network.sizes == [4, 128, 64, 32, 64]
    assert not callback.bonus.method.chosen_settings()["rarity"]
    assert th.equal(callback.bonus.method.encoder.network.weights[0], th.tensor(saved))


def test_a_version_1_nature_agent_and_its_dense_bonus_give_their_old_values_and_train_on(tmp_path):
    with tarfile.open(STORED / "breakout.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model = DQN.load(tmp_path / "resume" / "model.zip", atari("Breakout", bonus={"settle_steps": 0}), device="cpu")
    stacks = (np.arange(4 * 84 * 84).reshape(1, 4, 84, 84) % 251).astype(np.uint8)
    assert model.q_net(th.tensor(stacks))[0].tolist() == pytest.approx([-0.0038, 0.0159, 0.0110, 0.0067], abs=1e-4)
    callback, before = NoveltyCallback(tmp_path), model.q_net.layers[7].weight.clone()
    model.learn(52, [ResumeCallback(tmp_path), NatureScheduleCallback(), callback])
    assert (model._n_updates, model.replay_buffer.size()) == (3, 52) and not th.equal(before, model.q_net.layers[7].weight)
    assert (callback.bonus.options.scale, callback.bonus.method.architecture) == ("quantile", "dense")
    frames = stacks[0, :, None]
    errors = callback.bonus.errors(Transitions(frames[:2], np.eye(2, 4, dtype=np.float32), frames[2:]))
    assert errors == pytest.approx([12689.321, 20145.523], rel=1e-4)


def test_a_version_1_frame_buffer_returns_its_frames_and_takes_more():
    buffer = pickle.loads((STORED / "frames.pkl").read_bytes())
    frames = (np.arange(17 * 64) % 251).astype(np.uint8).reshape(17, 8, 8)
    buffer.add(frames[None, 12:16], frames[None, 13:17], np.zeros(1), np.array([12]), np.zeros(1), [{}])
    samples = buffer.sample(200)
    steps = samples.rewards.int().ravel().tolist()
    assert set(steps) == set(range(5, 13))
    assert np.array_equal(samples.next_observations, [frames[step + 1 : step + 5] for step in steps])


def test_a_version_2_bonus_trains_on_and_takes_no_later_reward_for_an_early_one():
    env = VecNoveltyBonus(gym.make("CartPole-v1"), settle_steps=0, early_weight=10)
    model, callback = DQN.load(STORED.parent / "version2" / "cartpole.zip", env, device="cpu"), NoveltyCallback()
    assert model.sb3_novelty_bonus["format_version"] == 2
    model.learn(40, callback, reset_num_timesteps=False)
    assert (callback.bonus.clock.steps, callback.bonus.clock.fits, callback.bonus.formula.early_rate) == (240, 1, 0)
