"""What each method costs, on one thread."""

import time

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks import peers
from benchmarks.minigrid_exploration import OURS, PRESET, ppo
from benchmarks.unvisited import record_random_play
from sb3_novelty import Step, Task, Transitions
from sb3_novelty.bonus.engine import Bonus
from sb3_novelty.bonus.experience import Ring
from sb3_novelty.bonus.spec import resolve_settings

ROLLOUT = PRESET["n_envs"] * PRESET["n_steps"]
LONGEST_GAME = 27_000


def beside_ppo(_: str) -> dict[str, float]:
    """Steps a second on DoorKey-8x8, after the fits. The agents take turns, and each figure is the median of nine rollouts."""
    th.set_num_threads(1)
    agents = ["no bonus", "preset", *OURS, *(f"RLeXplore {method}" for method in peers.METHODS)]
    runs = {agent: (*ppo("DoorKey-8x8", agent, 0), Stopwatch()) for agent in agents}
    for _ in range(11):
        for model, callbacks, stopwatch in runs.values():
            model.learn(ROLLOUT, [stopwatch, *callbacks], reset_num_timesteps=False)
    return {f"steps/s with PPO, {agent}": ROLLOUT / np.median(run[-1].seconds[2:]) for agent, run in runs.items()}


class Stopwatch(BaseCallback):
    """Times each call of ``learn``, from the start of its only rollout."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def _on_rollout_start(self) -> None:
        self.started = time.perf_counter()

    def _on_training_end(self) -> None:
        self.seconds.append(time.perf_counter() - self.started)

    def _on_step(self) -> bool:
        return True


def for_each_step(game: str) -> dict[str, float]:
    """Microseconds for a step of one env, updates included, with no algorithm and no emulator."""
    th.set_num_threads(1)
    frames = record_random_play(game, 2048, 0)[0]
    walk = np.random.default_rng(0).standard_normal((2049, 32), np.float32).cumsum(0)
    figures = {}
    for kind, play in {"vectors": Transitions(walk[:-1], frames.actions, walk[1:]), "frames": frames}.items():
        for method in ["dae", *OURS]:
            for envs in (1, 64):
                figures[f"µs, {method}, {kind}, {envs} envs"] = _microseconds(play, envs, 1024, method).mean()
    for term in ("first_visit", "knn", "elliptical"):
        walk = np.random.default_rng(0).standard_normal((LONGEST_GAME + 1, 64), np.float32).cumsum(0)
        play = Transitions(walk[:-1], np.resize(frames.actions, (LONGEST_GAME, frames.actions.shape[1])), walk[1:])
        times = _microseconds(play, 1, LONGEST_GAME, "constant", term)
        figures[f"µs, {term} alone, early in a game"], figures[f"µs, {term} alone, at its end"] = (
            np.median(times[:1000]),
            np.median(times[-1000:]),
        )
    return figures


def _microseconds(play: Transitions, envs: int, steps: int, method: str, episodic: str = "auto") -> np.ndarray:
    actions = play.actions.shape[1]
    task = Task(play.observations.shape[1:], actions, (actions,), th.device("cpu"))
    experience = Ring(task)
    experience.add(Transitions(*(column[:512] for column in play)))
    bonus = Bonus(resolve_settings(method, episodic, settle_steps=0), task, experience, envs, 0, off_policy=False)
    bonus.train(0)
    times, no, yes = [], np.zeros(envs, bool), np.ones(envs, bool)
    for turn in range(steps // envs + 1):
        rows = (turn + 31 * np.arange(envs)) % len(play.actions)
        step = Step(Transitions(*(column[rows] for column in play)), np.zeros(envs), no, no, [{}] * envs, yes)
        started = time.perf_counter()
        bonus.intrinsic_rewards(step)
        bonus.train(0)
        times.append(1e6 * (time.perf_counter() - started) / envs)
    # The first step may compile a kernel.
    return np.array(times[1:])
