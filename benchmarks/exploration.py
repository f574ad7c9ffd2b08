"""Does the bonus explore? ``python -m benchmarks.exploration`` runs what docs/data/exploration.csv lacks, and draws it.

Delete that file to measure everything again.
"""

import argparse
import csv
import functools
import re
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch as th

from benchmarks import deep_sea, sparse_ppo, unvisited

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = DOCS / "data" / "exploration.csv"
METHODS = ["ae", "dae", "rnd", "icm", "random"]
AGENTS = {
    "no bonus": None,
    **{method: {"method": method} for method in METHODS},
    "dae, shuffled": {"shuffle": True},
    "dae, beta 0.01": {"beta": 0.01},
    "dae, beta 1": {"beta": 1},
    "dae, max, beta 0.5": {"scale": "max", "beta": 0.5},
}
PROOF = ["no bonus", *METHODS, "dae, shuffled"]
ALTERNATIVES = [agent for agent in AGENTS if agent not in PROOF]
# The defaults were tuned on other seeds than these.
JOBS = [
    *(("deep sea", agent, seed) for agent in PROOF for seed in range(10)),
    *(("frozen lake", agent, seed) for agent in PROOF for seed in range(5)),
    *(("mountain car", agent, seed) for agent in ("no bonus", "dae") for seed in range(5)),
    *((task, agent, seed) for task in ("deep sea", "frozen lake") for agent in ALTERNATIVES for seed in range(5)),
    *((game, method, 1) for game in unvisited.POSITION_BYTE for method in METHODS),
]


@functools.lru_cache(maxsize=1)
def recording(game: str, seed: int) -> tuple:
    return unvisited.record_random_play(game, unvisited.TRAINING_STEPS + unvisited.HELD_OUT_STEPS, seed)


def run(task: str, agent: str, seed: int) -> dict[str, float]:
    th.set_num_threads(1)
    if task == "deep sea":
        return deep_sea.dive(AGENTS[agent], seed)
    if task in sparse_ppo.TASKS:
        return {"share_at_goal": sparse_ppo.share_at_goal(task, AGENTS[agent], seed)}
    return unvisited.measure(agent, *recording(task, seed), seed)


def read_results() -> dict[tuple[str, str, int], dict[str, float]]:
    results = defaultdict(dict)
    if RESULTS.exists():
        for task, agent, seed, figure, value in list(csv.reader(RESULTS.read_text().splitlines()))[1:]:
            results[task, agent, int(seed)][figure] = float(value)
    return results


def measure(jobs: list[tuple[str, str, int]], workers: int) -> None:
    RESULTS.parent.mkdir(exist_ok=True)
    with ProcessPoolExecutor(workers) as pool, RESULTS.open("a", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(["task", "agent", "seed", "figure", "value"])
        futures = {pool.submit(run, *job): job for job in jobs}
        for future in as_completed(futures):
            writer.writerows([*futures[future], *figure] for figure in future.result().items())
            print(*futures[future], future.result(), flush=True)


def draw(results: dict) -> None:
    def values(task: str, agent: str) -> np.ndarray:
        name = "episodes_to_goal" if task == "deep sea" else "share_at_goal"
        return np.array([results[task, agent, seed][name] for seed in range(10) if (task, agent, seed) in results])

    plt.rcParams.update({"font.size": 9})
    figure, (sea, lake) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    episodes = np.arange(1501)
    for order, agent in enumerate(PROOF):
        style = {"color": f"C{order - 1}" if order else "black", "linestyle": "-" if agent in METHODS[:4] else "--"}
        # A small offset keeps equal counts visible.
        sea.plot(episodes, (values("deep sea", agent)[:, None] <= episodes).sum(0) + 0.05 * (order - 3), label=agent, **style)
        shares = values("frozen lake", agent)
        lake.scatter(order + np.linspace(-0.25, 0.25, len(shares)), shares, s=18, color=style["color"])
    sea.set(title="Deep Sea 14, DQN", xlabel="episode", ylabel="seeds of 10 that have reached the goal", ylim=(-0.4, 10.4))
    lake.set(
        title="Frozen Lake 8x8, PPO; a dot is a seed", ylabel="share of the last episodes at the goal", ylim=(-0.04, 1.04)
    )
    lake.set_xticks(range(len(PROOF)), [agent.replace(", ", ",\n") for agent in PROOF])
    figure.legend(*sea.get_legend_handles_labels(), loc="outside lower center", ncols=len(PROOF), frameon=False)
    figure.savefig(DOCS / "exploration.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, help="processes; by default, one for each core")
    parser.add_argument("--only", default="", help="run only the jobs whose 'task/agent/seed' matches this regular expression")
    args = parser.parse_args()
    done = read_results()
    measure([job for job in JOBS if job not in done and re.search(args.only, "/".join(map(str, job)))], args.workers)
    draw(read_results())
    print(f"The figures are in {RESULTS}")


if __name__ == "__main__":
    main()
