"""Tabular Q-learning on FrozenLake: what DQN does, with a table in the place of the network."""

import gymnasium as gym
import numpy as np


def learn_q_table(env: gym.Env, episodes: int = 5000, gamma: float = 0.9, step_size: float = 0.5, seed: int = 0) -> np.ndarray:
    """Move each visited entry towards ``reward + gamma * max Q(next state)``, acting ever more greedily."""
    rng = np.random.default_rng(seed)
    q = np.zeros((env.observation_space.n, env.action_space.n))
    env.reset(seed=seed)
    for epsilon in np.linspace(1, 0.1, episodes):
        state, _ = env.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            # Ties are broken at random, or an empty table would always pick the first action.
            best = np.flatnonzero(q[state] == q[state].max())
            action = rng.integers(env.action_space.n) if rng.random() < epsilon else rng.choice(best)
            next_state, reward, terminated, truncated, _ = env.step(action)
            target = reward + (0 if terminated else gamma * q[next_state].max())
            q[state, action] += step_size * (target - q[state, action])
            state = next_state
    return q


if __name__ == "__main__":
    table = learn_q_table(gym.make("FrozenLake-v1", is_slippery=False))
    print("The value of each square:", table.max(1).reshape(4, 4).round(2), sep="\n")
    print(
        "The best move:",
        *map(" ".join, np.where(table.any(1), np.array([*"<v>^"])[table.argmax(1)], ".").reshape(4, 4)),
        sep="\n",
    )
