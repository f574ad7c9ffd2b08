"""What differs between Atari, MiniGrid and all other envs."""

from typing import Any, ClassVar

import gymnasium as gym

from sb3_novelty.study.games import EPOCH, SUFFIX

LAST_EPOCHS = 10


class Family:
    """Any env.

    :param section: The key in a zoo config that stands for the whole family.
    :param presets: Ours, for each algorithm. Any other algorithm starts from the zoo's own settings.
    :param wrappers: What the observations need where the zoo has no settings for the env either.
    :param score_range: The scores that count as 0 and 1 across envs. ``None``: the lowest and the highest that were seen.
    """

    algo, steps, section = "ppo", 1_000_000, "default"
    presets: ClassVar[dict[str, str]] = {}
    wrappers: ClassVar[dict[str, Any]] = {}
    score_range: tuple[float, float] | None = None

    def eval_every(self, steps: int) -> int:
        return max(steps // 20, 1)

    def scoring_window(self, steps: int) -> int:
        """The last steps of a run, whose evaluations give its score."""
        return max(steps // 10, 1)


class Atari(Family):
    algo, steps, section = "dqn", 100 * EPOCH, "atari"
    presets: ClassVar[dict[str, str]] = {"dqn": "dqn_dae", "ppo": "ppo_dae", "qrdqn": "qrdqn_dae"}
    wrappers: ClassVar[dict[str, Any]] = {"env_wrapper": ["sb3_novelty.NatureAtariWrapper"], "frame_stack": 4}

    def eval_every(self, steps: int) -> int:
        # An evaluation can take as long as 20,000 steps of training.
        return min(EPOCH, max(steps // 2, 1))

    def scoring_window(self, steps: int) -> int:
        return LAST_EPOCHS * EPOCH


class MiniGrid(Family):
    presets: ClassVar[dict[str, str]] = {"ppo": "ppo_minigrid"}
    wrappers: ClassVar[dict[str, Any]] = {"env_wrapper": ["sb3_novelty.MiniGridWrapper"]}
    score_range = 0, 1


def family_of(env_id: str) -> Family:
    """By the id where that tells, since a report may be made on a machine that lacks the env."""
    entry_point = str(getattr(gym.registry.get(env_id), "entry_point", ""))
    if env_id.endswith(SUFFIX) or "AtariEnv" in entry_point:
        return Atari()
    return MiniGrid() if env_id.startswith("MiniGrid-") or "minigrid" in entry_point else Family()
