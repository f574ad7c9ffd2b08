"""PPO on MiniGrid with the settings of ppo_minigrid.yml: ``python -m benchmarks.minigrid_exploration``

A run ends when the mean return of its last 100 episodes reaches the task's goal. The figures go to
docs/data/minigrid_exploration.csv.
"""

import math
from typing import Any

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

from benchmarks import peers
from benchmarks.jobs import complete, print_table
from sb3_novelty import MiniGridWrapper, NoveltyCallback, VecNoveltyBonus
from sb3_novelty.hyperparams.ppo_minigrid import hyperparams

PRESET = hyperparams["default"]
OURS = ["rnd", "icm", "counts", "noveld", "ride", "e3b", "ngu", "re3", "disagreement"]
AGENTS = {
    "no bonus": None,
    "preset": {},
    "preset, shuffled": {"shuffle": True},
    "first_visit alone": {"method": "constant"},
    "dae alone": {"episodic": None},
    **{method: {"method": method, "episodic": "auto"} for method in OURS},
}
# The mean return to reach, and the steps that are allowed for it.
TASKS = {
    "DoorKey-8x8": (0.9, 250_000),
    "KeyCorridorS3R3": (0.7, 250_000),
    "KeyCorridorS4R3": (0.5, 2_000_000),
    "MultiRoom-N6": (0.5, 2_000_000),
}
SEEDS = range(11, 16)  # the preset was chosen on lower seeds
JOBS = [
    *(("DoorKey-8x8", agent, seed) for seed in SEEDS for agent in [*AGENTS, *(f"RLeXplore {name}" for name in peers.METHODS)]),
    *(
        (task, agent, seed)
        for task in list(TASKS)[1:]
        for seed in SEEDS
        for agent in ("preset", "no bonus", "first_visit alone", "preset, shuffled")
    ),
]


class StopAtReturn(BaseCallback):
    def __init__(self, goal: float) -> None:
        super().__init__()
        self.goal, self.mean_return = goal, 0.0

    def _on_rollout_end(self) -> None:
        episodes = self.model.ep_info_buffer
        self.mean_return = sum(episode["r"] for episode in episodes) / episodes.maxlen

    def _on_step(self) -> bool:
        return self.mean_return < self.goal


def ppo(task: str, agent: str, seed: int, **changes: Any) -> tuple[PPO, list[BaseCallback]]:
    settings = {
        name: value for name, value in PRESET.items() if name not in ("env_wrapper", "callback", "n_timesteps")
    } | changes
    settings["policy_kwargs"] = eval(PRESET["policy_kwargs"], {"nn": nn})  # as the zoo reads it
    (bonus,) = settings.pop("vec_env_wrapper")[0].values()
    if "method" in (AGENTS.get(agent) or {}):
        bonus = {name: value for name, value in bonus.items() if name != "rarity"}
    # Envs take consecutive seeds, so the factor keeps runs from sharing one.
    env = make_vec_env(f"minigrid:MiniGrid-{task}-v0", settings.pop("n_envs"), 100 * seed, wrapper_class=MiniGridWrapper)
    callbacks: list[BaseCallback] = []
    if agent.startswith("RLeXplore"):
        callbacks = [peers.OnPolicyBonus(agent.split()[1])]
    elif AGENTS[agent] is not None:
        env, callbacks = VecNoveltyBonus(env, **bonus | AGENTS[agent]), [NoveltyCallback()]
    return PPO(env=env, seed=100 * seed, device="cpu", **settings), callbacks


def run(task: str, agent: str, seed: int, **changes: Any) -> dict[str, float]:
    (goal, steps), (model, callbacks) = TASKS[task], ppo(task, agent, seed, **changes)
    stop = StopAtReturn(goal)
    model.learn(steps, [*callbacks, stop])
    return {
        "steps_to_goal": model.num_timesteps if stop.mean_return >= goal else math.inf,
        "return": round(stop.mean_return, 3),
    }


if __name__ == "__main__":
    print_table(complete("minigrid_exploration", JOBS, run, __doc__))
