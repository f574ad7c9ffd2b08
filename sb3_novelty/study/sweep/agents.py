"""The agents of a sweep: presets, YAML files, or an algorithm with a method; and grids over their settings."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
import yaml
from rl_zoo3.utils import ALGOS

from sb3_novelty import hyperparams as presets
from sb3_novelty.bonus.episodic import EPISODIC_TERMS
from sb3_novelty.bonus.methods import METHODS
from sb3_novelty.bonus.options import BonusOptions
from sb3_novelty.bonus.spec import resolve_settings
from sb3_novelty.common.settings import choose, defaults, nearest
from sb3_novelty.study.families import Atari, family_of
from sb3_novelty.study.games import game_key
from sb3_novelty.study.zoo_config import BONUS, algorithm_settings, as_config, parts, settings_of

ALGORITHM_PREFIX = "algo."


@dataclass(frozen=True)
class Agent:
    """
    :param section: Gives its zoo config for an env id.
    :param has_file: Whether it is a preset or a YAML file, as opposed to an algorithm with a method.
    :param bonus: What ``--set`` changes in the bonus.
    :param hyperparams: What it changes in the algorithm.
    """

    name: str
    algo: str
    section: Callable[[str], dict[str, Any]]
    has_file: bool
    bonus: dict[str, Any] = dataclasses.field(default_factory=dict)
    hyperparams: dict[str, Any] = dataclasses.field(default_factory=dict)


def find_agent(word: str) -> Agent:
    """A preset by its name, with or without ``dqn_``, or a YAML file. The algorithm is the file name's start, or DQN."""
    known = {path.stem.removeprefix("dqn_"): path for path in sorted(presets.FOLDER.glob("*.yml"))}
    name = word.strip().lower().replace("-", "_").removeprefix("dqn_")
    path = known.get(name, Path(word).expanduser())
    if not path.is_file() and name in ("none", *METHODS):
        raise ValueError(f"There is no preset {word!r}, but there is such a method. Use --methods {name}.")
    if not path.is_file():
        files = [str(file) for file in sorted(path.parent.glob("*.y*ml"))]
        raise ValueError(f"There is no preset or file {word!r}. {nearest(word, [*known, *files])}")
    sections, name = _read_sections(path), name if name in known else path.stem

    def section(env_id: str) -> dict[str, Any]:
        if (found := _section(sections, env_id)) is None:
            keys = f"`{family_of(env_id).section}:` or `{env_id}:`"
            raise ValueError(f"Agent {name!r} has no settings for {env_id}. Use --methods, or put them under {keys}.")
        return found

    algo = max((algo for algo in ALGOS if f"{path.stem.lower()}_".startswith(f"{algo}_")), key=len, default="dqn")
    return Agent(name, algo, section, has_file=True)


def with_method(algo: str, word: str) -> Agent:
    """:param word: ``none``, a method, or a method and an episodic term joined by ``+``."""
    method, _, term = word.strip().partition("+")
    if "." not in method:
        method = choose("--methods", method, ["none", *METHODS])
    term = term and choose(f"The episodic term in {word!r}", term, ["none", *EPISODIC_TERMS])
    if method == "none" and term:
        raise ValueError(f"For the episodic term alone, write constant+{term}.")
    if method != "none" and algo == "ars":
        raise ValueError("ars learns from the monitor's scores, which hold no bonus. Use --methods none, or another --algo.")

    def section(env_id: str) -> dict[str, Any]:
        config = _base_section(algo, env_id)
        wrappers, callbacks = parts(config, "vec_env_wrapper"), parts(config, "callback")
        bonus = settings_of(wrappers, BONUS) or {}
        if bonus.get("method") != method:
            # The preset's size and scale suit the env. Its other settings belong to its own method.
            bonus = {"method": method, **{name: bonus[name] for name in defaults(BonusOptions) if name in bonus}}
        wrappers = [part for part in wrappers if not part[0].endswith(BONUS)]
        callbacks = [part for part in callbacks if not part[0].endswith("NoveltyCallback")]
        if method != "none":
            wrappers.insert(0, (f"sb3_novelty.{BONUS}", {**bonus, **({"episodic": term} if term else {})}))
            callbacks.append(("sb3_novelty.NoveltyCallback", {}))
        config.pop("vec_env_wrapper", None)
        return {**config, "callback": as_config(callbacks), **({"vec_env_wrapper": as_config(wrappers)} if wrappers else {})}

    name = "+".join([algo, *([] if method == "none" else filter(None, [method, term]))])
    return Agent(name, algo, section, has_file=False)


def _base_section(algo: str, env_id: str) -> dict[str, Any]:
    """Our preset if there is one, or else the zoo's tuned settings, or else SB3's defaults."""
    family = family_of(env_id)
    if algo in family.presets:
        return find_agent(family.presets[algo]).section(env_id)
    tuned = _zoo_sections(algo)
    if (found := _section({name: own for name, own in tuned.items() if name != "default"}, env_id)) is not None:
        # SB3's wrapper would skip a v5 game's frames a second time.
        return {**found, **family.wrappers} if isinstance(family, Atari) and "NoFrameskip" not in env_id else found
    kind = "Cnn" if isinstance(family, Atari) else "Mlp"
    if not family.wrappers:
        with gym.make(env_id) as env:
            kind = "MultiInput" if isinstance(env.observation_space, gym.spaces.Dict) else "Mlp"
    return {"policy": f"{kind}{'Lstm' * (algo == 'ppo_lstm')}Policy", **deepcopy(family.wrappers)}


@functools.cache
def _zoo_sections(algo: str) -> dict[str, Any]:
    return _read_sections(Path(rl_zoo3.__file__).parent / "hyperparams" / f"{algo}.yml")


def _read_sections(path: Path) -> dict[str, Any]:
    try:
        sections = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(sections, dict):
        raise ValueError(f"{path} is not a zoo config. Start from a copy of {presets.FOLDER / 'dqn_dae.yml'}.")
    return {str(name).strip().lower(): section for name, section in sections.items()}


def _section(sections: dict[str, Any], env_id: str) -> dict[str, Any] | None:
    family = family_of(env_id)
    same_game = [name for name in sections if isinstance(family, Atari) and game_key(name) == game_key(env_id)]
    for key in (env_id.lower(), *same_game, family.section, "default"):
        if isinstance(sections.get(key), dict):
            return {str(name).lower(): as_number(value) for name, value in deepcopy(sections[key]).items()}
    return None


def with_grid(agents: list[Agent], assignments: list[str], env_id: str) -> list[Agent]:
    """Each agent, once for every combination of those ``name=value,value`` assignments that apply to it.

    A name that the bonus and the algorithm both have is the bonus's. ``algo.name`` is the algorithm's.
    """
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, values = _parse_assignment(assignment)
        grid.setdefault(name, []).extend(values)
    in_bonus = [_bonus_names(agent, env_id, grid) for agent in agents]
    all_in_bonus = {name for names in in_bonus for name in names}
    in_algorithm = [
        [prefix + name for name in algorithm_settings(agent.algo) for prefix in ("", ALGORITHM_PREFIX)] for agent in agents
    ]
    known = all_in_bonus.union(*in_algorithm)
    for name in grid.keys() - known:
        if not all_in_bonus and name in resolve_settings().setting_names():
            raise ValueError(f"{name} is a setting of the bonus, and none of these agents has one. Add dae to --methods.")
        raise ValueError(f"None of these agents has a setting {name!r}. {nearest(name, sorted(known))}")

    varied = []
    for agent, bonus_names, algorithm_names in zip(agents, in_bonus, in_algorithm, strict=True):
        names = [name for name in sorted(grid) if name in (bonus_names if name in all_in_bonus else algorithm_names)]
        for chosen in itertools.product(*(grid[name] for name in names)):
            point = dict(zip(names, chosen, strict=True))
            label = " ".join([agent.name, *(f"{name}={value}" for name, value in point.items())])
            bonus = {name: point.pop(name) for name in names if name in all_in_bonus}
            hyperparams = {name.removeprefix(ALGORITHM_PREFIX): value for name, value in point.items()}
            varied.append(dataclasses.replace(agent, name=label, bonus=bonus, hyperparams=hyperparams))
    return varied


def _parse_assignment(assignment: str) -> tuple[str, list[Any]]:
    name, _, text = assignment.partition("=")
    if re.search(r"\d,0\d", text):
        raise ValueError(f"In --set {assignment}, a comma starts the next value. Write numbers as 10000, 1e4 or 0.05.")
    try:
        values = [as_number(value) for value in yaml.safe_load(f"[{text}]")]
    except yaml.YAMLError:
        values = []
    if not values:
        raise ValueError(f"--set takes a name and its values, such as beta=0.01,0.05, not {assignment!r}.")
    return name.strip().lower(), values


def _bonus_names(agent: Agent, env_id: str, grid: dict[str, list[Any]]) -> set[str]:
    bonus = settings_of(parts(agent.section(env_id), "vec_env_wrapper"), BONUS)
    if bonus is None:
        return set()
    choices = [grid.get(name, [bonus.get(name, usual)]) for name, usual in [("method", "dae"), ("episodic", "auto")]]
    try:
        return {name for choice in itertools.product(*choices) for name in resolve_settings(*choice).setting_names()}
    except TypeError as error:
        raise ValueError(error) from error


def as_number(value: Any) -> Any:
    """YAML reads ``1e6`` as text, and SB3 wants its counts as integers."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
