"""Condense the full-length Seaquest sweep into the CSV files behind docs/results.md, and redraw that page.

python -m benchmarks.seaquest runs/seaquest
"""

import argparse
from pathlib import Path

import pandas as pd
import torch as th

from benchmarks import results_page
from benchmarks.jobs import DOCS
from benchmarks.records import scored_runs, write_epochs, write_fresh_games
from benchmarks.results_page.seaquest import DATA
from examples.surfacings import play_game


def record_peaks(peaks: dict[str, float], file: Path) -> None:
    """Agents that another sweep trained keep their rows, as they keep their other files."""
    known = pd.read_csv(file, index_col="agent")["peak_gb"].to_dict() if file.exists() else {}
    pd.Series(known | peaks, name="peak_gb").to_csv(file, index_label="agent", float_format="%.3f")


def collect(sweep: Path, games: int, data: Path) -> None:
    runs = [run for run in scored_runs(sweep) if (run.game, run.seed) == ("Seaquest", 0)]
    if not runs:
        raise SystemExit(f"{sweep} has no scored Seaquest run of seed 0.")
    data.mkdir(parents=True, exist_ok=True)
    for run in runs:
        write_epochs(run, data / f"{run.agent}.csv")
        write_fresh_games(run, games, data / f"{run.agent}_best.csv", play_game)
    record_peaks({run.agent: run.peak_bytes / 1e9 for run in runs}, data / "peak_memory.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out; it may still be training")
    parser.add_argument("--games", type=int, default=100, help="fresh games for each best agent; 0 plays none")
    args = parser.parse_args()
    th.set_num_threads(1)
    collect(args.sweep, args.games, DOCS / DATA)
    results_page.redraw(DOCS)


if __name__ == "__main__":
    main()
