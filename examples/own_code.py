"""The two lines that add a bonus to ordinary SB3 code."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_novelty import NoveltyCallback, VecNoveltyBonus


def train(steps: int = 61_440) -> PPO:
    env = make_vec_env("FrozenLake8x8-v1", n_envs=16, seed=0, env_kwargs={"is_slippery": False})
    env = VecNoveltyBonus(env, method="dae")
    model = PPO("MlpPolicy", env, n_steps=128, batch_size=256, seed=0, verbose=1)
    return model.learn(steps, callback=NoveltyCallback())


if __name__ == "__main__":
    train()
