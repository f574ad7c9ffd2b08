"""From an agent's name or YAML file, and the sweep's options, to the zoo config of its runs."""

import ast
import contextlib
import dataclasses
import inspect
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from rl_zoo3.utils import ALGOS

from sb3_novelty import hyperparams as presets
from sb3_novelty.bonus.spec import resolve_settings
from sb3_novelty.common.settings import nearest
from sb3_novelty.study.games import SUFFIX, game_key
from sb3_novelty.study.zoo_config import ATARI_WRAPPER, BONUS, Parts, as_config, parts, settings_of

_PART_KEYS = ("env_wrapper", "vec_env_wrapper", "callback")
_ZOO_KEYS = (*_PART_KEYS, "n_envs", "n_timesteps", "frame_stack", "normalize", "env_kwargs", "monitor_kwargs")


@dataclass(frozen=True)
class Agent:
    """:param sections: The YAML file: a config for each env id, or for ``atari``. :param bonus: What ``--set`` changes."""

    name: str
    algo: str
    sections: dict[str, Any]
    bonus: dict[str, Any] = dataclasses.field(default_factory=dict)

    def section(self, game: str) -> dict[str, Any]:
        by_key = {game_key(str(name)): section for name, section in self.sections.items()}
        for key in (game_key(game), "atari", "default"):
            if isinstance(by_key.get(key), dict):
                return {str(name).lower(): _as_number(value) for name, value in by_key[key].items()}
        raise ValueError(f"Agent {self.name!r} has no settings for {game}. Put them under `atari:` or `{game}{SUFFIX}:`.")


def find_agent(word: str) -> Agent:
    """A preset by its name, with or without ``dqn_``, or a YAML file. The algorithm is the file name's first word, or DQN."""
    known = {path.stem.removeprefix("dqn_"): path for path in sorted(presets.FOLDER.glob("*.yml"))}
    name = word.strip().lower().replace("-", "_").removeprefix("dqn_")
    path = known.get(name, Path(word).expanduser())
    if not path.is_file():
        files = [str(file) for file in sorted(path.parent.glob("*.y*ml"))]
        raise ValueError(f"There is no preset or file {word!r}. {nearest(word, [*known, *files])}")
    try:
        sections = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(sections, dict):
        raise ValueError(f"{path} is not a zoo config. Start from a copy of {known['dae']}.")
    algo = path.stem.lower().partition("_")[0]
    return Agent(name if name in known else path.stem, algo if algo in ALGOS else "dqn", sections)


def with_grid(agents: list[Agent], assignments: list[str], games: list[str]) -> list[Agent]:
    """Each agent that has a bonus, once for every combination of the ``name=value,value`` assignments."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        try:
            values = [_as_number(value) for value in yaml.safe_load(f"[{text}]")]
        except yaml.YAMLError:
            values = []
        if not values:
            raise ValueError(f"--set takes a name and its values, such as beta=0.01,0.05, not {assignment!r}.")
        grid.setdefault(name.strip().lower(), []).extend(values)
    with_bonus = [
        agent for agent in agents if settings_of(parts(agent.section(games[0]), "vec_env_wrapper"), BONUS) is not None
    ]
    if grid and not with_bonus:
        raise ValueError("--set changes the bonus, and none of these agents has one. Add dae to --agents.")
    points = [dict(point) for point in itertools.product(*([(name, value) for value in grid[name]] for name in sorted(grid)))]
    return [
        dataclasses.replace(
            agent, name=" ".join([agent.name, *(f"{key}={value}" for key, value in point.items())]), bonus=point
        )
        for agent in agents
        for point in (points if agent in with_bonus else [{}])
    ]


def parse_hyperparams(words: list[str]) -> dict[str, str]:
    """The zoo's ``name:expression`` words."""
    expressions = {}
    for word in words:
        name, _, expression = word.partition(":")
        if name in (*_PART_KEYS, "policy", "n_timesteps"):
            raise ValueError(
                f"The sweep sets {name} itself. Use --steps, --set or --sticky, or give a YAML file as the agent."
            )
        try:
            expressions[name] = ast.unparse(ast.parse(expression.strip(), mode="eval"))
        except SyntaxError as error:
            raise ValueError(f"--hyperparams takes words such as learning_starts:5000, not {word!r}.") from error
    return expressions


def zoo_config(
    agent: Agent, game: str, expressions: dict[str, str], sticky: float | None, precision: str
) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, and those of ``expressions`` that only the zoo can evaluate."""
    config = agent.section(game)
    left: dict[str, str] = {}
    for name, expression in expressions.items():
        try:
            config[name] = _as_number(ast.literal_eval(expression))
        except ValueError:
            # The zoo evaluates this key's text wherever it stands, and the precision must be added to it.
            (config if name == "policy_kwargs" else left)[name] = expression
    allowed = [*list(inspect.signature(ALGOS[agent.algo]).parameters), *_ZOO_KEYS]
    for name in [*config, *left]:
        if name not in allowed:
            raise ValueError(
                f"Agent {agent.name!r} runs {agent.algo}, which has no setting {name!r}. {nearest(name, allowed)}"
            )
    if "policy" not in config:
        raise ValueError(f"Agent {agent.name!r} names no policy. Add `policy: sb3_novelty.NaturePolicy`.")
    config.pop("n_timesteps", None)

    listed = {key: parts(config, key) for key in _PART_KEYS}
    _set_sticky(agent, listed["env_wrapper"], sticky)
    _set_precision(agent, config, precision)
    if (bonus := settings_of(listed["vec_env_wrapper"], BONUS)) is not None:
        bonus.update({name: _as_number(value) for name, value in bonus.items()}, **agent.bonus, precision=precision)
        try:
            resolve_settings(**bonus)
        except TypeError as error:
            raise ValueError(error) from error
    if settings_of(listed["callback"], "ResumeCallback") is None:
        listed["callback"].insert(0, ("sb3_novelty.ResumeCallback", {}))
    return {**config, **{key: as_config(found) for key, found in listed.items() if found}}, left


def _set_sticky(agent: Agent, wrappers: Parts, sticky: float | None) -> None:
    if sticky is None:
        return
    settings = settings_of(wrappers, ATARI_WRAPPER)
    if settings is None:
        raise ValueError(f"--sticky needs sb3_novelty.NatureAtariWrapper under env_wrapper, which agent {agent.name!r} lacks.")
    settings.pop("action_repeat_probability", None)
    if sticky:
        settings["action_repeat_probability"] = sticky


def _set_precision(agent: Agent, config: dict[str, Any], precision: str) -> None:
    given = config.get("policy_kwargs") or {}
    if str(config["policy"]).endswith("NaturePolicy"):
        as_text = f"dict({given}, precision={precision!r})"
        config["policy_kwargs"] = as_text if isinstance(given, str) else {**given, "precision": precision}
    elif precision != "float32":
        raise ValueError(f"Agent {agent.name!r} has {config['policy']}, which runs in float32 only. Leave --precision out.")


def _as_number(value: Any) -> Any:
    """YAML reads ``1e6`` as text, and SB3 wants its counts as integers."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
