"""The libraries that we compare with. They are installed into build/peers on first use."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

FOLDER = Path(__file__).parents[1] / "build" / "peers"
# Without their dependencies, which pin old versions of packages that they do not need here.
PACKAGES = ["sb3-extra-buffers==0.5.0", "rllte-core==1.0.1", "termcolor", "pynvml==11.5.0"]
# RLeXplore's class for each of our methods.
METHODS = {
    "rnd": "RND",
    "icm": "ICM",
    "counts": "PseudoCounts",
    "ride": "RIDE",
    "e3b": "E3B",
    "ngu": "NGU",
    "re3": "RE3",
    "disagreement": "Disagreement",
}
_COLUMNS = "observations", "actions", "rewards", "terminateds", "truncateds", "next_observations"


def make_importable() -> None:
    if not FOLDER.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", FOLDER, *PACKAGES], check=True)
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))


class OnPolicyBonus(BaseCallback):
    """One of RLeXplore's methods at its defaults: it watches each step, then scores and learns from each rollout.

    The bonus goes into the rewards, and the advantages are computed again, so that it counts as ours does.
    """

    def __init__(self, method: str, beta: float = 0.003) -> None:
        super().__init__()
        self.method, self.beta, self.steps, self.bonus = method, beta, [], None

    def _on_training_start(self) -> None:
        if self.bonus is not None:
            return
        make_importable()
        from rllte.xplore import reward

        self.bonus = getattr(reward, METHODS[self.method])(self.training_env, beta=self.beta)
        if self.method == "ngu":
            self.bonus.mrs = 5.0  # its constructor takes this default, and fails to keep it
        # Some of its methods play first, to measure the observations.
        self.model._last_obs = self.training_env.reset()

    def _on_step(self) -> bool:
        step = self.locals
        columns = self.model._last_obs, step["actions"], step["rewards"], step["dones"], step["dones"], step["new_obs"]
        self.steps.append([th.tensor(np.array(column), dtype=th.float32) for column in columns])
        self.bonus.watch(*self.steps[-1])
        return True

    def _on_rollout_end(self) -> None:
        rollout, self.steps = dict(zip(_COLUMNS, map(th.stack, zip(*self.steps, strict=True)), strict=True)), []
        buffer = self.model.rollout_buffer
        buffer.rewards += self.bonus.compute(rollout).numpy(force=True)
        buffer.compute_returns_and_advantage(self.locals["values"], self.locals["dones"])
