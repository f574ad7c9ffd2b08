"""Memory, and the costs outside the training loop. Each function is meant for a process of its own."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
import psutil
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from benchmarks import peers
from sb3_novelty import FrameReplayBuffer, NatureAtariWrapper, NaturePolicy, NoveltyCallback, ResumeCallback, VecNoveltyBonus
from sb3_novelty.study.usage import peak_resident

STACKS, ENVS = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), 4


def resident() -> int:
    return psutil.Process().memory_info().rss


def seconds(function: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return median(times)


def nature_env(game: str, n_envs: int = ENVS, **settings: object) -> VecEnv:
    return make_vec_env(f"{game}NoFrameskip-v4", n_envs, seed=0, wrapper_class=NatureAtariWrapper, env_kwargs=settings)


def recorded_play(game: str, steps: int = 6000) -> Iterator[tuple]:
    """Rows for ``add``: random play on a loop. No buffer here can gain from a repeat that is this far apart."""
    env, rng = nature_env(game), np.random.default_rng(0)
    # One allocation: memory that was freed here would be reused by a buffer, and hide its growth.
    film, zeros = np.empty((ENVS, steps // ENVS, 84, 84), np.uint8), np.zeros(ENVS)
    env.reset()
    for step in range(steps // ENVS):
        film[:, step] = env.step(rng.integers(env.action_space.n, size=ENVS))[0][..., 0]
    return itertools.cycle(
        (film[:, t : t + 4], film[:, t + 1 : t + 5], zeros, zeros, zeros, [{}] * ENVS) for t in range(steps // ENVS - 4)
    )


def fill(buffer: ReplayBuffer, rows: Iterator[tuple], transitions: int) -> None:
    for row in itertools.islice(rows, transitions // ENVS):
        buffer.add(*row)


def bytes_per_transition(kind: str, game: str, transitions: int = 30_000) -> float:
    rows, settings = recorded_play(game), {}
    buffer_class = {"stock": ReplayBuffer, "ours": FrameReplayBuffer}.get(kind)
    if buffer_class is None:
        peers.make_importable()
        from sb3_extra_buffers.compressed import CompressedReplayBuffer as buffer_class

        shared = kind.endswith("optimize_memory_usage")
        # Its smallest in memory. Its zstd frames are smaller still, but each keeps an allocation of the raw size.
        transitions //= 3  # gzip is slow
        settings = {"compression_method": "gzip6", "optimize_memory_usage": shared, "handle_timeout_termination": not shared}

    def filled() -> ReplayBuffer:
        buffer = buffer_class(transitions, STACKS, gym.spaces.Discrete(18), "cpu", ENVS, **settings)
        fill(buffer, rows, transitions)
        return buffer

    # The first buffer soaks up the memory that start-up freed, which would hide some of the second's.
    buffers = [filled()]
    before = resident()
    buffers.append(filled())
    return (resident() - before) / transitions


def full_buffer(game: str) -> dict[str, float]:
    """The whole process, with the bonus on, as its 1M buffer fills and wraps. Recorded play stands in for the agent's."""
    rows, figures = recorded_play(game), {}
    env = VecFrameStack(VecNoveltyBonus(nature_env(game), settle_steps=0), 4)
    model = DQN(NaturePolicy, env, replay_buffer_class=FrameReplayBuffer, learning_starts=1000, train_freq=1)
    buffer, callback = model.replay_buffer, NoveltyCallback()
    for added, label in [(100_000, "100k"), (900_000, "1M"), (150_000, "1.15M"), (150_000, "1.3M")]:
        fill(buffer, rows, added)
        model.learn(1100 if label == "100k" else 100, callback, reset_num_timesteps=False)
        figures[f"MB resident at {label}"] = resident() / 1e6
        if label in ("100k", "1M"):
            figures[f"µs for add of 4 at {label}"] = 1e6 * seconds(lambda: buffer.add(*next(rows)), 1000)
            figures[f"µs for sample of 32 at {label}"] = 1e6 * seconds(lambda: buffer.sample(32), 1000)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "resume", "model.zip")
        figures["s to write a checkpoint"] = seconds(
            lambda: model.learn(4, [ResumeCallback(folder), callback], reset_num_timesteps=False)
        )
        figures["MB peak, checkpoints included"] = peak_resident() / 1e6
        figures["MB on disk"] = sum(path.stat().st_size for path in checkpoint.parent.iterdir()) / 1e6
        figures["s to resume and write the next"] = seconds(
            lambda: DQN.load(checkpoint, env).learn(4, [ResumeCallback(folder), NoveltyCallback()], reset_num_timesteps=False),
            1,
        )
        figures["s for save"] = seconds(lambda: model.save(Path(folder, "model")))
        figures["s for load"] = seconds(lambda: DQN.load(Path(folder, "model"), buffer_size=1))
    return figures


def autoencoder_fit(game: str, precision: str = "float32") -> dict[str, float]:
    """A fit on 50,000 frames through the callback, with the forward model's catching up."""
    rows, callback = recorded_play(game), NoveltyCallback()
    env = VecFrameStack(VecNoveltyBonus(nature_env(game), settle_steps=0, precision=precision), 4)
    model = DQN(NaturePolicy, env, replay_buffer_class=FrameReplayBuffer, learning_starts=0, train_freq=1, gradient_steps=0)
    fill(model.replay_buffer, rows, 50_000)
    return {"s to fit dae": seconds(lambda: model.learn(4, callback), 1), "MB peak": peak_resident() / 1e6}


def evaluation_and_import(game: str) -> dict[str, float]:
    # An untrained agent can idle for hours of play.
    figures, limit = {}, {"max_num_frames_per_episode": 4000}
    for name, policy, env, epsilon in [
        ("stock", "CnnPolicy", make_atari_env(f"{game}NoFrameskip-v4", seed=0, env_kwargs=limit), 0.05),
        ("ours", NaturePolicy, VecNoveltyBonus(nature_env(game, 1, **limit)), 0.05),
        ("ours, at random, with no network", NaturePolicy, VecNoveltyBonus(nature_env(game, 1, **limit)), 1.0),
    ]:
        model = DQN(policy, VecFrameStack(env, 4), buffer_size=1, seed=0)
        model.exploration_rate = epsilon
        model.predict(model.env.reset(), deterministic=True)
        started = time.perf_counter()
        _, frames = evaluate_policy(model, model.env, 3, deterministic=False, return_episode_rewards=True)
        figures[f"evaluation steps/s, {name}"] = sum(frames) / 4 / (time.perf_counter() - started)
    for module in ("stable_baselines3", "sb3_novelty"):
        command = [sys.executable, "-c", f"import {module}"]
        figures[f"s to import {module}"] = seconds(lambda command=command: subprocess.run(command, check=True))
    return figures


def start_up(game: str) -> dict[str, float]:
    """A zoo run that ends just after its first update."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rl_zoo3.train", "--algo", "dqn", "--env", f"{game}NoFrameskip-v4", "-f", folder]
        command += ["-n", "48", "--hyperparams", "learning_starts:40"]
        ours = [*command, "-conf", "sb3_novelty.hyperparams.dqn_dae"]
        for name, words, cache in [
            ("stock", command, {}),
            ("dae, first ever", ours, {"NUMBA_CACHE_DIR": folder}),
            ("dae", ours, {}),
        ]:
            run = partial(subprocess.run, words, check=True, capture_output=True, env={**os.environ, **cache})
            figures[f"s for a 48-step zoo run, {name}"] = seconds(run, 1)
    return figures
