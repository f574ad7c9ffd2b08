"""Atari games by name."""

import re

import ale_py
import gymnasium as gym

from sb3_novelty.common.settings import nearest

SUFFIX = "NoFrameskip-v4"
REPORT_GAMES = ["Bowling", "Breakout", "Enduro", "Freeway", "Qbert", "Seaquest"]
EPOCH = 50_000

gym.register_envs(ale_py)


def game_key(name: str) -> str:
    """The same for every spelling of a game: ``Ms. Pac-Man``, ``ms_pacman`` and ``MsPacmanNoFrameskip-v4``."""
    plain = re.sub(r"^ale/|(noframeskip)?(-v\d)?$|['\u2019]s\b", "", name.strip().lower())
    return re.sub(r"[^a-z0-9]", "", plain)


def find_game(name: str) -> str:
    """The game's name as its env id has it."""
    games = {game_key(env_id): env_id.removesuffix(SUFFIX) for env_id in gym.registry if env_id.endswith(SUFFIX)}
    if game_key(name) not in games:
        raise ValueError(f"There is no game {name!r}. {nearest(game_key(name), games.values())}")
    return games[game_key(name)]
