"""A method of your own, and an encoder of your own."""

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN

from sb3_novelty import NoveltyCallback, NoveltyMethod, Task, Transitions, VecNoveltyBonus


class VisitCounts(NoveltyMethod):
    """For Discrete observations, which arrive one-hot: the error falls as a state turns up in training batches."""

    def __init__(self, task: Task, power: float = 0.5) -> None:
        super().__init__(task)
        self.power = power
        # A buffer, so that the counts are saved with the agent.
        self.register_buffer("counts", th.ones(task.observation_size))

    def errors(self, batch: Transitions) -> np.ndarray:
        return (self.task.tensor(batch.next_observations) @ self.counts**-self.power).numpy(force=True)

    def update(self, batch: Transitions) -> dict[str, float]:
        self.counts += self.task.tensor(batch.next_observations).sum(0)
        return {}

    def diagnostics(self, batch: Transitions) -> dict[str, float]:
        return {"states_seen": (self.counts > 1).sum().item()}


def train(steps: int = 5000) -> list[DQN]:
    counting = VecNoveltyBonus(gym.make("FrozenLake8x8-v1"), method=VisitCounts, power=1.0)
    # A frozen copy of the encoder gives the codes, and the forward model learns to predict them.
    encoded = VecNoveltyBonus(gym.make("FrozenLake8x8-v1"), method="encoder", encoder=th.nn.Linear(64, 16))
    models = (DQN("MlpPolicy", env, seed=0, verbose=1) for env in (counting, encoded))
    return [model.learn(steps, NoveltyCallback(), log_interval=50) for model in models]


if __name__ == "__main__":
    train()
