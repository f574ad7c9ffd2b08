"""Files as version 1 of each format wrote them. Never write them again: add a folder for a new version."""

import pickle
import shutil

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN
from support import ROOT

from sb3_novelty import NoveltyCallback, ResumeCallback, VecNoveltyBonus

STORED = ROOT / "tests" / "stored" / "version1"


def test_a_version_1_checkpoint_carries_on_with_its_own_network_sizes(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    model = DQN.load(folder / "resume" / "model.zip", VecNoveltyBonus(gym.make("CartPole-v1"), settle_steps=0), device="cpu")
    saved = model.sb3_novelty_bonus["method"]["networks"]["encoder.weights.0"]
    callback = NoveltyCallback(folder)
    model.learn(120, [ResumeCallback(folder), callback])
    assert model.replay_buffer.size() == callback.bonus.clock.steps == 120 and callback.bonus.clock.fits == 1
    assert callback.bonus.method.encoder.sizes == [4, 128, 64, 32, 64]
    assert th.equal(callback.bonus.method.encoder.weights[0], th.tensor(saved))


def test_a_version_1_frame_buffer_returns_its_frames_and_takes_more():
    buffer = pickle.loads((STORED / "frames.pkl").read_bytes())
    frames = (np.arange(17 * 64) % 251).astype(np.uint8).reshape(17, 8, 8)
    buffer.add(frames[None, 12:16], frames[None, 13:17], np.zeros(1), np.array([12]), np.zeros(1), [{}])
    samples = buffer.sample(200)
    steps = samples.rewards.int().ravel().tolist()
    assert set(steps) == set(range(5, 13))
    assert np.array_equal(samples.next_observations, [frames[step + 1 : step + 5] for step in steps])
