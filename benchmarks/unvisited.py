"""Does a method's error tell unvisited places from familiar ones, and do random visual changes move it?

Random play is split in time into a training and a held-out part. The fifth of the steps in which the player is
furthest out (by its position in the console's RAM) is kept out of training.
"""

import time

import gymnasium as gym
import numpy as np
import torch as th
from scipy.stats import mannwhitneyu

from sb3_novelty import NatureAtariWrapper, NoveltyMethod, Task, Transitions
from sb3_novelty.bonus.methods import METHODS
from sb3_novelty.bonus.task import fit_size

# The player's y in the first three games and x in the others, from Anand et al. (2019), "Unsupervised state
# representation learning in Atari".
POSITION_BYTE = {"Seaquest": 97, "Freeway": 14, "MsPacman": 16, "MontezumaRevenge": 42, "Riverraid": 51, "Venture": 85}
TRAINING_STEPS, HELD_OUT_STEPS, PROBES = 62_500, 12_500, 1024


class Steps:
    """Some of a recording's transitions."""

    def __init__(self, recording: Transitions, rows: np.ndarray) -> None:
        self.recording, self.rows = recording, rows

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, batch_size: int) -> Transitions:
        rows = self.rows[np.random.randint(len(self), size=batch_size)]
        return Transitions(*(column[rows] for column in self.recording))


def record_random_play(game: str, steps: int, seed: int) -> tuple[Transitions, np.ndarray]:
    """The transitions, and the player's position after each."""
    env = NatureAtariWrapper(gym.make(f"{game}NoFrameskip-v4"))
    frames = np.empty((2, steps, 1, 84, 84), np.uint8)
    actions, positions = np.random.default_rng(seed).integers(env.action_space.n, size=steps), np.empty(steps)
    obs, _ = env.reset(seed=seed)
    for step, action in enumerate(actions):
        frames[0, step, 0] = obs[..., 0]
        obs, _, terminated, truncated, _ = env.step(action)
        frames[1, step, 0], positions[step] = obs[..., 0], env.unwrapped.ale.getRAM()[POSITION_BYTE[game]]
        if terminated or truncated:
            obs, _ = env.reset()
    return Transitions(frames[0], np.eye(env.action_space.n, dtype=np.float32)[actions], frames[1]), positions


def with_visual_changes(batch: Transitions) -> dict[str, Transitions]:
    speckled, with_object = batch.next_observations.copy(), batch.next_observations.copy()
    hit = np.random.random(speckled.shape) < 0.01
    speckled[hit] = np.random.randint(256, size=hit.sum())
    for frame, (y, x) in zip(with_object, np.random.randint(20, 60, (len(with_object), 2)), strict=True):
        frame[0, y : y + 3, x : x + 5] = 170  # about one of Seaquest's fish
    return {"speckle": batch._replace(next_observations=speckled), "object": batch._replace(next_observations=with_object)}


@th.no_grad()
def errors(method: NoveltyMethod, batch: Transitions) -> np.ndarray:
    pieces = zip(*(np.split(column, PROBES // 64) for column in batch), strict=True)
    return np.concatenate([method.errors(Transitions(*piece)) for piece in pieces])


def measure(name: str, recording: Transitions, positions: np.ndarray, seed: int = 0, **settings: object) -> dict[str, float]:
    np.random.seed(seed)
    th.manual_seed(seed)
    held_out = np.arange(len(positions)) >= TRAINING_STEPS
    fifth, tenth = np.quantile(positions, [0.8, 0.9])
    training = Steps(recording, np.flatnonzero(~held_out & (positions < fifth)))
    familiar = Steps(recording, np.flatnonzero(held_out & (positions < fifth))).sample(PROBES)
    unvisited = Steps(recording, np.flatnonzero(positions >= tenth)).sample(PROBES)

    actions = recording.actions.shape[1]
    method = METHODS[name](Task((1, 84, 84), actions, (actions,), th.device("cpu")), **settings)
    started = time.process_time()
    method.fit(training)
    for _ in range(fit_size(training) // 32):
        method.update(training.sample(32))
    fit_seconds = time.process_time() - started

    usual = errors(method, familiar)
    figures = {"auroc": mannwhitneyu(errors(method, unvisited), usual).statistic / PROBES**2, "fit_cpu_seconds": fit_seconds}
    for change, batch in with_visual_changes(familiar).items():
        figures[f"{change}_ratio"] = np.median(errors(method, batch)) / np.median(usual)
    with th.no_grad():
        return {key: round(float(value), 3) for key, value in {**figures, **method.diagnostics(familiar)}.items()}
