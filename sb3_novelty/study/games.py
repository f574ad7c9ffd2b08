"""Atari games and other envs, by the names that people type."""

import importlib
import re

import ale_py
import gymnasium as gym

from sb3_novelty.common.settings import nearest

SUFFIX = "NoFrameskip-v4"
MICHIGAN_GAMES = ["Bowling", "Breakout", "Enduro", "Freeway", "Qbert", "Seaquest"]
EPOCH = 50_000

gym.register_envs(ale_py)


def game_key(name: str) -> str:
    """The same for every spelling of a game: ``Ms. Pac-Man``, ``ms_pacman`` and ``MsPacmanNoFrameskip-v4``."""
    plain = re.sub(r"^ale[/-]|(noframeskip)?(-v\d)?$|['\u2019]s\b", "", name.strip().lower())
    return re.sub(r"[^a-z0-9]", "", plain)


def register_envs(packages: list[str]) -> None:
    """Those that the zoo knows of, and those that the user's modules register."""
    for package in ["rl_zoo3.import_envs", *packages]:
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise ValueError(
                f"The module {package!r} cannot be imported ({error}). Install it, or run from its folder."
            ) from error


def find_env(name: str) -> str:
    """A Gymnasium id in any letter case. The bare name of an Atari game stands for its ``NoFrameskip-v4`` id."""
    ids = {env_id.lower(): env_id for env_id in gym.registry}
    if (env_id := ids.get(name.strip().lower())) is not None:
        return env_id
    games = {game_key(env_id): env_id for env_id in gym.registry if env_id.endswith(SUFFIX)}
    if game_key(name) in games and not re.search(r"/|-v\d+$", name.strip().lower()):
        return games[game_key(name)]
    if name.lower().startswith("minigrid") and not any(env_id.startswith("minigrid") for env_id in ids):
        raise ValueError(f"There is no env {name!r}, as MiniGrid is not installed. Run: pip install minigrid")
    known = [short_name(env_id) for env_id in games.values()]
    raise ValueError(f"There is no env {name!r}. {nearest(name, [*known, *gym.registry])} For your own, add --gym-packages.")


def short_name(env_id: str) -> str:
    """What the sweep's folders and the report call an env."""
    return env_id.removesuffix(SUFFIX)


def zoo_name(env_id: str) -> str:
    """What the zoo's folders and files call it."""
    return env_id.replace("/", "-")
