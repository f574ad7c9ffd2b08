"""Read the zoo's run folders, whatever state they are in, and join those that are parts of one run."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_novelty.bonus import cells
from sb3_novelty.bonus.log import CSV_NAME
from sb3_novelty.common.run_folder import FORMAT_VERSION, read_json, read_record, read_zoo_file
from sb3_novelty.common.saved_state import require_readable
from sb3_novelty.resume.history import EVALUATIONS_NAME, RETIRED_EVALUATIONS_NAME
from sb3_novelty.study.games import EPOCH
from sb3_novelty.study.report.logs import read_costs, read_episodes, read_log
from sb3_novelty.study.usage import HISTORY_NAME, USAGE_NAME
from sb3_novelty.study.zoo_config import ATARI_WRAPPER, parts, settings_of
from sb3_novelty.study.zoo_folders import find_zoo_folders

_FRAME_SKIP = 4


@dataclass(eq=False)
class Segment:
    """One zoo folder. ``scores``, ``returns``, ``bonus``, ``cells`` and ``costs`` are indexed by step."""

    folder: Path
    args: dict[str, Any]
    config: dict[str, Any]
    record: dict[str, Any] = field(default_factory=dict)
    usage: dict[str, Any] = field(default_factory=dict)
    scores: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    returns: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    bonus: pd.DataFrame = field(default_factory=pd.DataFrame)
    costs: pd.DataFrame = field(default_factory=pd.DataFrame)
    parent: Segment | None = None
    is_branch: bool = False
    first_step: int = 0  # what to add to its own step count

    def chain(self) -> list[Segment]:
        """The run up to here, oldest first."""
        chain = [self]
        while chain[0].parent is not None:
            chain.insert(0, chain[0].parent)
        return chain


def read_segments(root: Path, problems: list[tuple[Path, str]]) -> list[Segment]:
    """:param problems: Gets each file that cannot be used, and why."""

    def attempt[Content](path: Path, read: Callable[[Path], Content], otherwise: Content) -> Content:
        try:
            return read(path) if path.exists() else otherwise
        except Exception as error:  # half a file fails in many ways, and none of them may stop the other runs
            problems.append((path, f"left out, as it is damaged or being written ({type(error).__name__}: {error})"))
            return otherwise

    segments = []
    for folder in find_zoo_folders(root):
        if (segment := attempt(folder, _read_settings, None)) is not None:
            segment.usage = attempt(folder / USAGE_NAME, read_json, {})
            for name in (RETIRED_EVALUATIONS_NAME, EVALUATIONS_NAME):
                segment.scores = attempt(folder / name, _read_scores, segment.scores)
            segment.bonus = attempt(folder / CSV_NAME, lambda path: read_log(path, problems), segment.bonus)
            segment.cells = attempt(folder / cells.CSV_NAME, lambda path: read_log(path, problems), segment.cells)
            segment.costs = attempt(folder / HISTORY_NAME, lambda path: read_costs(path, problems), segment.costs)
            monitors = sorted(folder.glob("*.monitor.csv"))
            by_env = [attempt(path, lambda path: read_episodes(path, problems), np.empty((0, 2))) for path in monitors]
            segment.returns = _returns(segment, by_env) if by_env else segment.returns
            segments.append(segment)
    _link(segments, lambda path: attempt(path, _steps_in_zip, None))
    for segment in segments:
        if segment.parent is not None and not segment.first_step:
            # A monitor counts from the start of its own process.
            segment.returns.index += segment.parent.record.get("progress", {}).get("steps", 0)
    return segments


def _read_settings(folder: Path) -> Segment:
    args, config, record = read_zoo_file(folder, "args.yml"), read_zoo_file(folder, "config.yml"), read_record(folder)
    # The zoo sorts both, and these come after all the keys that we need.
    if "wandb_tags" not in (args or {}) or "policy" not in (config or {}):
        raise ValueError("args.yml or config.yml is cut off")
    require_readable("run", record.get("format_version", 0), FORMAT_VERSION)
    assert args is not None and config is not None
    return Segment(folder, args, config, record)


def _read_scores(path: Path) -> pd.Series:
    with np.load(path) as evaluations:
        scores = pd.Series(evaluations["results"].mean(1), evaluations["timesteps"], float)
    if not np.isfinite(scores).all():
        raise ValueError("a score is not finite")
    return scores


def _returns(segment: Segment, by_env: list[np.ndarray]) -> pd.Series:
    """Each training episode's return, at the step of the run at which it ended."""
    # Under an Atari wrapper, a monitor counts frames.
    skip = 1 if settings_of(parts(segment.config, "env_wrapper"), ATARI_WRAPPER) is None else _FRAME_SKIP
    ends, returns = np.concatenate(by_env).T
    return pd.Series(returns, np.ceil(ends * len(by_env) / skip).astype(int)).sort_index(kind="stable")


def _steps_in_zip(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        return int(json.loads(archive.read("data"))["num_timesteps"])


def _link(segments: list[Segment], steps_in_zip: Callable[[Path], int | None]) -> None:
    """Find the folder that each ``-i`` came from. The path is as the user typed it, and the folders may have moved since."""
    by_name: dict[str, list[Segment]] = {}
    for segment in segments:
        by_name.setdefault(segment.folder.name, []).append(segment)
    for segment in segments:
        loaded = Path(segment.args["trained_agent"] or "")
        depth = next((depth for depth, part in reversed(list(enumerate(loaded.parts))) if part in by_name), None)
        if depth is None:
            continue
        named = Path(*loaded.parts[: depth + 1])
        candidates = [
            other
            for other in by_name[named.name]
            if other.args["env"] == segment.args["env"] and segment not in other.chain() and _is_named(other, segment, named)
        ]
        parent = max(candidates, key=lambda other: other.folder.parent == segment.folder.parent, default=None)
        if parent is not None and "run_id" in parent.record and "ResumeCallback" in str(segment.config.get("callback")):
            segment.parent = parent
        elif parent is not None and (steps := steps_in_zip(parent.folder.joinpath(*loaded.parts[depth + 1 :]))) is not None:
            # Without ResumeCallback, the zoo counts from 0 again.
            segment.parent, segment.first_step = parent, steps


def _is_named(parent: Segment, child: Segment, named: Path) -> bool:
    if "parent" in child.record:
        return parent.record.get("run_id") == child.record["run_id"]
    # Nearly every log folder has a run that ends in _1, so the log folder's own name must agree too.
    as_written = Path(parent.args["log_folder"], parent.args["algo"], parent.folder.name)
    return all(a == b for a, b in zip(as_written.parts[:-4:-1], named.parts[:-4:-1], strict=False))


def joined(chain: list[Segment], name: str) -> Any:
    """The chain's figures of that name, on one step count. Where parts overlap, the later one stands."""
    pieces: list[Any] = []
    offset = 0
    for segment in chain:
        offset += segment.first_step
        piece = getattr(segment, name)
        if len(piece):
            piece = piece.set_axis(piece.index.astype(int) + offset)
            if name == "costs":
                pieces = [_costs_until(earlier, piece.index[0] - int(piece["steps"].iloc[0])) for earlier in pieces]
            last_kept = offset if segment.first_step else piece.index[0] - 1
            pieces = [*(earlier[earlier.index <= last_kept] for earlier in pieces), piece]
    return pd.concat(pieces) if pieces else getattr(chain[0], name)


def _costs_until(costs: pd.DataFrame, step: int) -> pd.DataFrame:
    """A checkpoint can fall between two rows. The later row then keeps its share of the time up to there."""
    kept = costs[costs.index - costs["steps"] < step]
    ends = np.minimum(kept.index, step)
    steps = kept["steps"] - (kept.index - ends)
    times = {name: kept[name] * steps / kept["steps"] for name in ("seconds", "cpu_seconds")}
    return kept.assign(steps=steps, **times).set_axis(ends)


def warm_up_scores(segment: Segment) -> list[float]:
    """The whole games that ended before learning began. SB3 plays them uniformly at random, under the run's own protocol."""
    if segment.args["trained_agent"] or not isinstance(warm_up := segment.config.get("learning_starts"), int | float):
        return []
    return segment.returns[segment.returns.index <= min(warm_up, EPOCH)].tolist()
