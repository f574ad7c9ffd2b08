"""The runs that a sweep asks for, checked against what its folder already holds."""

import fcntl
import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from stable_baselines3.common.utils import get_device

from sb3_novelty.precision import Precision, resolve_precision
from sb3_novelty.run_folder import read_json, write_json
from sb3_novelty.saved_state import require_readable
from sb3_novelty.study.games import find_game
from sb3_novelty.study.sweep.agents import find_agent, parse_hyperparams, with_grid, zoo_config
from sb3_novelty.study.sweep.run import FAILED_NAME, SETTINGS_NAME, Run
from sb3_novelty.study.zoo_config import differing, flatten, parts, settings_of

FORMAT_VERSION = 1
MAX_RUNS = 10_000


def plan(args: Namespace) -> list[Run]:
    """Seed by seed, so that a sweep that is cut short can still compare its agents. Nothing is written."""
    out = args.out.expanduser().resolve()
    if re.search(r"[\[\x00-\x1f]", str(out)):
        raise ValueError(f"The zoo cannot number runs in a path with [ or a control character. Change --out {str(out)!r}.")
    games, seeds = list(dict.fromkeys(map(find_game, args.games))), list(dict.fromkeys(args.seeds))
    agents = with_grid([find_agent(word) for word in args.agents], args.set, games)
    if len(agents) * len(games) * len(seeds) > MAX_RUNS:
        raise ValueError(
            f"That is {len(agents) * len(games) * len(seeds):,} runs. Split it into sweeps of {MAX_RUNS:,} or less."
        )
    # Where the sweep has begun, "auto" must not choose again: the machine may be another.
    begun_at = next((_read_claim(path)["settings"]["precision"] for path in _claims(out)), None)
    precision: Precision = args.precision or "float32"
    if begun_at and args.precision in (None, "auto"):
        precision = begun_at
    precision = resolve_precision(precision, get_device(args.device))
    expressions = parse_hyperparams(args.hyperparams)

    runs: dict[str, Run] = {}
    for game in games:
        for agent in agents:
            config, hyperparams = zoo_config(agent, game, expressions, args.sticky, precision)
            protocol = {"eval_every": args.eval_every, "eval_games": args.eval_games, "precision": precision}
            # Through JSON, so that it equals itself when it is read back.
            settings = json.loads(json.dumps({"algo": agent.algo, "config": config, "hyperparams": hyperparams, **protocol}))
            for seed in seeds:
                folder = out / re.sub(r"^\.|[^\w.=+-]", "_", agent.name) / game / f"seed{seed}"
                run = Run(folder, agent.name, game, seed, args.steps, settings, args.device, args.keep_replay)
                if runs.setdefault(str(folder).lower(), run) != run:
                    raise ValueError(
                        f"Two agents would share the folder {folder.parents[1]}. Rename the file of {agent.name!r}."
                    )
    return sorted(runs.values(), key=lambda run: seeds.index(run.seed))


def claim(runs: list[Run]) -> None:
    """Write each run's settings into its folder, unless any of them would mix with other settings."""
    out = runs[0].folder.parents[2]
    out.mkdir(parents=True, exist_ok=True)
    with (out / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        by_folder = {path.parent: _read_claim(path) for path in _claims(out)}
        by_agent_and_game = {folder.parent: known for folder, known in by_folder.items()}
        for other in {known["settings"]["precision"] for known in by_folder.values()} - {runs[0].settings["precision"]}:
            raise ValueError(f"{out} holds runs in {other}, and a sweep has one precision. Leave --precision out.")
        for run in runs:
            if run.folder.parent in by_agent_and_game:
                _require_same_settings(run, by_agent_and_game[run.folder.parent])
            if run.folder in by_folder:
                _require_extendable(run, by_folder[run.folder]["steps"])
            elif run.attempts() and not (run.folder / SETTINGS_NAME).exists():
                raise ValueError(f"{run.folder} holds a run whose settings are unknown. Move it away, or change --out.")
        for run in runs:
            if run.folder not in by_folder or not run.is_finished():
                content = {"agent": run.agent, "steps": run.steps, "settings": run.settings}
                write_json(run.folder / SETTINGS_NAME, {"format_version": FORMAT_VERSION, **content})
                (run.folder / FAILED_NAME).unlink(missing_ok=True)


def _claims(out: Path) -> list[Path]:
    """The settings files, without those of runs that failed with nothing saved: a mended config may replace them."""
    return [path for path in sorted(out.glob(f"*/*/seed*/{SETTINGS_NAME}")) if not (path.parent / FAILED_NAME).exists()]


def _read_claim(path: Path) -> dict[str, Any]:
    known = read_json(path)
    require_readable("sweep", known["format_version"], FORMAT_VERSION)
    return known


def _require_same_settings(run: Run, known: dict[str, Any]) -> None:
    was, now = (
        flatten({"agent": name, **rest}) for name, rest in [(known["agent"], known["settings"]), (run.agent, run.settings)]
    )
    for path in differing([was, now]):
        raise ValueError(
            f"{run.folder.parent} holds runs with {path.rpartition('.')[2]} {was.get(path, 'unset')}, and this sweep has "
            f"{now.get(path, 'it unset')}. Repeat the first command, or change --out."
        )


def _require_extendable(run: Run, total_before: int) -> None:
    """Another total is fine if the run ends up as if it had had that total from the start."""
    if run.steps == total_before or run.is_finished() or not run.saved_steps():
        return
    config, cure = run.settings["config"], f"Use --steps {total_before}, or change --out."
    own_schedule = settings_of(parts(config, "callback"), "NatureScheduleCallback") is not None
    if not own_schedule or any(str(value).startswith("lin_") for value in config.values()):
        raise ValueError(f"The schedules of {run.folder} depend on its total of {total_before:,} steps. {cure}")
    if run.checkpoint() is None:
        raise ValueError(f"{run.folder} finished without --keep-replay, so it cannot be extended. {cure}")
