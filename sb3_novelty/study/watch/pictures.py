"""Stills: the first layer's filters, their responses, the most novel moments, and where the agent has been."""

from pathlib import Path

import numpy as np
import torch as th
from matplotlib.figure import Figure
from torch import nn

from sb3_novelty.study.watch.player import Moment, Player

_MOMENTS = 6


class MostNovel:
    """The moments with the largest bonuses so far, one for each event.

    :param apart: Steps that are closer than this are one event, such as one death.
    """

    def __init__(self, apart: int) -> None:
        self._apart = apart
        self.moments: list[Moment] = []

    def consider(self, moment: Moment) -> None:
        if not moment.bonus:
            return
        nearby = [other for other in self.moments if moment.step - other.step < self._apart]
        if all(moment.bonus > (other.bonus or 0) for other in nearby):
            kept = [other for other in self.moments if moment.step - other.step >= self._apart]
            self.moments = sorted([*kept, moment], key=lambda other: -(other.bonus or 0))[:_MOMENTS]


def as_rgb(image: np.ndarray) -> np.ndarray:
    """:param image: As the bonus sees it: (channels, height, width)."""
    return (image if len(image) == 3 else image[[-1] * 3]).transpose(1, 2, 0)


def with_heat(image: np.ndarray, heat: np.ndarray | None, player: Player) -> np.ndarray:
    """Full red is where a twentieth of the frame would hold an error of the normaliser's size, so frames compare."""
    if heat is None or player.bonus is None:
        return as_rgb(image)
    share = np.minimum(heat * heat.size / 20 / (player.bonus.formula.normaliser or 1), 0.7)[..., None]
    return (as_rgb(image) * (1 - share) + share * np.array([255, 0, 0])).astype(np.uint8)


def _grid(title: str, rows: int, columns: int, cell: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(columns * cell[0], 6), rows * cell[1] + 0.5), layout="constrained")
    figure.suptitle(title, fontsize=11)
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    return figure, grid


def save_first_layer(player: Player, moment: Moment, folder: Path) -> None:
    layer = next((module for module in player.model.policy.modules() if isinstance(module, nn.Conv2d)), None)
    if layer is None or isinstance(moment.stack, dict):
        return
    with th.no_grad():
        filters, responses = layer.weight.detach().numpy(), layer(th.from_numpy(moment.stack) / 255).relu().numpy()

    title = "The first layer's filters, each over its frames from the oldest to the newest. Red is positive."
    figure, grid = _grid(title, -(-len(filters) // 4), 4, (2.4, 0.7))
    for number, (weights, axes) in enumerate(zip(filters, grid.flat, strict=False), 1):
        axes.text(-1.5, weights.shape[1] / 2, f"    {number}", ha="right", va="center", fontsize=9)
        strip = np.hstack([*np.pad(weights, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)])
        axes.imshow(strip, cmap="RdBu_r", vmin=-np.abs(filters).max(), vmax=np.abs(filters).max())
    figure.savefig(folder / "filters.png")

    title = f"The frames at step {moment.step:,}, and each filter's response to them. Brighter is more active."
    figure, grid = _grid(title, 1 - (-len(responses) // 8), 8, (1.2, 1.2))
    for picture, axes in [*zip(moment.stack, grid[0], strict=False), *zip(responses, grid[1:].flat, strict=False)]:
        axes.imshow(picture, cmap="gray", vmin=0, vmax=picture.max() or 1)
    figure.savefig(folder / "responses.png")


def save_most_novel(player: Player, moments: list[Moment], path: Path) -> None:
    columns = []
    for moment in moments:
        assert moment.transition is not None
        before, _, after = moment.transition
        pictures = {f"step {moment.step:,}: {moment.bonus:.2g}": moment.screen}
        if after.ndim == 4:
            heat, rebuilt = player.error_map(moment.transition), player.reconstruction(after)
            pictures["before"] = as_rgb(before[0])
            pictures["after" if heat is None else "after, with the error"] = with_heat(after[0], heat, player)
            pictures |= {} if rebuilt is None else {"reconstructed": as_rgb(rebuilt[0])}
        columns.append(pictures)
    figure, grid = _grid("The most novel moments", len(columns[0]), len(columns), (1.8, 1.9))
    for pictures, column in zip(columns, grid.T, strict=True):
        for (title, picture), axes in zip(pictures.items(), column, strict=True):
            axes.imshow(picture)
            axes.set_title(title, fontsize=9)
    figure.savefig(path)


def save_places(player: Player, screen: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(6, 5), layout="constrained")
    if (heat := player.scene.draw_places(figure.add_subplot(title="Where the agent has been"), screen)) is not None:
        figure.colorbar(heat, label="steps")
    figure.savefig(path)
