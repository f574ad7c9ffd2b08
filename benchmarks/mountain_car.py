"""PPO on Gymnasium's continuous mountain car: +100 at the flag, and otherwise only a small cost for effort."""

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_novelty import NoveltyCallback, VecNoveltyBonus

STEPS = 40_960


def last_episodes_at_flag(bonus: dict | None, seed: int) -> float:
    """The share of the last 16 training episodes, two for each env, that reach the flag."""
    games = make_vec_env("MountainCarContinuous-v0", n_envs=8, seed=seed)
    env = VecNormalize(games if bonus is None else VecNoveltyBonus(games, **bonus))
    model = PPO("MlpPolicy", env, n_steps=128, batch_size=256, seed=seed, device="cpu")
    model.learn(STEPS, None if bonus is None else NoveltyCallback())
    lengths = [length for lengths in games.env_method("get_episode_lengths") for length in lengths[-2:]]
    return float(np.mean(np.less(lengths, games.get_attr("spec")[0].max_episode_steps)))
