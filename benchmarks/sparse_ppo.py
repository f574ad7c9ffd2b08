"""PPO on two of Gymnasium's tasks whose only gain is at the goal."""

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_novelty import NoveltyCallback, VecNoveltyBonus

STEPS = 61_440
TASKS = {"frozen lake": ("FrozenLake8x8-v1", {"is_slippery": False}), "mountain car": ("MountainCarContinuous-v0", {})}


def share_at_goal(task: str, bonus: dict | None, seed: int) -> float:
    """The share of the last 32 training episodes, two for each env, that reach the goal."""
    env_id, settings = TASKS[task]
    games = make_vec_env(env_id, n_envs=16, seed=seed, env_kwargs=settings)
    env = games if bonus is None else VecNoveltyBonus(games, **bonus)
    # The car's speed is a hundredth of its position, so it is usual to normalise.
    env = VecNormalize(env) if task == "mountain car" else env
    model = PPO("MlpPolicy", env, n_steps=128, batch_size=256, seed=seed, device="cpu")
    model.learn(STEPS, None if bonus is None else NoveltyCallback())
    return float(np.mean([score > 0 for scores in games.env_method("get_episode_rewards") for score in scores[-2:]]))
