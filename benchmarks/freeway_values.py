"""What a Freeway agent thinks each place on the road is worth, at several moments of its run.

python -m benchmarks.freeway_values logs/dqn/FreewayNoFrameskip-v4_1/rl_model_*.zip > values.csv
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch as th
from stable_baselines3 import DQN

from benchmarks.atari_exploration import games

UP = 1  # the actions are no-op, up and down
# From Anand et al. (2019). The chicken starts at 6, and moves by 4 in a step.
HEIGHT_BYTE, KERB, STRIDE = 14, 6, 4
STEPS = 2000  # about one game


def walk(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The observations of a chicken that goes mostly up, and its distance from the kerb in steps.

    Every agent is shown these same ones, as an agent that has stopped crossing would not reach the far lanes itself.
    """
    env, rng = games("Freeway", 1, seed=0), np.random.default_rng(0)
    console, observation = env.get_attr("ale")[0], env.reset()
    seen = []
    for action in rng.choice(3, steps, p=[0.15, 0.7, 0.15]):
        seen.append((observation[0].copy(), (int(console.getRAM()[HEIGHT_BYTE]) - KERB) // STRIDE))
        observation, *_ = env.step(np.array([action]))
    observations, distances = zip(*seen, strict=True)
    return np.array(observations), np.array(distances)


@th.no_grad()
def by_distance(model: DQN, observations: np.ndarray, distances: np.ndarray) -> pd.DataFrame:
    """The mean of the largest Q-value, and the share of the observations in which that is up's."""
    values = model.q_net(model.policy.obs_to_tensor(observations)[0]).numpy(force=True)
    each = {"step": model.num_timesteps, "distance": distances, "value": values.max(1), "up": values.argmax(1) == UP}
    return pd.DataFrame(each).groupby(["step", "distance"]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zips", type=Path, nargs="+", help="agents of one run, as the zoo's --save-freq keeps them")
    zips, seen = parser.parse_args().zips, walk(STEPS)
    table = pd.concat([by_distance(DQN.load(file, buffer_size=1), *seen) for file in zips])
    table.sort_index().to_csv(sys.stdout, float_format="%.3f")


if __name__ == "__main__":
    main()
