"""Small tasks, and new places in Atari frames: ``python -m benchmarks.exploration``

The figures go to docs/data/exploration.csv, and the plot to docs/exploration.png.
"""

import functools

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import deep_sea, sparse_ppo, unvisited
from benchmarks.jobs import DOCS, Results, complete, over_seeds, print_table

METHODS = ["ae", "dae", "rnd", "icm", "counts"]
AGENTS = {
    "no bonus": None,
    **{method: {"method": method} for method in [*METHODS, "random"]},
    "dae, shuffled": {"shuffle": True},
    "counts, unscaled": {"method": "counts", "scale": "none"},
}
# The defaults were tuned on other seeds than these.
JOBS = [
    *(("deep sea", agent, seed) for agent in AGENTS for seed in range(10)),
    *((task, "dae", seed) for task in list(deep_sea.SET_UPS)[1:] for seed in range(10)),
    *(("deep sea 24", agent, seed) for agent in ("counts", "counts, unscaled") for seed in range(10)),
    *(("frozen lake", agent, seed) for agent in AGENTS for seed in range(5)),
    *(("mountain car", agent, seed) for agent in ("no bonus", "dae") for seed in range(5)),
    *((game, method, 1) for game in unvisited.POSITION_BYTE for method in ("dae", "ae", "rnd", "random")),
]


@functools.lru_cache(maxsize=1)
def recording(game: str, seed: int) -> tuple:
    return unvisited.record_random_play(game, unvisited.TRAINING_STEPS + unvisited.HELD_OUT_STEPS, seed)


def run(task: str, agent: str, seed: int) -> dict[str, float]:
    if task in deep_sea.SET_UPS:
        return deep_sea.dive(AGENTS[agent], seed, **deep_sea.SET_UPS[task])
    if task in sparse_ppo.TASKS:
        return {"share_at_goal": sparse_ppo.share_at_goal(task, AGENTS[agent], seed)}
    return unvisited.measure(agent, *recording(task, seed), seed)


def draw(results: Results) -> None:
    def values(task: str, agent: str) -> np.ndarray:
        name = "episodes_to_goal" if task == "deep sea" else "share_at_goal"
        return np.array(over_seeds(results, task, agent, name))

    plt.rcParams.update({"font.size": 9})
    figure, (sea, lake) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    episodes, agents = np.arange(1501), [agent for agent in AGENTS if len(values("deep sea", agent))]
    for order, agent in enumerate(agents):
        style = {"color": f"C{order - 1}" if order else "black", "linestyle": "-" if agent in METHODS else "--"}
        # A small offset keeps equal counts visible.
        sea.plot(
            episodes,
            (values("deep sea", agent)[:, None] <= episodes).sum(0) + 0.05 * (order - len(agents) // 2),
            label=agent,
            **style,
        )
        shares = values("frozen lake", agent)
        lake.scatter(order + np.linspace(-0.25, 0.25, len(shares)), shares, s=18, color=style["color"])
    sea.set(title="Deep Sea 14, DQN", xlabel="episode", ylabel="seeds of 10 that have reached the goal", ylim=(-0.4, 10.4))
    lake.set(
        title="Frozen Lake 8x8, PPO; a dot is a seed", ylabel="share of the last episodes at the goal", ylim=(-0.04, 1.04)
    )
    lake.set_xticks(range(len(agents)), [agent.replace(", ", ",\n") for agent in agents])
    figure.legend(*sea.get_legend_handles_labels(), loc="outside lower center", ncols=len(agents), frameon=False)
    figure.savefig(DOCS / "exploration.png", dpi=100)


if __name__ == "__main__":
    found = complete("exploration", JOBS, run, __doc__)
    print_table(found)
    draw(found)
