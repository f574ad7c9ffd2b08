"""Each run's curves and single figures by name, for the report's figures and for users' own."""

import math

import numpy as np
import pandas as pd

from sb3_novelty.study.report.results import Result, comparable, group

_RETURN_POINTS = 50


def training_returns(run: Result) -> pd.Series:
    """The mean return of the episodes that end in each span of steps, at the span's end."""
    # A power of two, so that seeds of about the same length share their spans.
    width = 2 ** math.ceil(math.log2(max(run.steps, _RETURN_POINTS) / _RETURN_POINTS))
    return run.returns.groupby(np.minimum(-(-run.returns.index.to_numpy(int) // width) * width, run.steps)).mean()


def coverage(run: Result) -> pd.Series:
    return run.cells.get("cells", pd.Series(dtype=float))


def as_frame(results: list[Result]) -> pd.DataFrame:
    """A ``score`` is taken at the length that the env's runs share, and a run that is not yet that long has none."""
    pieces = []
    for rivals in group(results, lambda run: (run.game, run.protocol)).values():
        pooled, horizon = comparable(rivals)
        for run in rivals:
            curves = {
                "score": pd.Series({horizon: run.final_score(horizon)} if run in pooled else {}, dtype=float),
                "first_reward": pd.Series({run.steps: run.first_reward()}),
                "evaluation": run.scores,
                "training_return": training_returns(run),
                "cells": coverage(run),
                **dict(run.bonus.items()),
            }
            columns = {
                "measure": np.repeat(list(curves), [*map(len, curves.values())]),
                "step": np.concatenate([curve.index.to_numpy(int) for curve in curves.values()]),
                "value": np.concatenate([curve.to_numpy(float) for curve in curves.values()]),
            }
            pieces.append(
                pd.DataFrame({"env": run.game, "agent": run.agent, "protocol": run.protocol, "seed": run.seed, **columns})
            )
    return pd.concat(pieces).dropna(subset="value").reset_index(drop=True)
