import pickle

import lz4.block
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from support import Watch, atari, nature_dqn

from sb3_novelty import FrameReplayBuffer
from sb3_novelty.replay import frame_store

ACTIONS = spaces.Discrete(4)


def assert_same_samples(ours, stock, size=64):
    batches = []
    for buffer in (ours, stock):
        np.random.seed(ours.pos)
        batches.append(buffer.sample(size))
    for mine, theirs in zip(*batches, strict=True):
        assert (mine is None and theirs is None) or (mine.dtype == theirs.dtype and th.equal(mine, theirs))


@pytest.mark.parametrize("seed", range(30))
def test_samples_equal_the_stock_buffers_on_any_history(seed, monkeypatch):
    monkeypatch.setattr(frame_store, "FRAMES_PER_CHUNK", 7)
    rng = np.random.default_rng(seed)
    n_envs, depth, n_steps, size = (int(rng.choice(options)) for options in ([1, 3], [1, 2, 4], [1, 1, 3], [1, 5, 40]))
    space = spaces.Box(0, 255, (depth, 6, 5), np.uint8)
    settings = {"device": "cpu", "n_envs": n_envs, "handle_timeout_termination": bool(seed % 5)}
    settings |= {"n_steps": n_steps, "gamma": 0.9} if n_steps > 1 else {}
    ours = FrameReplayBuffer(size, space, ACTIONS, **settings)
    stock = (NStepReplayBuffer if n_steps > 1 else ReplayBuffer)(size, space, ACTIONS, **settings)

    def frames(count):
        # Often blank, so that equal frames turn up by chance.
        return (rng.integers(256, size=(n_envs, count, 6, 5)) * (rng.random((n_envs, count, 1, 1)) < 0.6)).astype(np.uint8)

    obs = frames(depth)
    for _ in range(150):
        next_obs = frames(depth) if rng.random() < 0.05 else np.concatenate([obs[:, 1:], frames(1)], axis=1)
        dones = rng.random(n_envs) < 0.15
        infos = [{"TimeLimit.truncated": done and rng.random() < 0.5} for done in dones]
        row = obs, next_obs, rng.integers(4, size=n_envs), rng.normal(size=n_envs), dones, infos
        ours.add(*row)
        stock.add(*row)
        assert_same_samples(ours, stock, 16)
        restarted = dones | (rng.random() < 0.05)
        obs = np.where(restarted[:, None, None, None], frames(depth), next_obs)
        if rng.random() < 0.03:
            ours = pickle.loads(pickle.dumps(ours))
        if rng.random() < 0.01:
            ours.reset(), stock.reset()
    assert len(ours.frames.chunks) <= 2 + (size + (depth + 2) * n_envs) * 2 * depth / 7


@pytest.mark.parametrize("n_steps", [1, 3])
def test_real_play_with_lost_lives_wrapping_and_a_reset_matches_the_stock_buffer(n_steps):
    settings = {"buffer_size": 450, "learning_starts": 10_000, "seed": 0, "device": "cpu"}
    ours = nature_dqn(atari("Breakout", 3), replay_buffer_kwargs={"n_steps": n_steps, "gamma": 0.99}, **settings)
    stock = DQN("CnnPolicy", atari("Breakout", 3), n_steps=n_steps, **settings)
    for model in (ours, stock):
        model.learn(360).learn(240)
    assert stock.replay_buffer.full and stock.replay_buffer.dones.sum() > 3
    assert_same_samples(ours.replay_buffer, stock.replay_buffer, 1000)
    assert ours.replay_buffer.frames.next_id < 1.2 * 600


def test_an_episode_cut_by_a_time_limit_keeps_its_last_frames_and_is_not_terminal():
    model = nature_dqn(atari("Pong", env_kwargs={"max_num_frames_per_episode": 200}), learning_starts=1000)
    watch = Watch(lambda callback: callback.locals["infos"][0].get("terminal_observation"))
    model.learn(60, watch)
    (row,) = [step for step, frames in enumerate(watch.seen) if frames is not None]
    sample = model.replay_buffer._get_samples(np.array([row]))
    assert np.array_equal(sample.next_observations[0], watch.seen[row]) and sample.dones.item() == 0


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (4,)), spaces.Box(0, 1, (4, 8, 8)), spaces.Box(0, 255, (8, 8, 4), np.uint8), spaces.Dict()]
)
def test_spaces_that_are_no_frame_stack_are_refused(space):
    with pytest.raises(ValueError, match="needs a frame stack"):
        FrameReplayBuffer(10, space, ACTIONS)


def test_colour_images_are_reported_and_returned_exactly():
    space = spaces.Box(0, 255, (3, 8, 8), np.uint8, seed=0)
    ours, stock = FrameReplayBuffer(50, space, ACTIONS, "cpu"), ReplayBuffer(50, space, ACTIONS, "cpu")
    with pytest.warns(UserWarning, match="not a frame stack"):
        for _ in range(60):
            row = space.sample()[None], space.sample()[None], np.zeros(1), np.zeros(1), np.zeros(1), [{}]
            ours.add(*row)
            stock.add(*row)
    assert_same_samples(ours, stock)


def test_a_buffer_that_cannot_fit_and_a_future_format_are_refused(monkeypatch):
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    with pytest.raises(ValueError, match="Lower buffer_size"):
        FrameReplayBuffer("1e11", space, ACTIONS)
    with monkeypatch.context() as patch:
        patch.setattr("sb3_novelty.replay.buffer.FORMAT_VERSION", 99)
        saved = pickle.dumps(FrameReplayBuffer(10, space, ACTIONS))
    with pytest.raises(ValueError, match="format version 99"):
        pickle.loads(saved)


@pytest.mark.parametrize("seed", range(20))
def test_frames_of_runs_repeats_and_noise_decode_as_the_library_does_and_damage_is_caught(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 3000))
    frames = np.zeros((6, size), np.uint8)
    for frame in frames:
        for start in rng.integers(size, size=8):
            frame[start:] = np.resize(rng.integers(256, size=rng.choice([1, 2, 3, 7, 31, 33, 400])), size - start)
    store = frame_store.FrameStore(size)
    ids, out = np.array([store.add(frame.tobytes()) for frame in frames])[[5, 0, 3, 3, 1]], np.empty((5, size), np.uint8)
    store.read(ids, out)
    assert np.array_equal(out, frames[ids])

    dictionary, data, offsets = store.chunks[0]
    for place in rng.integers(offsets[5], offsets[6], size=30):
        data[place] = rng.integers(256)
        try:
            store.read(ids[:1], out[:1])
        except ValueError:
            with pytest.raises((lz4.block.LZ4BlockError, AssertionError)):
                assert len(lz4.block.decompress(data[offsets[5] :], size, False, dictionary)) == size
