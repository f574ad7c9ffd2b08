"""Put the finished runs of the six-game sweep on record in docs/data, and redraw docs/results.md.

python -m benchmarks.six_games runs/six_games
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch as th

from benchmarks import results_page
from benchmarks.jobs import DOCS
from benchmarks.records import scored_runs, write_epochs, write_fresh_games
from benchmarks.results_page.six_games import AGENTS, DATA, PROTOCOL, STEPS
from sb3_novelty.study.report.results import Result

FRESH_GAMES = 30


def _epochs_file(run: Result, data: Path) -> Path:
    return data / run.game / run.agent / f"seed{run.seed}.csv"


def _goes_on_from_its_record(run: Result, data: Path) -> bool:
    if run.steps <= STEPS or not (file := _epochs_file(run, data)).exists():
        return False
    recorded = pd.read_csv(file, index_col="step")["score"]
    return bool(np.allclose(run.scores.reindex(recorded.index), recorded))


def record(sweep: Path, data: Path) -> None:
    """A record is two small files, so the seeds can be trained on different machines.

    A recorded run that is trained further adds its later epochs. Its fresh games stay those of its first 1M steps' best agent.
    """
    runs = [run for run in scored_runs(sweep) if run.finished or run.steps > STEPS]
    if not runs:
        raise SystemExit(f"{sweep} has no finished run. Give the sweep's --out.")
    for run in runs:
        is_planned = run.steps == STEPS or _goes_on_from_its_record(run, data)
        if run.agent not in AGENTS or run.protocol != PROTOCOL or not is_planned:
            found = f"{run.agent} for {run.steps:,} steps, with {run.protocol}"
            raise SystemExit(f"{run.folder} is {found}. Train it by the command in docs/results.md, or move it away.")
    for run in runs:
        file = _epochs_file(run, data)
        file.parent.mkdir(parents=True, exist_ok=True)
        if run.steps == STEPS:
            write_fresh_games(run, FRESH_GAMES, file.with_name(f"best{run.seed}.csv"))
        # The epochs come last, as they mark the record as whole.
        write_epochs(run, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out; it may still be training")
    th.set_num_threads(1)
    record(parser.parse_args().sweep, DOCS / DATA)
    results_page.redraw(DOCS)


if __name__ == "__main__":
    main()
