"""Measure exploration, with or without a bonus, by counting the distinct cells that an agent has reached."""

import hashlib
import math
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_novelty.bonus.log import append_row
from sb3_novelty.bonus.view import ObservationView, batch_of_one
from sb3_novelty.common.run_folder import find_run_folder
from sb3_novelty.common.saved_state import LiveState, attach, attached, require_readable
from sb3_novelty.common.settings import Count, checked

CSV_NAME = "cells.csv"
FORMAT_VERSION = 1
# The cell of Go-Explore (Ecoffet et al., 2019): 11 columns by 8 rows, in 8 shades of grey.
_COLUMNS_AND_ROWS, _SHADES = (11, 8), 8
_STEPS_ACROSS = 20

CellFunction = Callable[[Any, dict[str, Any]], Any]


class CellCountCallback(BaseCallback):
    """Logs ``exploration/cells``, appends it to ``cells.csv``, and keeps the cells in the model's zips.

    The file also has the step of the env's first positive reward.

    :param cell: Gives the cell of one env's observation and ``info``, as numbers or strings, or as tuples or arrays
        of them. A dotted name will do. By default, a cell is a coarse copy of the newest frame or vector.
    :param folder: Where ``cells.csv`` goes. By default, the run's folder, if it has one.
    :param log_every: Steps between its rows.
    """

    @checked
    def __init__(
        self, cell: CellFunction | str | None = None, folder: str | Path | None = None, log_every: Count = 2500
    ) -> None:
        super().__init__()
        try:
            self.cell = pkgutil.resolve_name(cell) if isinstance(cell, str) else cell
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"CellCountCallback's cell {cell!r} cannot be imported ({error}).") from error
        if not (self.cell is None or callable(self.cell)):
            raise TypeError(f"CellCountCallback's cell must be a function of (observation, info), not {cell!r}.")
        self.folder, self.log_every = folder, log_every
        # Digests, so that a cell takes the same memory whatever it is.
        self._seen: set[int] = set()
        self._logged_step: int | None = None
        self.first_reward: float = math.nan

    @property
    def count(self) -> int:
        return len(self._seen)

    def _on_training_start(self) -> None:
        self._normaliser = self.model.get_vec_normalize_env()
        if self.cell is None:
            # Normalised observations drift, and a place that was visited would come to look new.
            env = self.training_env if self._normaliser is None else self._normaliser.venv
            self._view = ObservationView(env)
            self._low, self._span = _grid(self._view.space)
        saved = attached(self.model).get("cells") if self.model.num_timesteps else None
        state = saved.owner.get_state() if isinstance(saved, LiveState) else saved
        if state is not None:
            require_readable("count of cells", state["format_version"], FORMAT_VERSION)
        self._seen = set() if state is None else set(state["digests"].tolist())
        self.first_reward = math.nan if state is None else state["first_reward"]
        attach(self.model, "cells", self)
        folder = find_run_folder(self) if self.folder is None else Path(self.folder)
        self._csv = None if folder is None else folder / CSV_NAME
        if self._csv is not None:
            self._csv.parent.mkdir(parents=True, exist_ok=True)
            if state is None:
                self._csv.unlink(missing_ok=True)
        self._logged_step = self.model.num_timesteps

    def get_state(self) -> dict[str, Any]:
        digests = np.sort(np.fromiter(self._seen, np.uint64))
        return {"format_version": FORMAT_VERSION, "digests": digests, "first_reward": self.first_reward}

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        cell_of = self.cell
        cells = self._default_cells(infos) if cell_of is None else map(cell_of, self._observations(infos), infos, strict=True)
        for cell in cells:
            key = cell.tobytes() if self.cell is None else _as_bytes(cell)
            self._seen.add(int.from_bytes(hashlib.sha256(key).digest()[:8], "little"))
        rewards = zip(infos, self.locals["rewards"], strict=True)
        if math.isnan(self.first_reward) and any(info.get("game_reward", reward) > 0 for info, reward in rewards):
            self.first_reward = self.model.num_timesteps
        self.logger.record("exploration/cells", self.count)
        assert self._logged_step is not None
        if self.model.num_timesteps // self.log_every > self._logged_step // self.log_every:
            self._write_row()
        return True

    def _observations(self, infos: list[dict[str, Any]]) -> Iterator[Any]:
        batch = self.locals["new_obs"]
        for env, info in enumerate(infos):
            own = {key: part[env] for key, part in batch.items()} if isinstance(batch, dict) else batch[env]
            # At an episode's end, the observation is already the next episode's, and the info is not.
            yield info.get("terminal_observation", own)

    def _default_cells(self, infos: list[dict[str, Any]]) -> Iterable[np.ndarray]:
        seen = self._view(self.locals["new_obs"] if self._normaliser is None else self._normaliser.get_original_obs())
        for env, info in enumerate(infos):
            if "terminal_observation" in info and self._normaliser is None:
                seen[env] = self._view(batch_of_one(info["terminal_observation"]))[0]
        if seen.ndim == 4:
            return map(coarse_frame, seen)
        steps = 4 * np.arcsinh(seen) if self._span is None else (seen - self._low) * (_STEPS_ACROSS / self._span)
        return np.floor(steps).astype(np.int16)

    def _on_training_end(self) -> None:
        if self._logged_step is not None and self.model.num_timesteps > self._logged_step:
            self._write_row()

    def _write_row(self) -> None:
        self._logged_step = self.model.num_timesteps
        if self._csv is not None:
            append_row(self._csv, self.model.num_timesteps, {"cells": self.count, "first_reward": self.first_reward})


def _grid(space: spaces.Space) -> tuple[Any, Any]:
    """The lower bounds and the spans of a vector. Without any, its cells are a quarter wide near 0, and wider further out."""
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f" and np.abs([space.low, space.high]).max() < 1e6):
        return None, None
    return space.low.ravel(), np.where(space.high > space.low, space.high - space.low, 1).ravel()


def coarse_frame(image: np.ndarray) -> np.ndarray:
    """:param image: uint8, of shape (channels, height, width)."""
    grey = image[0] if len(image) == 1 else image.mean(0).astype(np.uint8)
    return cv2.resize(grey, _COLUMNS_AND_ROWS, interpolation=cv2.INTER_AREA) // (256 // _SHADES)


def _as_bytes(cell: Any) -> bytes:
    """The same for equal cells in any process, which Python's own hash is not."""
    if isinstance(cell, tuple | list):
        return repr([_as_bytes(part) for part in cell]).encode()
    if isinstance(cell, str | bytes | None):
        return repr(cell).encode()
    values = np.asarray(cell)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"A cell must be made of numbers, strings, tuples and arrays, not {cell!r}.")
    if values.dtype.kind == "f":
        # Rounding gives -0.0 as well as 0.0, and adding 0 makes them one.
        return (values.astype(np.float64) + 0).tobytes()
    return values.astype(np.int64).tobytes()
