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
from sb3_novelty.bonus.options import BonusOptions
from sb3_novelty.bonus.spec import resolve_settings
from sb3_novelty.bonus.task import Task, Transitions
from sb3_novelty.bonus.view import ActionView, ObservationView, batch_of_one
from sb3_novelty.common.hooks import say
from sb3_novelty.common.precision import resolve_precision

# Gives the bonuses for one step's transitions and game rewards, or None if it has none.
IntrinsicRewards = Callable[[Transitions, np.ndarray], np.ndarray | None]


class VecNoveltyBonus(VecEnvWrapper):
    """Adds an exploration bonus to the reward, while a ``NoveltyCallback`` is running on it.

    Until then it builds no network and changes nothing, so copies for evaluation cost nothing.
    A training step's ``info`` has ``"game_reward"`` and ``"novelty_bonus"``.

    :param venv: The env, with or without its frame stack.
    :param method: ``"dae"``, ``"ae"``, ``"rnd"``, ``"icm"``, ``"random"``, ``"encoder"``, or a subclass of
        ``NoveltyMethod`` or its dotted name.
    :param beta: The size of the bonus.
    :param settings: The fields of :class:`BonusOptions`, and the method's own settings.
    """

    def __init__(
        self,
        venv: VecEnv | gym.Env,
        method: str | type[NoveltyMethod] = "dae",
        beta: float = BonusOptions.beta,
        **settings: Any,
    ) -> None:
        super().__init__(venv if isinstance(venv, VecEnv) else _as_vec_env(venv))
        self.bonus_spec = resolve_settings(method, beta=beta, **settings)
        self.observation_view = ObservationView(self.venv)
        self.action_view = ActionView(self.action_space)
        self._seen: np.ndarray | None = None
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
        return {"seen": self._seen}

    def set_exact_state(self, state: dict[str, Any]) -> None:
        self._seen = state["seen"]

    def reset(self) -> VecEnvObs:
        # An algorithm does not reset its env in the middle of a run, so someone else is about to play.
        self._intrinsic_rewards = None
        obs = self.venv.reset()
        self._seen = self.observation_view(obs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        before, self._seen = self._seen, self.observation_view(obs)
        intrinsic_rewards, self._intrinsic_rewards = self._intrinsic_rewards, None
        if self._needs_notice:
            self._needs_notice = False
            say(
                "this VecNoveltyBonus adds no bonus, as no NoveltyCallback is attached to it. That is right for evaluation. "
                "To train with it: learn(..., callback=NoveltyCallback())"
            )
        if intrinsic_rewards is None or before is None:
            return obs, rewards, dones, infos

        after = self._seen
        for env in np.flatnonzero(dones):
            # `obs` already shows the next episode.
            after = after.copy()
            after[env] = self.observation_view(batch_of_one(infos[env]["terminal_observation"]))[0]
        bonuses = intrinsic_rewards(Transitions(before, self.action_view(self._actions), after), rewards)
        if bonuses is None:
            return obs, rewards, dones, infos
        for info, reward, bonus in zip(infos, rewards.tolist(), bonuses.tolist(), strict=True):
            info.update(game_reward=reward, novelty_bonus=bonus)
        total = self.bonus_spec.options.extrinsic_weight * rewards + bonuses
        return obs, total.astype(np.result_type(rewards, np.float32)), dones, infos


def _as_vec_env(env: gym.Env) -> VecEnv:
    """What SB3 does with a plain env, but with the monitor inside the bonus, where it sees the game's score."""
    return DummyVecEnv([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])
