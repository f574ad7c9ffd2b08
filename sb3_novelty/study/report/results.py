"""Whole runs, each named by its agent and its protocol, so that only like is pooled with like."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_novelty.common.run_folder import read_json
from sb3_novelty.study.families import Family, family_of
from sb3_novelty.study.games import EPOCH, short_name
from sb3_novelty.study.report.reading import Segment, joined, read_segments, warm_up_scores
from sb3_novelty.study.zoo_config import ATARI_WRAPPER, BONUS, depends_on_total, differing, flatten, parts, settings_of
from sb3_novelty.study.zoo_folders import SETTINGS_NAME, require_exists

# These change neither what is learnt nor how it is scored. The wrappers of the env are the protocol's.
_NOT_THE_AGENT = re.compile(
    r"n_timesteps|env_wrapper|env_kwargs|callback\..*(Resume|Usage|Novelty|CellCount)Callback|.*\.precision$"
)


@dataclass(eq=False)
class Result:
    """:param game: The env's name. :param window: The scoring window, unless it is the family's."""

    folder: Path
    agent: str
    settings: dict[str, Any]
    protocol: str
    game: str
    family: Family
    seed: int
    steps: int
    finished: bool
    has_bonus: bool
    scores: pd.Series
    returns: pd.Series
    cells: pd.DataFrame
    bonus: pd.DataFrame
    costs: pd.DataFrame
    random_scores: list[float]
    seconds: float | None
    peak_bytes: int | None
    window: int | None = None

    @property
    def scored_steps(self) -> int:
        return int(self.scores.index[-1]) if len(self.scores) else 0

    def final_score(self, horizon: int, window: int | None = None) -> float:
        """The mean of the evaluations in the window that ends at that step, or the last one if the window has none."""
        steps, window = self.scores.index.to_numpy(), window or self.window or self.family.scoring_window(horizon)
        end = max(int(np.searchsorted(steps, horizon, "right")), 1)
        return float(self.scores.to_numpy()[min(int(np.searchsorted(steps, horizon - window, "right")), end - 1) : end].mean())

    def first_reward(self) -> float:
        """The step of the first positive reward: infinity if there has been none, and NaN if the run has not logged it."""
        if "first_reward" not in self.cells or self.cells.empty:
            return np.nan
        return float(np.nan_to_num(self.cells["first_reward"].min(), nan=np.inf, posinf=np.inf))

    @functools.cached_property
    def costs_by_epoch(self) -> pd.DataFrame:
        """Each epoch's time and its largest sample of the memory, at its last step. The speed leaves the warm-up out."""
        sums = ["steps", "seconds", "cpu_seconds"]
        if self.costs.empty:
            return pd.DataFrame(columns=[*sums, "resident_gb", "steps_per_second"], dtype=float)
        spans = self.costs.assign(step=self.costs.index).set_axis((self.costs.index - 1) // EPOCH)
        epochs = spans.groupby(level=0)
        learning = spans[spans["step"] - spans["steps"] >= self.settings.get("learning_starts", 0)].groupby(level=0).sum()
        costs = epochs[sums].sum()
        costs["resident_gb"] = epochs["resident_bytes"].max() / 1e9
        # A run may pass its last whole epoch by a few steps, whose time is mostly the last save's.
        timed = learning[learning["steps"] >= 0.1 * learning["steps"].max()]
        costs["steps_per_second"] = timed["steps"] / timed["seconds"]
        return costs.set_axis(epochs["step"].max())


def group[Key: Hashable](results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def comparable(results: list[Result]) -> tuple[list[Result], int]:
    """The runs to pool, and the step to cut them at: the shortest finished run's last evaluation, or else the shortest's."""
    scored = [result for result in results if result.scored_steps]
    horizon = min((result.scored_steps for result in [result for result in scored if result.finished] or scored), default=0)
    return [result for result in scored if result.scored_steps >= horizon], horizon


def require_results(folder: Path, window: int | None) -> tuple[Path, list[Result], list[tuple[Path, str]]]:
    """The folder's full path, its runs, and each file that could not be used as it is, with the reason."""
    root, problems = require_exists(folder), list[tuple[Path, str]]()
    if not (results := read_results(root, problems)):
        cause = f"{problems[0][0]} was {problems[0][1]}" if problems else "Give a sweep's --out, or the zoo's --log-folder"
        raise ValueError(f"{root} holds no run to report. {cause}.")
    for result in results:
        result.window = window
    return root, results, problems


def read_results(root: Path, problems: list[tuple[Path, str]]) -> list[Result]:
    segments = read_segments(root, problems)
    sound = []
    for segment in segments:
        try:
            _agent_name(segment)
            if segment.parent is not None and _identity(segment) != _identity(segment.parent):
                _branch_off(segment)
            sound.append((segment, _identity(segment)))
        except (ValueError, KeyError, TypeError) as error:
            problems.append((segment.folder, f"left out, as its settings are damaged ({type(error).__name__}: {error})"))
    continued = {segment.parent for segment, _ in sound}
    results = [_result(segment.chain(), *identity, problems) for segment, identity in sound if segment not in continued]
    _tell_agents_apart(results)
    kept = []
    for twins in group(results, lambda result: (result.game, result.protocol, result.agent, result.seed)).values():
        *others, longest = sorted(twins, key=lambda result: (result.scored_steps, result.steps))
        kept.append(longest)
        problems += [
            (other.folder, f"left out, as {longest.folder.name} began with the same settings and seed, and is no shorter")
            for other in others
            if other.scored_steps
        ]
    return sorted(kept, key=lambda result: (result.game, result.protocol, result.has_bonus, result.agent, result.seed))


def _identity(segment: Segment) -> tuple[dict[str, Any], str]:
    """The agent's settings, and the protocol."""
    settings = {path: value for path, value in flatten(segment.config).items() if not _NOT_THE_AGENT.match(path)}
    asked = segment.config.get("policy_kwargs")
    precision = segment.record.get("precision") or (asked.get("precision") if isinstance(asked, dict) else None)
    # TF32 is how a GPU runs float32, and not a setting of the agent.
    return {
        **settings,
        "algo": segment.args["algo"],
        "precision": "float32" if precision in (None, "tf32") else precision,
    }, _protocol(segment)


def _branch_off(segment: Segment) -> None:
    """A continuation under other settings is a run of its own, without the evaluations that it took over."""
    assert segment.parent is not None
    if "parent" in segment.record:
        segment.scores = segment.scores[segment.scores.index > segment.parent.record["progress"]["steps"]]
    segment.parent, segment.first_step, segment.is_branch = None, 0, True


def _result(chain: list[Segment], settings: dict[str, Any], protocol: str, problems: list[tuple[Path, str]]) -> Result:
    last = chain[-1]
    scores, bonus = joined(chain, "scores"), joined(chain, "bonus")
    offset = sum(segment.first_step for segment in chain)
    total = offset + int(last.args["n_timesteps"] if last.args["n_timesteps"] > 0 else last.config["n_timesteps"])
    # A resume that died before it began has no record of its own.
    progress: dict[str, Any] = next(
        (segment.record["progress"] for segment in chain[::-1] if "progress" in segment.record), {}
    )
    seen = [offset + progress.get("steps", 0), last.usage.get("steps", 0), *scores.index[-1:], *bonus.index[-1:]]
    # The zoo writes its final zip after Ctrl-C too, so for a stock run only the evaluations can tell.
    finished = progress["finished"] if progress else len(scores) > 0 and max(seen) + last.args["eval_freq"] > total
    if depends_on_total(last.args["algo"], last.config):
        settings = {**settings, "total": total}
    if chain[0].is_branch or (chain[0].args["trained_agent"] and "parent" not in chain[0].record):
        settings = {**settings, "started_from": chain[0].args["trained_agent"]}
        problems.append((chain[0].folder, "a run of its own, as the run that it continues is missing or has other settings"))
    usages = [segment.usage for segment in chain if segment.usage]
    return Result(
        folder=last.folder,
        agent=_agent_name(last),
        settings=settings,
        protocol=protocol,
        game=short_name(last.args["env"]),
        family=family_of(last.args["env"]),
        seed=chain[0].args["seed"],
        steps=int(total if finished else max(seen)),
        finished=finished,
        has_bonus=settings_of(parts(last.config, "vec_env_wrapper"), BONUS) is not None,
        scores=scores,
        returns=joined(chain, "returns"),
        cells=joined(chain, "cells"),
        bonus=bonus,
        costs=joined(chain, "costs"),
        random_scores=warm_up_scores(chain[0]),
        seconds=sum(usage["seconds"] for usage in usages) or None,
        peak_bytes=max((usage["peak_bytes"] for usage in usages), default=None),
    )


def _agent_name(segment: Segment) -> str:
    if claim := read_json(segment.folder.parent.parent / SETTINGS_NAME):
        return claim["agent"]
    if not segment.args["conf_file"]:
        return f"stock {segment.args['algo']}"
    file_name = Path(segment.args["conf_file"]).name
    return re.sub(r"^(sb3_novelty\.hyperparams\.)?(dqn_)?|\.(ya?ml|py)$", "", file_name)


def _protocol(segment: Segment) -> str:
    """All that decides what a score means, in words."""
    args, config = segment.args, segment.config
    wrappers = parts(config, "env_wrapper")
    words = [
        name.rpartition(".")[2] + "".join(f", {key} {value}" for key, value in sorted(settings.items()))
        for name, settings in wrappers
    ]
    # The zoo's evaluation gets those of the command line, and never those of the config.
    trained_with, scored_with = args["env_kwargs"] or config.get("env_kwargs"), args["eval_env_kwargs"] or args["env_kwargs"]
    for label, settings in [("trained with", trained_with), ("scored with", scored_with)]:
        words += [f"{label} {key} {value}" for key, value in sorted((settings or {}).items())]
    if args["eval_freq"] <= 0:
        return "; ".join([*words, "no evaluations"])
    words.append(f"{args['eval_episodes']} games every {args['eval_freq']:,} steps")
    if (schedule := settings_of(parts(config, "callback"), "NatureScheduleCallback")) is not None:
        words.append(f"epsilon {schedule.get('eval_epsilon', 0.05)}")
    elif "dqn" in args["algo"] and settings_of(wrappers, ATARI_WRAPPER) is not None:
        words.append("the training epsilon")
    return "; ".join(words)


def _tell_agents_apart(results: list[Result]) -> None:
    """Where one name covers several settings on one game, add the differences to it."""
    for namesakes in group(results, lambda result: result.agent).values():
        rivals = group(namesakes, lambda result: (result.game, result.protocol)).values()
        paths = sorted({path for runs in rivals for path in differing([run.settings for run in runs])})
        for result in namesakes:
            values = [f"{path.rpartition('.')[2]}={result.settings[path]}" for path in paths if path in result.settings]
            result.agent += f" ({', '.join(values)})" if values else ""
