"""From an agent and the sweep's options to the zoo config of its runs on one env."""

import ast
import numbers
from typing import Any

from sb3_novelty.bonus.spec import resolve_settings
from sb3_novelty.common.settings import nearest
from sb3_novelty.study.sweep.agents import Agent, as_number
from sb3_novelty.study.zoo_config import (
    ATARI_WRAPPER,
    BONUS,
    PART_KEYS,
    Parts,
    algorithm_settings,
    as_config,
    parts,
    settings_of,
)

_SWEEPS_OWN = (*PART_KEYS, "policy", "n_timesteps")


def parse_hyperparams(words: list[str]) -> dict[str, str]:
    """The zoo's ``name:expression`` words."""
    expressions = {}
    for word in words:
        name, _, expression = word.partition(":")
        if name in _SWEEPS_OWN:
            raise ValueError(
                f"The sweep sets {name} itself. Use --steps, --set or --sticky, or give a YAML file as the agent."
            )
        try:
            expressions[name] = ast.unparse(ast.parse(expression.strip(), mode="eval"))
        except SyntaxError as error:
            raise ValueError(f"--hyperparams takes words such as learning_starts:5000, not {word!r}.") from error
    return expressions


def zoo_config(
    agent: Agent, env_id: str, expressions: dict[str, str], sticky: float | None, precision: str
) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, and those of ``expressions`` that only the zoo can evaluate."""
    for name in agent.hyperparams.keys() & expressions.keys():
        raise ValueError(f"--set and --hyperparams both give {name}. Leave one out.")
    config = {**agent.section(env_id), **agent.hyperparams}
    left: dict[str, str] = {}
    for name, expression in expressions.items():
        try:
            config[name] = as_number(ast.literal_eval(expression))
        except ValueError:
            # The zoo evaluates this key's text wherever it stands, and the precision must be added to it.
            (config if name == "policy_kwargs" else left)[name] = expression
    config.pop("n_timesteps", None)
    _check(agent, config, left)

    listed = {key: parts(config, key) for key in PART_KEYS}
    _set_sticky(agent, env_id, listed["env_wrapper"], sticky)
    _set_precision(agent, config, precision)
    if (bonus := settings_of(listed["vec_env_wrapper"], BONUS)) is not None:
        bonus.update({name: as_number(value) for name, value in bonus.items()}, **agent.bonus)
        if bonus.setdefault("precision", precision) != precision:
            raise ValueError(f"Agent {agent.name!r} has a bonus in {bonus['precision']}. Give that as --precision.")
        try:
            resolve_settings(**bonus)
        except TypeError as error:
            raise ValueError(error) from error
    if settings_of(listed["callback"], "ResumeCallback") is None:
        listed["callback"].insert(0, ("sb3_novelty.ResumeCallback", {}))
    return {**config, **{key: as_config(found) for key, found in listed.items() if found}}, left


def _check(agent: Agent, config: dict[str, Any], left: dict[str, str]) -> None:
    kinds = algorithm_settings(agent.algo)
    for name in {*config, *left} - {*kinds, *_SWEEPS_OWN}:
        hint = nearest(name, [*kinds, *_SWEEPS_OWN])
        raise ValueError(f"Agent {agent.name!r} runs {agent.algo}, which has no setting {name!r}. {hint}")
    for name, value in config.items():
        if kinds.get(name) in (int, float) and not isinstance(value, numbers.Integral if kinds[name] is int else numbers.Real):
            wanted = "a whole number, written as 1000000 or 1e6" if kinds[name] is int else "a number, written as 0.99"
            raise ValueError(f"Agent {agent.name!r} has {name}: {value!r}, which must be {wanted}.")
    if "policy" not in config:
        raise ValueError(f"Agent {agent.name!r} names no policy. Add `policy: sb3_novelty.NaturePolicy`.")
    if config.get("normalize") and str(config["policy"]).endswith("NaturePolicy"):
        raise ValueError(f"Agent {agent.name!r} has NaturePolicy, which takes the frames as they are. Leave normalize out.")


def _set_sticky(agent: Agent, env_id: str, wrappers: Parts, sticky: float | None) -> None:
    if sticky is None:
        return
    settings = settings_of(wrappers, ATARI_WRAPPER)
    if settings is None:
        raise ValueError(f"--sticky needs sb3_novelty.NatureAtariWrapper under env_wrapper, which agent {agent.name!r} lacks.")
    if env_id.startswith("ALE/"):
        raise ValueError(f"{env_id} has sticky actions of its own. Leave --sticky out, or name the game alone.")
    settings.pop("action_repeat_probability", None)
    if sticky:
        settings["action_repeat_probability"] = sticky


def _set_precision(agent: Agent, config: dict[str, Any], precision: str) -> None:
    given = config.get("policy_kwargs") or {}
    if str(config["policy"]).endswith("NaturePolicy"):
        if "precision" in str(given) and precision not in str(given):
            raise ValueError(f"Agent {agent.name!r} has another precision in policy_kwargs. Give that as --precision.")
        as_text = f"dict({given}, precision={precision!r})"
        config["policy_kwargs"] = as_text if isinstance(given, str) else {**given, "precision": precision}
    elif precision != "float32":
        raise ValueError(f"Agent {agent.name!r} has {config['policy']}, which runs in float32 only. Leave --precision out.")
