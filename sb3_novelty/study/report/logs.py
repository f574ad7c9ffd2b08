"""Read a run's CSV files, as the run wrote them or as a spreadsheet has saved them again."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd


def read_table(path: Path, required: list[str], problems: list[tuple[Path, str]]) -> pd.DataFrame:
    """:param problems: Gets a note if the last line is left out."""
    whole_lines, _, rest = path.read_text(encoding="utf-8-sig").rpartition("\n")
    if rest.strip(", \t"):
        problems.append((path, "its last line is left out, as it has no line end and so may be cut off"))
    # A monitor's first line is a comment.
    text = re.sub(r'(?m)^(\s*"?#\{.*|[, \t]*)$\n?', "", whole_lines)
    if not text:
        return pd.DataFrame(columns=required, dtype=float)
    rows = pd.read_csv(io.StringIO(text), index_col=False, skipinitialspace=True)
    rows.columns = [name.strip().lower() for name in rows.columns]
    for name in required:
        if name not in rows or np.isnan(rows[name].to_numpy(float)).any():
            raise ValueError(f"the column {name!r} is missing, or has an empty cell; columns must be separated by commas")
    return rows


def read_log(path: Path, problems: list[tuple[Path, str]]) -> pd.DataFrame:
    """A file with a row of figures for some steps, indexed by step."""
    rows = read_table(path, ["step"], problems).astype(float).set_index("step")
    # Where the step falls back, the run was resumed in place, and the later rows stand.
    steps = rows.index.to_numpy(float)
    later_minimum = np.minimum.accumulate(np.append(steps, np.inf)[::-1])[::-1][1:]
    return rows[steps < later_minimum]


def read_costs(path: Path, problems: list[tuple[Path, str]]) -> pd.DataFrame:
    """The steps and seconds since the row before, so that the parts of a run can be joined, and the memory."""
    if len(rows := read_log(path, problems)) < 2:
        return pd.DataFrame()
    spans = rows[["seconds", "cpu_seconds"]].assign(steps=rows.index).diff()
    return spans.assign(resident_bytes=rows["resident_bytes"]).iloc[1:]


def read_episodes(path: Path, problems: list[tuple[Path, str]]) -> np.ndarray:
    """One env's monitor file, as a row for each episode: the env's own steps at its end, and its return."""
    rows = read_table(path, ["r", "l"], problems)
    return np.column_stack([rows["l"].to_numpy(float).cumsum(), rows["r"].to_numpy(float)])
