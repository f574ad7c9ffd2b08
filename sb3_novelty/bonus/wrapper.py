"""The wrapper that adds the bonus to the reward."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_novelty.bonus.methods import NoveltyMethod
from sb3_novelty.bonus.spec import resolve_settings
from sb3_novelty.bonus.task import Step, Task, Transitions
from sb3_novelty.bonus.view import ActionView, ObservationView, batch_of_one
from sb3_novelty.common.hooks import say
from sb3_novelty.common.precision import resolve_precision

# Gives a step's bonuses, or None if it has none.
IntrinsicRewards = Callable[[Step], np.ndarray | None]


class VecNoveltyBonus(VecEnvWrapper):
    """Adds an exploration bonus to the reward, while a ``NoveltyCallback`` is running on it.

    Until then it builds no network and changes nothing, so copies for evaluation cost nothing.
    A training step's ``info`` has ``"game_reward"`` and ``"novelty_bonus"``.

    :param venv: The env, with or without its frame stack.
    :param method: A name such as ``"dae"``, ``"rnd"`` or ``"noveld"``, or a subclass of ``NoveltyMethod`` or its dotted name.
    :param beta: The size of the bonus. ``None``: the default for these observations.
    :param episodic: Multiply the error by what is new in this episode: ``"first_visit"``, ``"counts"``, ``"knn"``,
        ``"elliptical"`` or ``None``. ``"auto"`` is the term that the method's paper has, if any.
    :param settings: The fields of :class:`BonusOptions`, and the own settings of the method and of the episodic term.
    """

    def __init__(
        self,
        venv: VecEnv | gym.Env,
        method: str | type[NoveltyMethod] = "dae",
        beta: float | None = None,
        episodic: str | None = "auto",
        **settings: Any,
    ) -> None:
        super().__init__(venv if isinstance(venv, VecEnv) else _as_vec_env(venv))
        self.bonus_spec = resolve_settings(method, episodic, beta=beta, **settings)
        self.observation_view = ObservationView(self.venv)
        self.action_view = ActionView(self.action_space)
        self._seen: np.ndarray | None = None
        self._starts, self._lives = np.ones(self.num_envs, bool), np.zeros(self.num_envs)
        self._intrinsic_rewards: IntrinsicRewards | None = None
        self._needs_notice = True

    def task(self, model: BaseAlgorithm) -> Task:
        """What the method is told, when it serves this algorithm."""
        precision, actions = resolve_precision(self.bonus_spec.options.precision, model.device), self.action_view
        return Task(self.observation_view.shape, actions.size, actions.choices, model.device, precision, model.verbose > 0)

    def attach(self, intrinsic_rewards: IntrinsicRewards) -> None:
        """Add these to the next step, and to that one only. Any other step, such as an evaluation's, stays as it is."""
        self._intrinsic_rewards, self._needs_notice = intrinsic_rewards, False

    def detach(self) -> None:
        """Say that the next steps are meant to have no bonus."""
        self._intrinsic_rewards, self._needs_notice = None, False

    def get_exact_state(self) -> dict[str, Any]:
        return {"seen": self._seen, "starts": self._starts, "lives": self._lives}

    def set_exact_state(self, state: dict[str, Any]) -> None:
        self._seen, self._starts, self._lives = state["seen"], state["starts"], state["lives"]

    def reset(self) -> VecEnvObs:
        # An algorithm does not reset its env in the middle of a run, so someone else is about to play.
        self._intrinsic_rewards = None
        obs = self.venv.reset()
        self._seen = self.observation_view(obs)
        self._starts, self._lives = np.ones(self.num_envs, bool), np.zeros(self.num_envs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        before, self._seen = self._seen, self.observation_view(obs)
        starts, self._starts = self._starts, self._game_ends(dones, infos)
        intrinsic_rewards, self._intrinsic_rewards = self._intrinsic_rewards, None
        if self._needs_notice:
            self._needs_notice = False
            say(
                "this VecNoveltyBonus adds no bonus, as no NoveltyCallback is attached to it. That is right for evaluation. "
                "To train with it: learn(..., callback=NoveltyCallback())"
            )
        if intrinsic_rewards is None or before is None:
            return obs, rewards, dones, infos

        after, complete = self._seen.copy() if dones.any() else self._seen, np.ones(self.num_envs, bool)
        for env in np.flatnonzero(dones):
            # `obs` already shows the next episode.
            last = infos[env].get("terminal_observation")
            complete[env] = last is not None
            after[env] = before[env] if last is None else self.observation_view(batch_of_one(last))[0]
        transitions = Transitions(before, self.action_view(self._actions), after)
        bonuses = intrinsic_rewards(Step(transitions, rewards, starts, self._starts, infos, complete))
        if bonuses is None:
            return obs, rewards, dones, infos
        for info, reward, bonus in zip(infos, rewards.tolist(), bonuses.tolist(), strict=True):
            info.update(game_reward=reward, novelty_bonus=bonus)
        total = self.bonus_spec.options.extrinsic_weight * rewards + bonuses
        return obs, total.astype(np.result_type(rewards, np.float32)), dones, infos

    def _game_ends(self, dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """As SB3's ``EpisodicLifeEnv`` has it, the game goes on if a life has just been lost and another is left."""
        if "lives" not in infos[0]:
            return np.array(dones, bool)
        before, self._lives = self._lives, np.array([info.get("lives", 0) for info in infos], float)
        return np.logical_and(dones, (self._lives == 0) | (self._lives >= before))


def _as_vec_env(env: gym.Env) -> VecEnv:
    """What SB3 does with a plain env, but with the monitor inside the bonus, where it sees the game's score."""
    return DummyVecEnv([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])
