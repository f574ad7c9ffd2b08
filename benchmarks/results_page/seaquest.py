"""The tables and figures of the 5M-step Seaquest runs, and of the check on Breakout."""

from collections.abc import Callable
from operator import itemgetter
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, NullFormatter

from benchmarks.records import bonus_share
from benchmarks.results_page.layout import Table, draw_reference, panels_by_step
from sb3_novelty.study.families import LAST_EPOCHS
from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.published import published_scores, reference_curves, reference_final_scores

DATA = Path("data", "seaquest")
FULL_LENGTH = 100 * EPOCH
COLOURS = {"nature": "C0", "dae_report": "C1", "ae_report": "C2"}
MICHIGAN_NAMES = {"nature": "DQN", "ae_report": "autoencoder", "dae_report": "denoising autoencoder"}
MICHIGAN_PAPER = "Chockalingam et al."

Runs = dict[str, pd.DataFrame]


def read_tables(data: Path, suffix: str = "") -> Runs:
    files = {agent: data / f"{agent}{suffix}.csv" for agent in COLOURS}
    return {agent: pd.read_csv(file, index_col="step") for agent, file in files.items() if file.exists()}


def _curve_cells(scores: pd.Series, final: float) -> list[str]:
    spread = f"{scores.mean():,.0f} ± {scores.std(ddof=0):,.0f}"
    return [_millions(scores.index[-1]), spread, f"{final:,.0f}", f"{scores.max():,.0f}"]


def _fresh_cell(games: pd.Series, scores: pd.Series) -> str:
    spread, step = f"{games.mean():,.0f} ± {games.std():,.0f}", games.index[0]
    return spread if step == scores.idxmax() else f"{spread} (from {_millions(step)}, not the best epoch)"


def score_table(runs: Runs, best_games: Runs) -> Table:
    rows = [["Agent", "Steps", "All epochs", "Last 10", "Best epoch", "Best agent, fresh games"]]
    for agent, run in runs.items():
        fresh = _fresh_cell(best_games[agent]["score"], run["score"]) if agent in best_games else ""
        final = run["score"].loc[run.index[-1] - LAST_EPOCHS * EPOCH + 1 :].mean()
        rows.append([f"**[`{agent}`]({DATA}/{agent}.csv)**", *_curve_cells(run["score"], final), fresh])
    reference, finals = reference_curves("Seaquest"), reference_final_scores("Seaquest", FULL_LENGTH)
    rows += [[f"nnabla-rl's DQN, seed {seed}", *_curve_cells(reference[seed], finals[seed]), ""] for seed in reference]
    for row in published_scores("Seaquest").sort_values("source", kind="stable").itertuples():
        spread = f"{row.average:,.0f}" + ("" if pd.isna(row.deviation) else f" ± {row.deviation:,.0f}")
        best = "" if pd.isna(row.best) else f"{row.best:,.0f}"
        rows.append([f"{row.source}, {row.agent}", _millions(row.steps), spread, "", best, ""])
    return rows


def surfacing_table(best_games: Runs) -> Table:
    rows = [["Best agent of", "From step", "Games", "Surfacings a game", "With oxygen taken", "Games with oxygen taken"]]
    for agent, games in best_games.items():
        counts = f"{games['surfacings'].mean():.2f}", f"{games['refills'].mean():.2f}", f"{(games['refills'] > 0).mean():.0%}"
        rows.append([f"[`{agent}`]({DATA}/{agent}_best.csv)", _millions(games.index[0]), str(len(games)), *counts])
    return rows


def bonus_table(runs: Runs) -> Table:
    steps = [2 * EPOCH, *range(20 * EPOCH, FULL_LENGTH + 1, 20 * EPOCH)]
    shares = {agent: bonus_share(run) for agent, run in runs.items() if "bonus_mean" in run}
    steps = [step for step in steps if any(step in share.index for share in shares.values())]
    rows = [["The bonus's share in the epoch up to", *map(_millions, steps)]]
    for agent, share in shares.items():
        rows.append([f"`{agent}`", *(f"{100 * share[step]:.2g}%" if step in share.index else "" for step in steps)])
    return rows


def speed(epochs: pd.DataFrame) -> pd.Series:
    """After the warm-up. By the CPU's time, which other work on the machine adds little to."""
    return (epochs["timed_steps"] / epochs["cpu_seconds"]).iloc[1:]


def cost_table(runs: Runs, peaks: pd.Series) -> Table:
    rows = [["Agent", "Steps", "Wall time", "CPU time", "Steps a CPU second, median epoch", "Peak memory"]]
    for agent, run in runs.items():
        hours = [f"{run[name].sum() / 3600:.1f} h" for name in ("seconds", "cpu_seconds")]
        rows.append([f"`{agent}`", _millions(run.index[-1]), *hours, f"{speed(run).median():.0f}", f"{peaks[agent]:.2f} GB"])
    return rows


def _millions(steps: int) -> str:
    return f"{steps / 1e6:g}M"


def draw_scores(runs: Runs) -> Figure:
    figure, panels = panels_by_step(list(runs), min(len(runs), 2), 0.4 + 3 * -(-len(runs) // 2))
    published = published_scores("Seaquest").query("source == @MICHIGAN_PAPER").set_index("agent")
    top = 1.05 * max(published["best"].max(), *(run["score"].max() for run in runs.values()))
    for axes, (agent, run) in zip(panels, runs.items(), strict=True):
        axes.plot(run["score"], color=COLOURS[agent], linewidth=1.3)
        draw_reference(axes, "Seaquest", FULL_LENGTH)
        if agent in MICHIGAN_NAMES:
            for name, line in [("average", "--"), ("best", "-.")]:
                level = published.loc[MICHIGAN_NAMES[agent], name]
                axes.axhline(
                    level, color="black", linestyle=line, linewidth=0.8, label=f"the Michigan paper's {name} for this agent"
                )
        axes.set(xlim=(0, FULL_LENGTH), ylim=(0, top), ylabel="mean score of 10 games")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_by_agent(runs: Runs, plots: dict[str, Callable[[pd.DataFrame], pd.Series]]) -> Figure:
    """:param plots: Each panel's title, and what it shows of a run."""
    figure, panels = panels_by_step(list(plots), len(plots), 3.1)
    for axes, series in zip(panels, plots.values(), strict=True):
        for agent, run in runs.items():
            axes.plot(series(run), color=COLOURS[agent], linewidth=1.3, label=agent)
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.set_xlim(left=0)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def draw_bonus(runs: Runs) -> Figure:
    plots = {
        "The bonus's share of the reward": bonus_share,
        "The normaliser": itemgetter("normaliser"),
        "Variance explained": itemgetter("variance_explained"),
    }
    figure = draw_by_agent({agent: run for agent, run in runs.items() if "bonus_mean" in run}, plots)
    share, normaliser, _ = figure.axes
    # Each encoder's codes have a scale of their own, so the normalisers are orders of magnitude apart.
    normaliser.set_yscale("log")
    normaliser.yaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    share.set_yscale("log")
    share.yaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{100 * value:g}%"), minor_formatter=NullFormatter())
    return figure


def draw_breakout(data: Path) -> Figure:
    figure, (axes,) = panels_by_step(["Breakout"], 1, 2.8)
    figure.set_figwidth(6)
    for file in sorted(data.glob("breakout_seed*.csv")):
        axes.plot(pd.read_csv(file, index_col="step"), linewidth=1.3, label=f"nature, seed {file.stem.rpartition('seed')[2]}")
    draw_reference(axes, "Breakout", 20 * EPOCH)
    axes.set_ylabel("mean score of 5 games")
    axes.legend(frameon=False)
    return figure


def tables(docs: Path) -> dict[str, Table]:
    runs, best_games = read_tables(docs / DATA), read_tables(docs / DATA, "_best")
    peaks = pd.read_csv(docs / DATA / "peak_memory.csv", index_col="agent")["peak_gb"]
    return {
        "scores": score_table(runs, best_games),
        "surfacings": surfacing_table(best_games),
        "bonus": bonus_table(runs),
        "costs": cost_table(runs, peaks),
    }


def figures(docs: Path) -> dict[str, Figure]:
    runs = read_tables(docs / DATA)
    costs = {"Steps a CPU second, evaluations included": speed, "Resident memory, GB": itemgetter("resident_gb")}
    return {
        "scores": draw_scores(runs),
        "bonus": draw_bonus(runs),
        "costs": draw_by_agent(runs, costs),
        "breakout": draw_breakout(docs / "data"),
    }
