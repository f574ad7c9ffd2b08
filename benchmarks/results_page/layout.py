"""What the page's parts share."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_novelty.study.report.published import reference_curves

Table = list[list[str]]  # the first row is the header


def panels_by_step(titles: list[str], columns: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, height), layout="constrained")
    rows = -(-len(titles) // columns)
    panels = [figure.add_subplot(rows, columns, place, title=title, xlabel="steps") for place, title in enumerate(titles, 1)]
    for axes in panels:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure, panels


def draw_reference(axes: Axes, game: str, until: int) -> None:
    curves = reference_curves(game).loc[:until]
    lines = axes.plot(curves.index, curves.to_numpy(), color="0.6", linestyle=":", linewidth=1)
    lines[0].set_label("nnabla-rl's DQN, each seed")
