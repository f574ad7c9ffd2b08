"""The report's figures."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from sb3_novelty.study.families import Atari
from sb3_novelty.study.report import measures, statistics
from sb3_novelty.study.report.comparison import Row, suites
from sb3_novelty.study.report.labels import Labels
from sb3_novelty.study.report.published import reference_curves
from sb3_novelty.study.report.results import Result, comparable, group

# Names are the user's, and a pair of dollar signs in one is not a formula.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "pdf.fonttype": 42,
}
_REFERENCE: dict[str, Any] = {"color": "0.6", "linestyle": ":", "linewidth": 1}
_LOGGED_POINTS = 200
_GRID_SETTING = re.compile(r" ([\w.]+)=(.*?)(?= [\w.]+=|$)")

Curve = Callable[[Result], pd.Series]


class Chart(NamedTuple):
    name: str
    caption: str
    figure: Figure | None  # if no run has such figures


class Painter:
    """Gives each agent one colour in every figure.

    :param size: Of each figure, in inches. ``None``: to suit its panels.
    """

    def __init__(self, results: list[Result], labels: Labels, size: tuple[float, float] | None) -> None:
        self._results, self._labels, self._size = results, labels, size
        self._games = group(results, lambda result: result.game)
        self._styles = _styles(
            [labels.agent(run.agent, run.protocol) for run in sorted(results, key=lambda run: run.has_bonus)]
        )

    def curves(self) -> Iterator[Chart]:
        spread = "A line is the mean of the seeds that have come that far, and its band is the mean's 95% interval."
        plots: list[tuple[str, str, str, Curve]] = [
            ("scores", "score", f"The mean score of each evaluation. {spread}", lambda run: run.scores),
            ("scores_relative", "score / the run's best", "The same, divided by each run's maximum.", _relative),
            ("training_returns", "return", "The env's own return in training, without the bonus.", measures.training_returns),
            ("coverage", "distinct cells", "The cells that the agent has reached in training.", measures.coverage),
            ("bonus", "bonus for a step", "The mean bonus.", _logged("bonus_mean")),
            ("bonus_share", "share of the reward", "The bonus's share of the reward.", _logged("bonus_share")),
            (
                "forward_loss",
                "loss",
                "The forward model's or the predictor's loss.",
                _logged("forward_loss", "predictor_loss"),
            ),
            ("autoencoder_loss", "loss", "The autoencoder's loss at its latest fit.", _logged("autoencoder_loss")),
            (
                "variance_explained",
                "share of the variance",
                "What it explains of recent steps.",
                _logged("variance_explained"),
            ),
            ("speed", "steps a second", "The speed after the warm-up, evaluations included.", _cost("steps_per_second")),
            ("memory", "GB", "The process's resident memory, between checkpoints.", _cost("resident_gb")),
        ]
        for name, unit, caption, curve in plots:
            yield Chart(name, caption, self._by_game(curve, unit, with_reference=name == "scores"))

    def _panels(self, titles: list[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
        columns = min(len(titles), 3)
        rows = math.ceil(len(titles) / columns)
        usual = 10 if columns > 1 else 7, 2.7 * rows + 0.6 + 0.07 * len(self._styles)
        figure = Figure(figsize=self._size or usual, layout="constrained")
        return figure, [
            figure.add_subplot(
                rows, columns, place + 1, title=title, xlabel=x_label, ylabel="" if place % columns else y_label
            )
            for place, title in enumerate(titles)
        ]

    def _by_game(self, curve: Curve, unit: str, with_reference: bool) -> Figure | None:
        lines: dict[str, dict[str, list[pd.Series]]] = {}
        for game, runs in self._games.items():
            for run in runs:
                if len(values := curve(run).dropna()):
                    lines.setdefault(game, {}).setdefault(self._labels.agent(run.agent, run.protocol), []).append(values)
        if not lines:
            return None
        legend = {name: style for name, style in self._styles.items() if any(name in agents for agents in lines.values())}
        figure, panels = self._panels([*map(self._labels.env, lines)], "steps", unit)
        for axes, (game, agents) in zip(panels, lines.items(), strict=True):
            for name, seeds in agents.items():
                _draw_band(axes, seeds, self._styles[name])
            has_reference = with_reference and isinstance(self._games[game][0].family, Atari)
            if has_reference and len(reference := reference_curves(game).loc[: axes.dataLim.x1]) > 1:
                axes.plot(reference.index, reference.to_numpy(), **_REFERENCE)
                legend["nnabla-rl's DQN, each seed"] = _REFERENCE
            axes.update_datalim([(0, 0)], updatey=axes.dataLim.y0 >= 0)
            axes.autoscale_view()
            axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator("auto", steps=[1, 2, 5, 10]))
        return _with_legend(figure, legend)

    def means(self, rows: list[Row]) -> Chart:
        chart = Chart("interquartile_means", "A dot without a bar has too few seeds for an interval.", None)
        if not rows:
            return chart
        figure = Figure(figsize=self._size or (7, 0.8 + 0.3 * len(rows)), layout="constrained")
        axes = figure.add_subplot(xlabel="interquartile mean of the normalised scores", ylim=(len(rows) - 0.5, -0.5))
        names = [self._labels.agent(row["agent"], row["protocol"]) for row in rows]
        for place, (row, name) in enumerate(zip(rows, names, strict=True)):
            colour = self._styles[name]["color"]
            axes.plot(row["value"], place, "o", color=colour)
            if row["low"] is not None:
                axes.hlines(place, row["low"], row["high"], color=colour, linewidth=5, alpha=0.35)
        axes.set_yticks(range(len(rows)), names)
        return chart._replace(figure=figure)

    def profiles(self) -> Chart:
        chart = Chart(
            "profiles", "Performance profiles, with 95% intervals. A line that is higher everywhere is better.", None
        )
        scores = {
            self._labels.agent(agent, suite.protocol): suite.normalised(agent)
            for suite in suites(self._results)
            for agent in (suite.finals if suite.anchors else ())
        }
        if not scores:
            return chart
        figure, (axes,) = self._panels([""], "normalised score", "share of runs that reach it")
        every = np.concatenate([seeds for games in scores.values() for seeds in games])
        thresholds = np.linspace(min(every.min(), 0), every.max() + 0.02 * (np.ptp([*every, 0]) or 1), 200)
        for name, games in scores.items():
            shares, low, high = statistics.performance_profile(games, thresholds)
            axes.plot(thresholds, shares, linewidth=1.3, **self._styles[name])
            axes.fill_between(thresholds, low, high, color=self._styles[name]["color"], alpha=0.15, linewidth=0)
        return chart._replace(figure=_with_legend(figure, {name: self._styles[name] for name in scores}))

    def grids(self) -> Iterator[Chart]:
        """A sweep's ``--set`` writes each setting into the agent's name."""
        # For each setting, env, rest of the name and value, the seeds' scores.
        scores: dict[str, dict[str, dict[str, dict[str, list[float]]]]] = {}
        for (game, protocol), rivals in group(self._results, lambda run: (run.game, run.protocol)).items():
            pooled, horizon = comparable(rivals)
            for run in pooled:
                for found in _GRID_SETTING.finditer(run.agent):
                    rest = self._labels.agent(run.agent.replace(found[0], "", 1), protocol)
                    lines = scores.setdefault(found[1], {}).setdefault(game, {})
                    lines.setdefault(rest, {}).setdefault(found[2], []).append(run.final_score(horizon))
        for setting, games in scores.items():
            values = sorted({value for lines in games.values() for line in lines.values() for value in line}, key=_by_size)
            if len(values) < 2:
                continue
            styles = _styles([name for lines in games.values() for name in lines])
            figure, panels = self._panels([*map(self._labels.env, games)], setting, "score")
            for axes, lines in zip(panels, games.values(), strict=True):
                axes.set_xticks(range(len(values)), values)
                for name, line in lines.items():
                    # Side by side, so that no interval hides another.
                    shift = 0.3 * (list(styles).index(name) + 0.5) / len(styles) - 0.15
                    places = [place + shift for place, value in enumerate(values) if value in line]
                    means, low, high = np.array([statistics.mean(np.array(line[v])) for v in values if v in line], float).T
                    axes.plot(places, means, marker="o", **styles[name])
                    axes.vlines(places, low, high, color=styles[name]["color"], linewidth=3, alpha=0.35)
            yield Chart(f"grid_{setting}", f"The score against {setting}, with 95% intervals.", _with_legend(figure, styles))


def _styles(names: list[str]) -> dict[str, dict[str, Any]]:
    return {
        name: {"color": colormaps["tab10"](order % 10), "linestyle": ("-", "--", "-.")[order // 10 % 3]}
        for order, name in enumerate(dict.fromkeys(names))
    }


def _with_legend(figure: Figure, styles: dict[str, dict[str, Any]]) -> Figure:
    handles = [Line2D([], [], **style) for style in styles.values()]
    across = max(min(int(figure.get_figwidth() * 13) // (max(map(len, styles)) + 8), 5), 1)
    figure.legend(handles, list(styles), loc="outside lower center", ncols=across, frameon=False)
    return figure


def _by_size(value: str) -> tuple[float, str]:
    return np.nan_to_num(pd.to_numeric(value, errors="coerce"), nan=np.inf), value


def _draw_band(axes: Axes, seeds: list[pd.Series], style: dict) -> None:
    # Seeds log at different steps once they have been resumed.
    steps = np.unique(np.concatenate([seed.index for seed in seeds]))
    curves = np.array([np.interp(steps, seed.index, seed, left=np.nan, right=np.nan) for seed in seeds])
    axes.plot(steps, np.nanmean(curves, 0), marker="." if len(steps) < 15 else None, linewidth=1.3, **style)
    if len(seeds) >= statistics.MIN_SEEDS:
        axes.fill_between(steps, *statistics.mean_band(curves), color=style["color"], alpha=0.15, linewidth=0)


def _relative(run: Result) -> pd.Series:
    # A maximum of 0 or less, as in early Pong, would turn the curve over.
    return run.scores / run.scores.max() if isinstance(run.family, Atari) and run.scores.max() > 0 else run.scores[:0]


def _cost(name: str) -> Curve:
    return lambda run: run.costs_by_epoch[name]


def _logged(*names: str) -> Curve:
    def curve(run: Result) -> pd.Series:
        values = next((run.bonus[name] for name in names if name in run.bonus), pd.Series(dtype=float))
        if len(values) <= _LOGGED_POINTS:
            return values
        # A power of two, so that seeds of about the same length share their bins.
        width = 2 ** math.ceil(math.log2(values.index[-1] / _LOGGED_POINTS))
        return values.groupby((values.index // width + 0.5) * width).mean()

    return curve
