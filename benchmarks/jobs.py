"""Runs the jobs that a benchmark's CSV file lacks, and adds each one's figures as it ends."""

import argparse
import csv
import multiprocessing
import re
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch as th

DOCS = Path(__file__).parents[1] / "docs"
# A task, an agent and a seed.
Job = tuple[str, str, int]
Results = dict[Job, dict[str, float]]


def read_results(path: Path) -> Results:
    results: Results = defaultdict(dict)
    if path.exists():
        for task, agent, seed, figure, value in list(csv.reader(path.read_text().splitlines()))[1:]:
            results[task, agent, int(seed)][figure] = float(value)
    return dict(results)


def over_seeds(results: Results, task: str, agent: str, figure: str) -> list[float]:
    return [own[figure] for job, own in sorted(results.items()) if job[:2] == (task, agent) and figure in own]


def complete(name: str, jobs: list[Job], run: Callable[[str, str, int], dict[str, float]], description: str) -> Results:
    """Follow the command line, and return all that the file then holds. Delete it to measure everything again."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--workers", type=int, help="one-thread processes; by default, one for each core")
    parser.add_argument("--only", default="", help="run only the jobs whose 'task/agent/seed' matches this regular expression")
    parser.add_argument("--data", type=Path, default=DOCS / "data" / f"{name}.csv")
    args = parser.parse_args()
    done = read_results(args.data)
    missing = [job for job in jobs if job not in done and re.search(args.only, "/".join(map(str, job)))]
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn"), th.set_num_threads, (1,)) as pool:
        futures = {pool.submit(run, *job): job for job in missing}
        for future in as_completed(futures):
            with args.data.open("a", newline="") as file:
                header = [] if file.tell() else [["task", "agent", "seed", "figure", "value"]]
                rows = [[*futures[future], *figure] for figure in future.result().items()]
                csv.writer(file, lineterminator="\n").writerows(header + rows)
            print(*futures[future], future.result(), flush=True)
    return read_results(args.data)


def print_table(results: Results) -> None:
    for task, agent in sorted({job[:2] for job in results}):
        for figure in dict.fromkeys(name for job, own in results.items() if job[:2] == (task, agent) for name in own):
            print(f"{task:24}{agent:22}{figure:24}", *(f"{value:g}" for value in over_seeds(results, task, agent, figure)))
