"""Score a zoo run's final agent on whole games, and print its evaluation curve as CSV.

python -m benchmarks.score logs/dqn/BreakoutNoFrameskip-v4_1 > curve.csv
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_novelty import NatureAtariWrapper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--games", type=int, default=100)
    args = parser.parse_args()
    env_id = args.run.name.rpartition("_")[0]
    evaluations = np.load(args.run / "evaluations.npz")
    print("step,mean_score")
    for step, scores in zip(evaluations["timesteps"], evaluations["results"], strict=True):
        print(f"{step},{scores.mean():g}")

    model = DQN.load(args.run / f"{env_id}.zip", buffer_size=1, seed=0)
    env = VecFrameStack(make_vec_env(env_id, n_envs=10, seed=0, wrapper_class=NatureAtariWrapper), 4)
    mean, spread = evaluate_policy(model, env, args.games, deterministic=False)
    print(f"{args.games} games at epsilon {model.exploration_rate}: mean {mean:.1f}, deviation {spread:.1f}", file=sys.stderr)


if __name__ == "__main__":
    main()
