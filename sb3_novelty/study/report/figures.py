"""The report's figures."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from sb3_novelty.study.report.published import reference_curves
from sb3_novelty.study.report.results import Result, group
from sb3_novelty.study.report.tables import Row

# Names are the user's, and a pair of dollar signs in one is not a formula.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "pdf.fonttype": 42,
}
_REFERENCE: dict[str, Any] = {"color": "0.6", "linestyle": ":", "linewidth": 1}
_BONUS_POINTS = 200


class Chart(NamedTuple):
    name: str
    caption: str
    figure: Figure | None  # if no run has such figures


class Painter:
    """Gives each agent one colour in every figure. :param label: Names an agent under a protocol."""

    def __init__(self, results: list[Result], label: Callable[[str, str], str]) -> None:
        self._games, self._label = group(results, lambda result: result.game), label
        names = dict.fromkeys(label(run.agent, run.protocol) for run in sorted(results, key=lambda run: run.has_bonus))
        self._styles: dict[str, dict[str, Any]] = {
            name: {"color": colormaps["tab10"](order % 10), "linestyle": ("-", "--", "-.")[order // 10 % 3]}
            for order, name in enumerate(names)
        }

    def curves(self) -> Iterator[Chart]:
        spread = "A line is the mean of the seeds that have come that far, and its band spans them."
        plots: list[tuple[str, str, str, Callable[[Result], pd.Series]]] = [
            ("scores", "score", f"The mean score of each evaluation. {spread}", lambda run: run.scores),
            ("scores_relative", "score / the run's best", "The same, divided by each run's maximum.", _relative),
            ("bonus", "bonus for a step", "The mean bonus.", _logged("bonus_mean")),
            ("bonus_share", "share of the reward", "The bonus's share of the reward.", _logged("bonus_share")),
            (
                "forward_loss",
                "loss",
                "The forward model's loss (for rnd, the predictor's).",
                _logged("forward_loss", "predictor_loss"),
            ),
            ("autoencoder_loss", "loss", "The autoencoder's loss at its latest fit.", _logged("autoencoder_loss")),
            (
                "variance_explained",
                "share of the variance",
                "What it explains of recent frames.",
                _logged("variance_explained"),
            ),
            ("speed", "steps a second", "The speed after the warm-up, evaluations included.", _cost("steps_per_second")),
            ("memory", "GB", "The process's resident memory, between checkpoints.", _cost("resident_gb")),
        ]
        for name, unit, caption, series in plots:
            yield Chart(name, caption, self._by_game(series, unit, with_reference=name == "scores"))

    def _by_game(self, series: Callable[[Result], pd.Series], unit: str, with_reference: bool) -> Figure | None:
        lines: dict[str, dict[str, list[pd.Series]]] = {}
        for game, runs in self._games.items():
            for run in runs:
                if len(values := series(run).dropna()):
                    lines.setdefault(game, {}).setdefault(self._label(run.agent, run.protocol), []).append(values)
        if not lines:
            return None
        columns = min(len(lines), 3)
        rows = math.ceil(len(lines) / columns)
        legend = {name: style for name, style in self._styles.items() if any(name in agents for agents in lines.values())}
        figure = Figure(figsize=(10 if columns > 1 else 7, 2.7 * rows + 0.6 + 0.07 * len(legend)), layout="constrained")
        for place, (game, agents) in enumerate(lines.items()):
            axes = figure.add_subplot(
                rows, columns, place + 1, title=game, xlabel="steps", ylabel="" if place % columns else unit
            )
            for name, seeds in agents.items():
                _draw_band(axes, pd.concat(seeds, axis=1).sort_index(), self._styles[name])
            if with_reference and len(reference := reference_curves(game).loc[: axes.dataLim.x1]) > 1:
                axes.plot(reference.index, reference.to_numpy(), **_REFERENCE)
                legend["nnabla-rl's DQN, each seed"] = _REFERENCE
            axes.update_datalim([(0, 0)])
            axes.autoscale_view()
            axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(6, steps=[1, 2, 5, 10]))
        handles = [Line2D([], [], **style) for style in legend.values()]
        across = max(min(int(figure.get_figwidth() * 13) // (max(map(len, legend)) + 8), 5), 1)
        figure.legend(handles, list(legend), loc="outside lower center", ncols=across, frameon=False)
        return figure

    def means(self, rows: list[Row]) -> Chart:
        chart = Chart("interquartile_means", "A dot without a bar has too few seeds for an interval.", None)
        if not rows:
            return chart
        figure = Figure(figsize=(7, 0.8 + 0.3 * len(rows)), layout="constrained")
        axes = figure.add_subplot(xlabel="interquartile mean (0 is random, 1 is human)", ylim=(len(rows) - 0.5, -0.5))
        names = [self._label(row["agent"], row["protocol"]) for row in rows]
        for place, (row, name) in enumerate(zip(rows, names, strict=True)):
            colour = self._styles[name]["color"]
            axes.plot(row["value"], place, "o", color=colour)
            if row["low"] is not None:
                axes.hlines(place, row["low"], row["high"], color=colour, linewidth=5, alpha=0.35)
        axes.set_yticks(range(len(rows)), names)
        return chart._replace(figure=figure)


def _draw_band(axes: Axes, seeds: pd.DataFrame, style: dict) -> None:
    # Seeds log at different steps once they have been resumed.
    seeds = seeds.set_axis(range(seeds.shape[1]), axis=1).interpolate("index", limit_area="inside")
    axes.plot(seeds.index, seeds.mean(axis=1), marker="." if len(seeds) < 15 else None, linewidth=1.3, **style)
    axes.fill_between(seeds.index, seeds.min(axis=1), seeds.max(axis=1), color=style["color"], alpha=0.15, linewidth=0)


def _relative(run: Result) -> pd.Series:
    # A maximum of 0 or less, as in early Pong, would turn the curve over.
    return run.scores / run.scores.max() if run.scores.max() > 0 else run.scores[:0]


def _cost(name: str) -> Callable[[Result], pd.Series]:
    return lambda run: run.costs_by_epoch()[name]


def _logged(*names: str) -> Callable[[Result], pd.Series]:
    def series(run: Result) -> pd.Series:
        values = next((run.bonus[name] for name in names if name in run.bonus), pd.Series(dtype=float))
        if len(values) <= _BONUS_POINTS:
            return values
        # A power of two, so that seeds of about the same length share their bins.
        width = 2 ** math.ceil(math.log2(values.index[-1] / _BONUS_POINTS))
        return values.groupby((values.index // width + 0.5) * width).mean()

    return series
