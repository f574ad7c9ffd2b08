"""The tables and figures of the presets on six games, by the code of `sb3-novelty report`."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.records import bonus_share
from benchmarks.results_page.layout import Table, panels_by_step
from sb3_novelty.study.families import Atari
from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.comparison import aggregate_rows, comparison_rows
from sb3_novelty.study.report.figures import Painter
from sb3_novelty.study.report.labels import Labels
from sb3_novelty.study.report.published import reference_final_scores
from sb3_novelty.study.report.results import Result, group
from sb3_novelty.study.report.tables import as_figure

DATA = Path("data", "six_games")
PRESETS = ("nature", "dae")
# How the README's figure draws each agent on record. The last is no preset, and is named as `sweep --set` names it.
AGENTS = {
    "nature": {"color": "C0", "label": "plain DQN"},
    "dae": {"color": "C1", "label": "DQN with the bonus"},
    "dae n_steps=5": {"color": "C2", "label": "DQN with the bonus and five-step returns"},
}
STEPS = 20 * EPOCH
PROTOCOL = "NatureAtariWrapper; 10 games every 50,000 steps; epsilon 0.05"
# Freeway's gain would hide a loss on the others, and a game with one seed would leave the mean without an interval.
POOLS = {
    "Bowling, Breakout and Seaquest": {"Bowling", "Breakout", "Seaquest"},
    "All six": {"Bowling", "Breakout", "Enduro", "Freeway", "Qbert", "Seaquest"},
}


def read_record(file: Path, until: int | None) -> Result:
    epochs = pd.read_csv(file, index_col="step").loc[:until]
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
        returns=epochs["training_score"],
        cells=pd.DataFrame(),
        bonus=epochs.assign(bonus_share=bonus_share) if has_bonus else pd.DataFrame(),
        costs=pd.DataFrame(),
        random_scores=[],
        seconds=None,
        peak_bytes=None,
    )


def read_records(data: Path, until: int | None = STEPS) -> list[Result]:
    """:param until: Some runs were trained further, and the comparison leaves that out. ``None``: whole runs."""
    runs = [read_record(file, until) for file in data.glob("*/*/seed*.csv")]
    return sorted(runs, key=lambda run: (run.game, list(AGENTS).index(run.agent), run.seed))


def _interval(row: dict) -> str:
    return "" if row["low"] is None else f"{as_figure(row['low'])} to {as_figure(row['high'])}"


def _each(values: list[float]) -> str:
    return "; ".join(map(as_figure, values))


def game_table(runs: list[Result]) -> Table:
    table = [["Game", "Agent", "Score", "95% interval", "Each seed", "Its best agent, in fresh games"]]
    for game, rivals in group(runs, lambda run: run.game).items():
        for row in (rows := comparison_rows(rivals)):
            seeds = [run for run in rivals if run.agent == row["agent"]]
            finals = [run.final_score(row["steps"]) for run in seeds]
            fresh = [pd.read_csv(run.folder / f"best{run.seed}.csv")["score"].mean() for run in seeds]
            table.append([game, f"`{row['agent']}`", as_figure(row["score"]), _interval(row), _each(finals), _each(fresh)])
        reference = reference_final_scores(game, rows[0]["steps"])
        table.append([game, "nnabla-rl's DQN", as_figure(reference.mean()), "", _each(reference.tolist()), ""])
    return table


def pool_table(runs: list[Result]) -> Table:
    """A pool is left out until both presets have played all its games."""
    table = [["Games", "Agent", "Interquartile mean", "95% interval"]]
    played = {(run.game, run.agent) for run in runs}
    for name, games in POOLS.items():
        if all((game, agent) in played for game in games for agent in PRESETS):
            means, _ = aggregate_rows([run for run in runs if run.game in games and run.agent in PRESETS])
            table += [[name, f"`{row['agent']}`", as_figure(row["value"]), _interval(row)] for row in means]
    return table


def draw_freeway(runs: list[Result]) -> Figure:
    """The README's figure, with a line for each seed."""
    titles = ["Crossings in a training game", "Crossings in an evaluation game", "The bonus's share of the reward"]
    figure, (training, evaluation, share) = panels_by_step(titles, 3, 3.1)
    for run in runs:
        style = AGENTS[run.agent]
        training.plot(run.returns, **style)
        evaluation.plot(run.scores, **style)
        if run.has_bonus:
            share.plot(run.bonus["bonus_share"], **style)
    share.set_ylim(0, 1.05)
    share.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in figure.axes:
        axes.set_xlim(left=0)
    lines = {line.get_label(): line for line in training.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines), frameon=False)
    return figure


def draw_values(values: pd.DataFrame) -> Figure:
    """:param values: What ``benchmarks.freeway_values`` prints."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    titles = {"value": "The largest Q-value", "up": "How often the agent would go up"}
    for place, (column, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(1, 2, place, title=title, xlabel="moves from the kerb")
        for step, agent in values.groupby("step"):
            axes.plot(agent["distance"], agent[column], label=f"after {round(step, -4):,} steps")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(handles=list(axes.lines), loc="outside right center", frameon=False)
    return figure


def tables(docs: Path) -> dict[str, Table]:
    runs = read_records(docs / DATA)
    return {"games": game_table(runs), "pools": pool_table(runs)}


def figures(docs: Path) -> dict[str, Figure]:
    runs = read_records(docs / DATA)
    scores = next(chart.figure for chart in Painter(runs, Labels(runs, []), None).curves() if chart.name == "scores")
    return {
        "six_games_scores": scores,
        "freeway": draw_freeway([run for run in read_records(docs / DATA, until=None) if run.game == "Freeway"]),
        "freeway_values": draw_values(pd.read_csv(docs / "data" / "freeway_values.csv")),
    }
