"""The two lines that add a bonus to ordinary SB3 code."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_novelty import NoveltyCallback, VecNoveltyBonus


def train(steps: int = 40_960) -> PPO:
    env = make_vec_env("MountainCarContinuous-v0", n_envs=8, seed=0)
    env = VecNoveltyBonus(env, method="dae")
    model = PPO("MlpPolicy", VecNormalize(env), n_steps=128, batch_size=256, seed=0, verbose=1)
    return model.learn(steps, callback=NoveltyCallback())


if __name__ == "__main__":
    train()
