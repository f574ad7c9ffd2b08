"""Sweep, report and watch. :func:`load_results` gives a report's data to your own code."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def load_results(folder: str | Path, window: int | None = None) -> pd.DataFrame:
    """Every figure of every run under a folder, one to a row.

    The columns are ``env``, ``agent``, ``protocol``, ``seed``, ``measure``, ``step`` and ``value``.

    :param window: The last steps of a run, whose evaluations give its ``score``.
    """
    # The runs of a sweep import this package too, and need none of this.
    from sb3_novelty.common.hooks import say
    from sb3_novelty.study.report.measures import as_frame
    from sb3_novelty.study.report.results import require_results

    _, results, problems = require_results(Path(folder), window)
    for path, problem in problems:
        say(f"{path}: {problem}")
    return as_frame(results)
