"""The wrapper that adds the bonus to the reward."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_novelty.bonus.methods import NoveltyMethod, find_method
from sb3_novelty.bonus.options import BonusOptions
from sb3_novelty.bonus.task import Task, Transitions
from sb3_novelty.bonus.view import ActionView, ObservationView, batch_of_one
from sb3_novelty.common.hooks import say
from sb3_novelty.common.precision import resolve_precision
from sb3_novelty.common.settings import check_settings, defaults, nearest

# Gives the bonuses for one step's transitions and game rewards.
Payer = Callable[[Transitions, np.ndarray], np.ndarray]

_armed: "WeakSet[VecNoveltyBonus]" = WeakSet()


class VecNoveltyBonus(VecEnvWrapper):
    """Adds an exploration bonus to the reward, while a ``NoveltyCallback`` is running on it.

    Until then it builds no network and changes nothing, so copies for evaluation cost nothing.
    A paid step's ``info`` has ``"game_reward"`` and ``"novelty_bonus"``.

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
        self.method_name, self.method_class = find_method(method)
        self.options, self.method_settings = resolve_settings(method, beta=beta, **settings)
        self.observation_view = ObservationView(self.venv)
        self.action_view = ActionView(self.action_space)
        self._seen: np.ndarray | None = None
        self._said_unarmed = False

    def task(self, model: BaseAlgorithm) -> Task:
        """What the method is told, when it serves this algorithm."""
        precision, actions = resolve_precision(self.options.precision, model.device), self.action_view
        return Task(self.observation_view.shape, actions.size, actions.choices, model.device, precision, model.verbose > 0)

    def arm(self, payer: Payer, for_as_long_as: Callable[[], bool]) -> None:
        self._payer, self._still_armed = payer, for_as_long_as
        _armed.add(self)

    def _is_paying(self) -> bool:
        return self in _armed and self._still_armed()

    def reset(self) -> VecEnvObs:
        obs = self.venv.reset()
        self._seen = self.observation_view(obs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        before, self._seen = self._seen, self.observation_view(obs)
        paying = self._is_paying()
        if not (paying or self._said_unarmed or any(other._is_paying() for other in _armed)):
            self._said_unarmed = True
            say("no bonus is paid, as no NoveltyCallback is running. To train with it: learn(..., callback=NoveltyCallback())")
        if not paying or before is None:
            return obs, rewards, dones, infos

        after = self._seen
        for env in np.flatnonzero(dones):
            # `obs` already shows the next episode.
            after = after.copy()
            after[env] = self.observation_view(batch_of_one(infos[env]["terminal_observation"]))[0]
        bonuses = self._payer(Transitions(before, self.action_view(self._actions), after), rewards)
        for info, reward, bonus in zip(infos, rewards.tolist(), bonuses.tolist(), strict=True):
            info.update(game_reward=reward, novelty_bonus=bonus)
        paid = self.options.extrinsic_weight * rewards + bonuses
        return obs, paid.astype(np.result_type(rewards, np.float32)), dones, infos


def resolve_settings(method: str | type[NoveltyMethod] = "dae", **settings: Any) -> tuple[BonusOptions, dict[str, Any]]:
    """Check the wrapper's settings, and split them into the shared options and the method's own, with their defaults."""
    method_name, method_class = find_method(method)
    shared, own = defaults(BonusOptions), defaults(method_class)
    for name in settings.keys() - {*shared, *own}:
        hint = nearest(name, [*shared, *own]) if name != "encoder" else 'Add method="encoder".'
        raise TypeError(f"VecNoveltyBonus has no setting {name!r} with method {method_name!r}. {hint}")
    given = {name: settings.pop(name) for name in shared if name in settings}
    options = BonusOptions(**check_settings("VecNoveltyBonus", BonusOptions, given))
    return options, {**own, **check_settings("VecNoveltyBonus", method_class, settings)}


def _as_vec_env(env: gym.Env) -> VecEnv:
    """What SB3 does with a plain env, but with the monitor inside the bonus, where it sees the game's score."""
    return DummyVecEnv([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])
