"""Condense the full-length Seaquest sweep into the CSV files behind docs/results.md, and redraw that page.

python -m benchmarks.seaquest runs/seaquest
"""

import argparse
from pathlib import Path

import pandas as pd
import torch as th
from tqdm import trange

from benchmarks import results_page
from examples.surfacings import play_game
from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.results import Result, read_results
from sb3_novelty.study.watch.player import Player

# Far from the seeds of a run's envs, which count up from the run's own.
FRESH_SEED = 1000
BONUS_FIGURES = ["bonus_mean", "game_reward_mean", "top_tenth_share", "normaliser", "variance_explained", "forward_vs_copy"]


def bonus_by_epoch(log: pd.DataFrame) -> pd.DataFrame:
    """Means over the steps, since the first rows of the log cover fewer than the rest."""
    steps = log.index.to_series().diff().bfill()
    epoch_end = -(-log.index // EPOCH) * EPOCH
    figures = log[BONUS_FIGURES]
    return figures.mul(steps, axis=0).groupby(epoch_end).sum() / figures.notna().mul(steps, axis=0).groupby(epoch_end).sum()


def epochs(run: Result) -> pd.DataFrame:
    costs = run.costs_by_epoch.drop(columns="steps_per_second").rename(columns={"steps": "timed_steps"})
    table = run.scores.to_frame("score").join(costs)
    return (table.join(bonus_by_epoch(run.bonus)) if len(run.bonus) else table).rename_axis("step")


def score_best_agent(run: Result, games: int, file: Path) -> None:
    """Games that an earlier best agent played are dropped, and those of this one are not played again."""
    player = Player(run.folder.parent, best=True, seed=FRESH_SEED, with_bonus=False)
    step = player.model.num_timesteps
    if file.exists():
        known = pd.read_csv(file)
        if known["step"][0] == step and len(known) >= games:
            return
        file.unlink()
    if games:
        played = [{"step": step, **play_game(player)} for _ in trange(games, desc=run.agent, disable=None)]
        pd.DataFrame(played).to_csv(file, index=False)


def record_peaks(peaks: dict[str, float], file: Path) -> None:
    """Agents that another sweep trained keep their rows, as they keep their other files."""
    known = pd.read_csv(file, index_col="agent")["peak_gb"].to_dict() if file.exists() else {}
    pd.Series(known | peaks, name="peak_gb").to_csv(file, index_label="agent", float_format="%.3f")


def collect(sweep: Path, games: int, data: Path) -> None:
    problems: list[tuple[Path, str]] = []
    runs = [run for run in read_results(sweep, problems) if (run.game, run.seed) == ("Seaquest", 0) and len(run.scores)]
    if problems or not runs:
        raise SystemExit(": ".join(map(str, problems[0])) if problems else f"{sweep} has no scored Seaquest run of seed 0.")
    data.mkdir(parents=True, exist_ok=True)
    for run in runs:
        epochs(run).to_csv(data / f"{run.agent}.csv", float_format="%.6g")
        score_best_agent(run, games, data / f"{run.agent}_best.csv")
    record_peaks({run.agent: run.peak_bytes / 1e9 for run in runs}, data / "peak_memory.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out; it may still be training")
    parser.add_argument("--games", type=int, default=100, help="fresh games for each best agent; 0 plays none")
    args = parser.parse_args()
    th.set_num_threads(1)
    collect(args.sweep, args.games, results_page.DOCS / results_page.DATA)
    results_page.redraw(results_page.DOCS)


if __name__ == "__main__":
    main()
