"""Draw a moment of play: the game, the agent's values, what the autoencoder keeps, and the recent bonuses."""

import functools
import math
from collections import deque

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sb3_novelty.study.watch.pictures import as_rgb, with_heat
from sb3_novelty.study.watch.player import Moment, Player

_HEIGHT, _VALUES_WIDTH, _BONUS_WIDTH = 448, 272, 368
_MOST_VALUES = 18
_PICTURE = 168
_HISTORY = 2 * _PICTURE
_INK, _DIM, _BAR, _MARK, _BACKGROUND = "#eeeeee", "#999999", "#4c8fc7", "#ffb14e", "#161616"


@functools.cache
def _glyph(character: str) -> tuple[Image.Image, float]:
    """Its picture and its width. Setting the type anew would be most of a frame's time."""
    font, picture = ImageFont.load_default(12), Image.new("L", (16, 16))
    ImageDraw.Draw(picture).text((0, 0), character, 255, font)
    return picture, font.getlength(character)


class Canvas:
    def __init__(self, player: Player) -> None:
        self._player = player
        self._action_names = player.scene.action_names()[:_MOST_VALUES]
        self._bonuses: deque[float] = deque(maxlen=_HISTORY)

    def draw(self, moment: Moment) -> Image.Image:
        height, width, _ = moment.screen.shape
        zoom = min((_HEIGHT - 28) / height, 640 / width)
        # A video's sides must be multiples of 16.
        left = max(16 * math.ceil(width * zoom / 16), 320)
        self._image = Image.new("RGB", (left + _VALUES_WIDTH + _BONUS_WIDTH * bool(self._player.bonus), _HEIGHT), _BACKGROUND)
        self._pen = ImageDraw.Draw(self._image)
        self._text(8, 7, f"{self._player.env_id}, step {moment.step:,}")
        self._paste(moment.screen, 0, 28, (int(width * zoom), int(height * zoom)))
        self._draw_values(moment, left + 14)
        if moment.bonus is not None:
            self._bonuses.append(moment.bonus)
            self._draw_frames(moment, left + _VALUES_WIDTH + 12)
            self._draw_bonuses(left + _VALUES_WIDTH + 12)
        return self._image

    def _text(self, x: float, y: int, text: str, colour: str = _INK) -> None:
        for character in text:
            glyph, width = _glyph(character)
            self._pen.bitmap((round(x), y), glyph, colour)
            x += width

    def _paste(self, pixels: np.ndarray, x: int, y: int, size: tuple[int, int]) -> None:
        self._image.paste(Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST), (x, y))

    def _draw_values(self, moment: Moment, left: int) -> None:
        is_choice = np.ndim(moment.action) == 0
        self._text(left, 7, self._player.value_name + "; orange is the action taken" * is_choice)
        values = self._player.values(moment)
        # Actions differ by little, so the bars span the lowest to the highest.
        lengths = 2 + 88 * (values - values.min()) / (np.ptp(values) or 1)
        for action, name in enumerate(self._action_names[: len(values)]):
            top, taken = 32 + 23 * action, is_choice and action == moment.action
            self._text(left, top, name, _MARK if taken else _DIM)
            self._text(left + 96, top, f"{values[action]:.3f}", _MARK if taken else _INK)
            self._pen.rectangle((left + 150, top + 2, left + 150 + lengths[action], top + 13), _MARK if taken else _BAR)

    def _draw_frames(self, moment: Moment, left: int) -> None:
        assert moment.transition is not None
        seen = moment.transition.next_observations
        self._text(left, 200, f"Error: {moment.error:.3g}, times {moment.episodic:.3g} for this episode", _DIM)
        if seen.ndim != 4:
            return
        heat, rebuilt = self._player.error_map(moment.transition), self._player.reconstruction(seen)
        self._text(left, 7, "What the bonus sees" if heat is None else "The error, in red")
        self._paste(with_heat(seen[0], heat, self._player), left, 28, (_PICTURE, _PICTURE))
        if rebuilt is not None:
            self._text(left + _PICTURE + 8, 7, "The reconstruction")
            self._paste(as_rgb(rebuilt[0]), left + _PICTURE + 8, 28, (_PICTURE, _PICTURE))

    def _draw_bonuses(self, left: int) -> None:
        top, bottom, peak = 262, _HEIGHT - 30, max(self._bonuses) or 1
        self._text(left, top - 42, f"Bonus: {self._bonuses[-1]:.2g}")
        self._text(left, top - 18, f"{peak:.2g}", _DIM)
        self._text(left, bottom + 6, f"the last {_HISTORY} steps", _DIM)
        for y in (top, bottom):
            self._pen.line((left, y, left + _HISTORY, y), "#444444")
        start = left + _HISTORY - len(self._bonuses)
        self._pen.line([(start + x, bottom - (bottom - top) * bonus / peak) for x, bonus in enumerate(self._bonuses)], _MARK)
