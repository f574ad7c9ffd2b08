"""Put the finished runs of the six-game sweep on record in docs/data, and redraw docs/results.md.

python -m benchmarks.six_games runs/six_games
"""

import argparse
from pathlib import Path

import torch as th

from benchmarks import results_page
from benchmarks.jobs import DOCS
from benchmarks.records import scored_runs, write_epochs, write_fresh_games
from benchmarks.results_page.six_games import AGENTS, DATA, PROTOCOL
from sb3_novelty.study.games import EPOCH

STEPS, FRESH_GAMES = 20 * EPOCH, 30


def record(sweep: Path, data: Path) -> None:
    """A record is two small files, so the seeds can be trained on different machines."""
    runs = [run for run in scored_runs(sweep) if run.finished]
    if not runs:
        raise SystemExit(f"{sweep} has no finished run. Give the sweep's --out.")
    for run in runs:
        if run.agent not in AGENTS or (run.steps, run.protocol) != (STEPS, PROTOCOL):
            found = f"{run.agent} for {run.steps:,} steps, with {run.protocol}"
            raise SystemExit(f"{run.folder} is {found}. Train it by the command in docs/results.md, or move it away.")
    for run in runs:
        folder = data / run.game / run.agent
        folder.mkdir(parents=True, exist_ok=True)
        # The epochs come last, as they mark the record as whole.
        write_fresh_games(run, FRESH_GAMES, folder / f"best{run.seed}.csv")
        write_epochs(run, folder / f"seed{run.seed}.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out; it may still be training")
    th.set_num_threads(1)
    record(parser.parse_args().sweep, DOCS / DATA)
    results_page.redraw(DOCS)


if __name__ == "__main__":
    main()
