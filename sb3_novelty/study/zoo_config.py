"""The wrappers and callbacks of a zoo config."""

import inspect
from typing import Any

Parts = list[tuple[str, dict[str, Any]]]

BONUS = "VecNoveltyBonus"
ATARI_WRAPPER = "AtariWrapper"  # SB3's, and ours
PART_KEYS = ("env_wrapper", "vec_env_wrapper", "callback")
_ZOO_SETTINGS = {"n_envs": int, "frame_stack": int, "noise_std": float}
_ZOO_SETTINGS_OF_ANY_KIND = ("normalize", "env_kwargs", "monitor_kwargs", "noise_type")


def algorithm_settings(algo: str) -> dict[str, Any]:
    """The plain settings that a zoo config may give for this algorithm, with their annotations."""
    from rl_zoo3.utils import ALGOS  # slow, and a report does without it

    own = {name: parameter.annotation for name, parameter in inspect.signature(ALGOS[algo]).parameters.items()}
    # The zoo passes these itself.
    for name in ("policy", "env", "seed", "device", "verbose", "tensorboard_log"):
        del own[name]
    return {**own, **_ZOO_SETTINGS, **dict.fromkeys(_ZOO_SETTINGS_OF_ANY_KIND)}


def parts(config: dict[str, Any], key: str) -> Parts:
    """The class names and settings under ``key``, where the zoo takes a name, a one-item dict, or a list of either."""
    listed = config.get(key) or []
    found = []
    for item in listed if isinstance(listed, list) else [listed]:
        (name, settings), *others = item.items() if isinstance(item, dict) and item else [(item, None)]
        if others or not isinstance(settings, dict | None):
            raise ValueError(f"Under {key}, give settings as `name: value` lines, indented under their class, not as {item}.")
        found.append((str(name), dict(settings or {})))
    return found


def settings_of(listed: Parts, class_name: str) -> dict[str, Any] | None:
    """The settings of the first part whose name ends so, or ``None`` if there is no such part."""
    return next((settings for name, settings in listed if name.endswith(class_name)), None)


def as_config(listed: Parts) -> list[Any]:
    return [{name: settings} if settings else name for name, settings in listed]


def depends_on_total(algo: str, config: dict[str, Any]) -> bool:
    """Whether a schedule is a share of the run, so that a short run is not the start of a long one."""
    epsilon = "dqn" in algo and settings_of(parts(config, "callback"), "NatureScheduleCallback") is None
    return epsilon or any(not isinstance(config.get(name, 0), int | float) for name in ("learning_rate", "clip_range"))


def flatten(settings: Any, path: str = "") -> dict[str, Any]:
    """Each value by its dotted path, so that two configs can be compared."""
    if isinstance(settings, dict) and settings:
        children = [(f"{path}.{name}" if path else str(name), value) for name, value in settings.items()]
    elif isinstance(settings, list) and any(isinstance(item, dict | str) for item in settings):
        children = [(f"{path}.{name}", value) for name, own in parts({path: settings}, path) for value in (True, own) if value]
    else:
        return {path: settings}
    return {name: leaf for child_path, child in children for name, leaf in flatten(child, child_path).items()}


def differing(configs: list[dict[str, Any]]) -> list[str]:
    """The paths at which flattened configs do not all agree."""
    paths = sorted({path for config in configs for path in config})
    return [path for path in paths if any(config.get(path) != configs[0].get(path) for config in configs)]
