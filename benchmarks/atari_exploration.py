"""Does the bonus find on Atari what plain DQN cannot? ``python -m benchmarks.atari_exploration``

Each run follows the short recipe. The figures go to docs/data/atari_exploration.csv.
"""

import math
from statistics import fmean

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.jobs import complete, print_table
from sb3_novelty import (
    CellCountCallback,
    FrameReplayBuffer,
    NatureAtariWrapper,
    NaturePolicy,
    NatureScheduleCallback,
    NoveltyCallback,
    VecNoveltyBonus,
)

AGENTS = {"none": None, "dae": {}, "shuffled": {"shuffle": True}, "rnd": {"method": "rnd"}, "full-size": {"early_weight": 0}}
# The bytes of RAM with the room, and the player's x and y, from Anand et al. (2019), "Unsupervised state representation
# learning in Atari". They give no room for Pitfall!, where byte 1 changes with the screen.
PLACE_BYTES = {"MontezumaRevenge": (3, 42, 43), "Venture": (90, 85, 26), "Pitfall": (1, 97, 105)}
# Each game's steps, and each agent's number of seeds.
PLAN = {
    "Freeway": (200_000, {"dae": 5, "none": 3, "shuffled": 3, "rnd": 3, "always-up": 1}),
    "MontezumaRevenge": (200_000, {"dae": 3, "none": 3}),
    "Pitfall": (200_000, {"dae": 3, "none": 3}),
    "Venture": (200_000, {"dae": 1, "none": 1}),
    "Breakout": (300_000, {"dae": 3, "none": 3}),
    "Seaquest": (300_000, {"dae": 3, "none": 3, "full-size": 2}),
}
FIRST_SEED = 11  # the defaults were chosen on lower seeds
JOBS = [
    (game, agent, FIRST_SEED + number)
    for game, (_, seeds) in PLAN.items()
    for number in range(max(seeds.values()))
    for agent in seeds
    if number < seeds[agent]
]
EVALUATION_GAMES = 10
PERIOD = 20_000


class Tally(BaseCallback):
    """Counts the steps on which the game gave a reward, and the places that the player has reached.

    :param label: Starts the line that is printed for each period.
    """

    def __init__(self, game: str, label: str) -> None:
        super().__init__()
        self.label, self.scores = label, []
        self.place_bytes, self.places, self.rewards = PLACE_BYTES.get(game), set(), 0

    def _on_training_start(self) -> None:
        self.consoles = self.training_env.get_attr("ale")

    def _on_step(self) -> bool:
        for info, reward, console in zip(self.locals["infos"], self.locals["rewards"], self.consoles, strict=True):
            self.rewards += int(info.get("game_reward", reward) > 0)
            if self.place_bytes:
                room, x, y = console.getRAM()[list(self.place_bytes)].tolist()
                self.places.add((room, x // 4, y // 4))
            if "episode" in info:
                self.scores.append((self.num_timesteps, info["episode"]["r"]))
        if self.num_timesteps % PERIOD == 0:
            figures = f"score {self.recent_score(PERIOD):.1f}, {self.rewards} rewards, {len(self.places)} places"
            print(f"{self.label} at {self.num_timesteps:,}: {figures}", flush=True)
        return True

    def recent_score(self, steps: int) -> float:
        """The mean of the training games that ended in this many latest steps."""
        return fmean([score for step, score in self.scores if step > self.num_timesteps - steps] or [math.nan])


def games(game: str, count: int, seed: int, bonus: dict | None = None, **settings: object) -> VecFrameStack:
    env = make_vec_env(f"{game}NoFrameskip-v4", count, seed, wrapper_class=NatureAtariWrapper, env_kwargs=settings)
    return VecFrameStack(env if bonus is None else VecNoveltyBonus(env, **bonus), 4)


def short_recipe(game: str, bonus: dict | None, seed: int, device: str = "auto") -> tuple[DQN, list[BaseCallback]]:
    """The Nature recipe with a shorter warm-up, epsilon line and time between target copies."""
    model = DQN(
        NaturePolicy,
        games(game, 4, 100 * seed, bonus),
        learning_rate=2.5e-4,
        learning_starts=10_000,
        train_freq=1,
        replay_buffer_class=FrameReplayBuffer,
        target_update_interval=2000,
        exploration_final_eps=0.1,
        max_grad_norm=math.inf,
        seed=100 * seed,  # envs take consecutive seeds, so this keeps runs from sharing one
        device=device,
    )
    return model, [NatureScheduleCallback(anneal_steps=50_000), *([] if bonus is None else [NoveltyCallback()])]


class AlwaysUp:
    """Holds the joystick up, apart from the random actions of an evaluation. That alone crosses Freeway's road."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def predict(self, observation: np.ndarray, **_: object) -> tuple[np.ndarray, None]:
        at_random = self.rng.random(len(observation)) < 0.05
        return np.where(at_random, self.rng.integers(3, size=len(observation)), 1), None  # the actions are no-op, up and down


def evaluate(model: DQN | AlwaysUp, game: str, seed: int) -> float:
    # Five minutes a game, as in the Nature paper.
    env = games(game, EVALUATION_GAMES, 100 * seed + 50, max_num_frames_per_episode=18_000)
    return float(evaluate_policy(model, env, EVALUATION_GAMES, deterministic=False)[0])


def run(game: str, agent: str, seed: int) -> dict[str, float]:
    if agent == "always-up":
        return {"score": evaluate(AlwaysUp(seed), game, seed)}
    model, callbacks = short_recipe(game, AGENTS[agent], seed)
    tally, cells = Tally(game, f"{game}/{agent}/{seed}"), CellCountCallback()
    model.learn(PLAN[game][0], [*callbacks, tally, cells])
    places = {"places": len(tally.places)} if tally.places else {}
    # One network's score swings widely from one moment of a run to the next, so the late training games are given too.
    scores = {"score": evaluate(model, game, seed), "training_score": round(tally.recent_score(3 * PERIOD), 1)}
    return {**scores, "rewards": tally.rewards, "cells": cells.count, **places}


if __name__ == "__main__":
    print_table(complete("atari_exploration", JOBS, run, __doc__))
