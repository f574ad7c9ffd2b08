"""An episodic method of your own: a state counts for less with each visit, in this episode and in the whole run."""

from collections import Counter, defaultdict

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN

from sb3_novelty import NoveltyCallback, NoveltyMethod, Step, Task, Transitions, VecNoveltyBonus


class TwoCounts(NoveltyMethod):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.in_run, self.in_episode = Counter(), defaultdict(Counter)  # both are saved with the agent

    def errors(self, batch: Transitions) -> np.ndarray:
        return np.array([1.0 + self.in_run[state.tobytes()] for state in batch.next_observations]) ** -0.5

    def observe(self, step: Step) -> np.ndarray:
        states = [state.tobytes() for state in step.transitions.next_observations]
        self.in_run.update(states)
        for env, state in enumerate(states):
            if step.starts[env]:
                self.in_episode[env].clear()
            self.in_episode[env][state] += 1
        return np.array([1 / self.in_episode[env][state] for env, state in enumerate(states)])

    def update(self, batch: Transitions) -> dict[str, float]:
        return {}


def train(steps: int = 5000) -> DQN:
    env = VecNoveltyBonus(gym.make("FrozenLake8x8-v1"), method=TwoCounts, scale="none")
    return DQN("MlpPolicy", env, seed=0, verbose=1).learn(steps, NoveltyCallback(), log_interval=50)


if __name__ == "__main__":
    train()
