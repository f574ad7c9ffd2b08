"""Callbacks that the speed benchmark adds to a zoo run."""

import json
import os
import sys
import time

from stable_baselines3.common.callbacks import BaseCallback

REPLY = "timed:"


class TakeTurns(BaseCallback):
    """Once learning is under way, runs only when told to, for as many seconds as each line on stdin gives.

    So runs that are compared can take turns, without a new warm-up for each turn.
    """

    def __init__(self, settled_at: int) -> None:
        super().__init__()
        self.settled_at = settled_at
        self.started, self.first_step, self.seconds, self.bonus_training = 0.0, 0, 0.0, 0.0

    def _on_training_start(self) -> None:
        # An agent that is resumed has warmed up long ago.
        self.first_possible = max(self.settled_at, self.model.num_timesteps + 64)
        if hasattr(self.model, "sb3_novelty_bonus"):
            bonus = self.model.sb3_novelty_bonus.owner
            train = bonus.train

            def timed(warm_up: int) -> None:
                started = time.perf_counter()
                train(warm_up)
                self.bonus_training += time.perf_counter() - started

            bonus.train = timed

    def _on_rollout_start(self) -> None:
        elapsed, step = time.perf_counter() - self.started, self.model.num_timesteps
        # Whole periods of 32 steps, so that each turn holds its share of the bonus's updates.
        if step < self.first_possible or elapsed < self.seconds or step % 32:
            return
        result = {"speed": (step - self.first_step) / elapsed, "bonus_training_share": self.bonus_training / elapsed}
        print(REPLY + json.dumps(result), flush=True)
        if not (order := sys.stdin.readline()):
            os._exit(0)
        self.seconds, self.first_step, self.bonus_training, self.started = float(order), step, 0.0, time.perf_counter()

    def _on_step(self) -> bool:
        return True
