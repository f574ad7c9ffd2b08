"""Record the finished runs of the six-game sweep, and compare all that are on record, as `sb3-novelty report` does.

python -m benchmarks.six_games runs/six_games
"""

import argparse
from pathlib import Path

import matplotlib
import pandas as pd
import torch as th

from benchmarks.records import bonus_share, scored_runs, write_epochs, write_fresh_games
from benchmarks.results_page import DOCS, markdown_table
from sb3_novelty.study.families import LAST_EPOCHS, Atari
from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.comparison import aggregate_rows, comparison_rows
from sb3_novelty.study.report.figures import STYLE, Painter
from sb3_novelty.study.report.labels import Labels
from sb3_novelty.study.report.published import reference_curves
from sb3_novelty.study.report.results import Result, group
from sb3_novelty.study.report.tables import as_figure

DATA = Path("data", "six_games")
AGENTS, STEPS, FRESH_GAMES = ("nature", "dae"), 20 * EPOCH, 30
PROTOCOL = "NatureAtariWrapper; 10 games every 50,000 steps; epsilon 0.05"
# Freeway's gain would hide a loss on the others, and a game with one seed would leave the mean without an interval.
POOLS = {
    "Bowling, Breakout and Seaquest": {"Bowling", "Breakout", "Seaquest"},
    "All six": {"Bowling", "Breakout", "Enduro", "Freeway", "Qbert", "Seaquest"},
}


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


def read_record(file: Path) -> Result:
    epochs = pd.read_csv(file, index_col="step")
    has_bonus = "bonus_mean" in epochs
    return Result(
        folder=file.parent,
        agent=file.parent.name,
        settings={},
        protocol=PROTOCOL,
        game=file.parent.parent.name,
        family=Atari(),
        seed=int(file.stem.removeprefix("seed")),
        steps=int(epochs.index[-1]),
        finished=True,
        has_bonus=has_bonus,
        scores=epochs["score"],
        returns=pd.Series(dtype=float),
        cells=pd.DataFrame(),
        bonus=epochs.assign(bonus_share=bonus_share) if has_bonus else pd.DataFrame(),
        costs=pd.DataFrame(),
        random_scores=[],
        seconds=None,
        peak_bytes=None,
    )


def read_records(data: Path) -> list[Result]:
    return sorted(map(read_record, data.glob("*/*/seed*.csv")), key=lambda run: (run.game, run.has_bonus, run.seed))


def _interval(row: dict) -> str:
    return "" if row["low"] is None else f"{as_figure(row['low'])} to {as_figure(row['high'])}"


def _each(values: list[float]) -> str:
    return "; ".join(map(as_figure, values))


def game_table(runs: list[Result]) -> list[list[str]]:
    table = [["Game", "Agent", "Score", "95% interval", "Each seed", "Its best agent, in fresh games"]]
    for game, rivals in group(runs, lambda run: run.game).items():
        for row in (rows := comparison_rows(rivals)):
            seeds = [run for run in rivals if run.agent == row["agent"]]
            finals = [run.final_score(row["steps"]) for run in seeds]
            fresh = [pd.read_csv(run.folder / f"best{run.seed}.csv")["score"].mean() for run in seeds]
            table.append([game, f"`{row['agent']}`", as_figure(row["score"]), _interval(row), _each(finals), _each(fresh)])
        end = rows[0]["steps"]
        reference = reference_curves(game).loc[end - LAST_EPOCHS * EPOCH + 1 : end].mean()
        table.append([game, "nnabla-rl's DQN", as_figure(reference.mean()), "", _each(reference.tolist()), ""])
    return table


def pool_table(runs: list[Result]) -> list[list[str]]:
    """A pool is left out until both agents have played all its games."""
    table = [["Games", "Agent", "Interquartile mean", "95% interval"]]
    played = {(run.game, run.agent) for run in runs}
    for name, games in POOLS.items():
        if all((game, agent) in played for game in games for agent in AGENTS):
            means, _ = aggregate_rows([run for run in runs if run.game in games])
            table += [[name, f"`{row['agent']}`", as_figure(row["value"]), _interval(row)] for row in means]
    return table


def draw(runs: list[Result], folder: Path) -> None:
    with matplotlib.rc_context(STYLE):
        for chart in Painter(runs, Labels(runs, []), None).curves():
            if chart.name in ("scores", "bonus_share") and chart.figure is not None:
                chart.figure.savefig(folder / f"six_games_{chart.name}.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, nargs="?", help="the sweep's --out; it may still be training")
    th.set_num_threads(1)
    if sweep := parser.parse_args().sweep:
        record(sweep, DOCS / DATA)
    if not (runs := read_records(DOCS / DATA)):
        raise SystemExit("No run is on record. Give the sweep's --out.")
    print(markdown_table(game_table(runs)), markdown_table(pool_table(runs)), sep="\n")
    draw(runs, DOCS / "results")


if __name__ == "__main__":
    main()
