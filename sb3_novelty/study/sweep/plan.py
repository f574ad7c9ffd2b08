"""The runs that a sweep asks for, checked against what its folder already holds."""

import contextlib
import dataclasses
import importlib.util
import json
import re
from argparse import Namespace
from copy import deepcopy
from pathlib import Path
from typing import Any

from filelock import FileLock
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.utils import get_device

from sb3_novelty.common.precision import Precision, q_network_precision
from sb3_novelty.common.run_folder import RECORD_NAME, read_json, write_json
from sb3_novelty.common.saved_state import require_readable
from sb3_novelty.common.settings import choose
from sb3_novelty.study.families import Atari, family_of
from sb3_novelty.study.games import find_env, register_envs, short_name, zoo_name
from sb3_novelty.study.sweep.agents import Agent, find_agent, with_grid, with_method
from sb3_novelty.study.sweep.config import parse_hyperparams, zoo_config
from sb3_novelty.study.sweep.run import BusyError, Run, lock_run, saved_steps
from sb3_novelty.study.zoo_config import BONUS, as_config, depends_on_total, differing, flatten, parts, settings_of
from sb3_novelty.study.zoo_folders import SETTINGS_NAME

FORMAT_VERSION = 4
MAX_RUNS = 10_000


def plan(args: Namespace) -> list[Run]:
    """Seed by seed, so that a sweep that is cut short can still compare its agents. Nothing is written."""
    out = args.out.expanduser().resolve()
    if re.search(r"[\[\x00-\x1f]", str(out)):
        raise ValueError(f"The zoo cannot number runs in a path with [ or a control character. Change --out {str(out)!r}.")
    register_envs(args.gym_packages)
    env_ids, seeds = list(dict.fromkeys(map(find_env, args.envs))), list(dict.fromkeys(args.seeds))
    agents, options = with_grid(_agents(args, env_ids), args.set, env_ids[0]), _zoo_options(args)
    if (count := len(agents) * len(env_ids) * len(seeds)) > MAX_RUNS:
        raise ValueError(f"That is {count:,} runs. Split it into sweeps of {MAX_RUNS:,} or less.")
    # Where the sweep has begun, "auto" must not choose again: the machine may be another.
    begun = _binding_claims(out)
    begun_at = next((known["settings"]["precision"] for known in begun.values()), None)
    # Nor may a longer total change the interval between evaluations.
    intervals = {folder.parent.name: known["settings"]["eval_every"] for folder, known in begun.items()}
    older = {(known["agent"], folder.parent.name): known["settings"] for folder, known in begun.items() if known["migrated"]}
    precision: Precision = args.precision or "float32"
    if begun_at and args.precision in (None, "auto"):
        precision = begun_at
    try:
        precision = q_network_precision(precision, get_device(args.device))
    except RuntimeError as error:
        raise ValueError(f"There is no device {args.device!r}. Choose from: auto, cpu, cuda.") from error
    expressions = parse_hyperparams(args.hyperparams)

    runs: dict[str, Run] = {}
    for env_id in env_ids:
        family, name = family_of(env_id), zoo_name(short_name(env_id))
        steps = args.steps or family.steps
        eval_every = args.eval_every or intervals.get(name) or family.eval_every(steps)
        for agent in agents:
            as_begun = _as_begun(agent, older.get((agent.name, name)))
            config, hyperparams = zoo_config(as_begun, env_id, expressions, args.sticky, precision)
            protocol = {"eval_every": eval_every, "eval_games": args.eval_games, "precision": precision}
            if depends_on_total(agent.algo, {**config, **hyperparams}):
                protocol["steps"] = steps
            # Through JSON, so that it equals itself when it is read back.
            settings = json.loads(json.dumps({"algo": agent.algo, "config": config, "hyperparams": hyperparams, **protocol}))
            for seed in seeds:
                folder = out / re.sub(r"^\.|[^\w.=+-]", "_", agent.name) / name / f"seed{seed}"
                run = Run(
                    folder, agent.name, env_id, seed, steps, settings, args.device, args.keep_replay, options, args.tensorboard
                )
                if runs.setdefault(str(folder).lower(), run) != run:
                    raise ValueError(
                        f"Two agents would share the folder {folder.parents[1]}. Rename the file of {agent.name!r}."
                    )
    return sorted(runs.values(), key=lambda run: seeds.index(run.seed))


def _agents(args: Namespace, env_ids: list[str]) -> list[Agent]:
    on_atari = all(isinstance(family_of(env_id), Atari) for env_id in env_ids)
    if not (args.agents or args.methods or args.algo) and on_atari:
        return [*map(find_agent, ["nature", "ae", "dae"])]
    if args.agents and args.algo and not args.methods:
        raise ValueError("--algo goes with --methods. An agent's algorithm is the first word of its file's name.")
    algo = choose("--algo", args.algo or ("dqn" if on_atari else "ppo"), ALGOS)
    methods = args.methods or ([] if args.agents else ["none", "dae"])
    return [*map(find_agent, args.agents), *(with_method(algo, word) for word in methods)]


def _as_begun(agent: Agent, settings: dict[str, Any] | None) -> Agent:
    """An agent of ``--methods`` has no file in which a user could put an older release's preset and defaults back."""
    if agent.has_file or settings is None:
        return agent
    return dataclasses.replace(agent, section=lambda _: deepcopy(settings["config"]))


def _zoo_options(args: Namespace) -> tuple[str, ...]:
    """Words for the zoo's command that change nothing that is learnt."""
    if args.track and importlib.util.find_spec("wandb") is None:
        raise ValueError("--track needs Weights & Biases. Run: pip install wandb")
    named = {"wandb-project-name": args.wandb_project_name, "wandb-entity": args.wandb_entity}
    packages = ["--gym-packages", *args.gym_packages] if args.gym_packages else []
    return (*packages, *["--track"] * args.track, *(f"--{name}={value}" for name, value in named.items() if value))


def claim(runs: list[Run]) -> None:
    """Write each run's settings into its folder, unless any of them would mix with other settings."""
    out = runs[0].folder.parents[2]
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / "lock"):
        by_folder = _binding_claims(out)
        by_agent_and_game = {folder.parent: known for folder, known in by_folder.items()}
        for other in {known["settings"]["precision"] for known in by_folder.values()} - {runs[0].settings["precision"]}:
            raise ValueError(f"{out} holds runs in {other}, and a sweep has one precision. Leave --precision out.")
        for run in runs:
            if run.folder.parent in by_agent_and_game:
                _require_same_settings(run, by_agent_and_game[run.folder.parent])
            if run.attempts() and not (run.folder / SETTINGS_NAME).exists():
                raise ValueError(f"{run.folder} holds a run whose settings are unknown. Move it away, or change --out.")
        for run in runs:
            # A command that forgets a longer total, or --keep-replay, must not cost a checkpoint.
            known = by_folder.get(run.folder, {"steps": 0, "keep_replay": False})
            kept = {"steps": max(run.steps, known["steps"]), "keep_replay": run.keep_replay or known["keep_replay"]}
            kept["migrated"] = by_agent_and_game.get(run.folder.parent, {}).get("migrated", False)
            content = {"format_version": FORMAT_VERSION, "agent": run.agent, **kept, "settings": run.settings}
            if content == known:
                continue
            run.folder.mkdir(parents=True, exist_ok=True)
            with contextlib.nullcontext() if run.folder in by_folder else lock_run(run.folder):
                write_json(run.folder / SETTINGS_NAME, content)


def _binding_claims(out: Path) -> dict[Path, dict[str, Any]]:
    """The settings of the runs that are training or have saved. Any others may still be mended."""
    claims = {}
    for path in sorted(out.glob(f"*/*/seed*/{SETTINGS_NAME}")):
        with contextlib.suppress(BusyError), lock_run(path.parent):
            if not saved_steps(path.parent):
                continue
        claims[path.parent] = known = read_json(path)
        require_readable("sweep", known["format_version"], FORMAT_VERSION)
        if known["format_version"] < FORMAT_VERSION:
            _spell_out_defaults(known["settings"]["config"], known["format_version"], path.parent)
            known["migrated"] = True
    return claims


def _spell_out_defaults(config: dict[str, Any], version: int, folder: Path) -> None:
    """The bonus had other defaults at that version, and runs with today's must not join its runs unnoticed."""
    wrappers = parts(config, "vec_env_wrapper")
    if (bonus := settings_of(wrappers, BONUS)) is not None:
        method, term = (
            str(bonus.get(name, usual)).strip().lower() for name, usual in [("method", "dae"), ("episodic", "auto")]
        )
        has_encoder = method in ("ae", "dae", "random")
        if version == 1:
            bonus.setdefault("scale", "quantile")
        if version == 1 and has_encoder:
            bonus.setdefault("architecture", "dense")
        if version < 3 and has_encoder and "AtariWrapper" not in str(config.get("env_wrapper")):
            bonus.setdefault("rarity", False)
        if version < 3 and (term == "elliptical" or (method, term) == ("e3b", "auto")):
            bonus.setdefault("ridge", 0.1)
        # Only a run's record says how large its observations were.
        for used in (read_json(record).get("bonus", {}) for record in folder.glob(f"*/*/{RECORD_NAME}")):
            if used.get("scale") == "excess" and used["defaults"]["observations"] == "large":
                bonus.setdefault("early_weight", 0)
        config["vec_env_wrapper"] = as_config(wrappers)


def _require_same_settings(run: Run, known: dict[str, Any]) -> None:
    was, now = (
        flatten({"agent": name, **rest}) for name, rest in [(known["agent"], known["settings"]), (run.agent, run.settings)]
    )
    for path in differing([was, now]):
        raise ValueError(
            f"{run.folder.parent} holds runs with {path.rpartition('.')[2]} {was.get(path, 'unset')}, and this sweep has "
            f"{now.get(path, 'it unset')}. Repeat the first command, or change --out."
        )
