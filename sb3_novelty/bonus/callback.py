"""The callback that owns the bonus: it attaches it to the wrapper, trains it, logs, and keeps it in the zips."""

import dataclasses
from pathlib import Path

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize

from sb3_novelty.bonus.engine import Bonus
from sb3_novelty.bonus.experience import ReplayReader, Ring
from sb3_novelty.bonus.log import CSV_NAME, Window, append_row
from sb3_novelty.bonus.task import Step
from sb3_novelty.bonus.wrapper import VecNoveltyBonus
from sb3_novelty.common.hooks import introduce_buffer, running_callbacks, vec_layers
from sb3_novelty.common.run_folder import find_run_folder, write_record
from sb3_novelty.common.saved_state import LiveState, attach, attached
from sb3_novelty.common.settings import Count, checked


class NoveltyCallback(BaseCallback):
    """Runs the bonus of the ``VecNoveltyBonus`` in the training env.

    :param folder: Where ``novelty.csv`` and the resolved settings go. By default, the folder that the monitor,
        the evaluation or the logger writes to; if there is none, the figures go to the logger alone.
    :param log_every: Steps between log rows.
    """

    bonus: Bonus

    @checked
    def __init__(self, folder: str | Path | None = None, log_every: Count = 2500) -> None:
        super().__init__()
        self.folder = folder
        self.log_every = log_every

    def _on_training_start(self) -> None:
        _require_room_for_bonus(self.model)
        introduce_buffer(self.model)
        layers = vec_layers(self.training_env)
        wrapper = self._find_wrapper(layers)
        saved = attached(self.model).get("bonus")
        if isinstance(saved, LiveState) and isinstance(saved.owner, Bonus) and saved.owner.spec is wrapper.bonus_spec:
            self.bonus = saved.owner
        else:
            self.bonus = self._build(wrapper, layers[: layers.index(wrapper)])
            if saved is not None:
                self.bonus.set_state(saved.owner.get_state() if isinstance(saved, LiveState) else saved)
            attach(self.model, "bonus", self.bonus)
        self._start_files(resumed=saved is not None)
        self._window = Window(self.bonus.formula.steps, self.log_every)
        self._wrapper, self._start_time = wrapper, self.model.start_time
        for other in running_callbacks(self):
            for layer in vec_layers(other.eval_env) if isinstance(other, EvalCallback) else ():
                if isinstance(layer, VecNoveltyBonus):
                    layer.detach()

    @property
    def can_stop_at_once(self) -> bool:
        """Tells ``ResumeCallback`` that a signal need not wait for the fit that is under way."""
        return self.bonus.is_fitting

    def _find_wrapper(self, layers: list[VecEnv]) -> VecNoveltyBonus:
        """Refuse the set-ups in which the bonus would be dropped, doubled, or counted as score."""
        wrappers = [layer for layer in layers if isinstance(layer, VecNoveltyBonus)]
        if not wrappers:
            raise ValueError(
                "NoveltyCallback found no bonus wrapper."
                '\nBefore you make the model, add: env = VecNoveltyBonus(env, method="dae")'
                "\nIn a zoo config, add: vec_env_wrapper: sb3_novelty.VecNoveltyBonus"
            )
        callbacks = running_callbacks(self)
        if len(wrappers) > 1 or sum(isinstance(other, NoveltyCallback) for other in callbacks) > 1:
            raise ValueError("A run takes one VecNoveltyBonus and one NoveltyCallback. Remove the second.")
        depth = layers.index(wrappers[0])
        if any(isinstance(layer, VecMonitor) for layer in layers[:depth]):
            raise ValueError("VecMonitor would count the bonus as score. Put it inside: VecNoveltyBonus(VecMonitor(env))")
        if isinstance(self.model, OffPolicyAlgorithm) and any(isinstance(layer, VecNormalize) for layer in layers[depth:]):
            raise ValueError(
                f"{type(self.model).__name__} stores the reward that goes into VecNormalize, so it would drop the bonus. "
                "Put the bonus inside: VecNormalize(VecNoveltyBonus(env))"
            )
        if any(isinstance(other, EvalCallback) and wrappers[0] in vec_layers(other.eval_env) for other in callbacks):
            raise ValueError("EvalCallback would step the training env, and so the bonus. Give it an env of its own.")
        return wrappers[0]

    def _build(self, wrapper: VecNoveltyBonus, outer_layers: list[VecEnv]) -> Bonus:
        model, observations, actions = self.model, wrapper.observation_view, wrapper.action_view
        task = wrapper.task(model)
        readable = ReplayReader.can_read(model, outer_layers)
        experience = ReplayReader(model, outer_layers, observations, actions) if readable else Ring(task)
        return Bonus(wrapper.bonus_spec, task, experience, wrapper.num_envs, model.seed, isinstance(model, OffPolicyAlgorithm))

    def _start_files(self, resumed: bool) -> None:
        folder = find_run_folder(self) if self.folder is None else Path(self.folder)
        self._csv = None if folder is None else folder / CSV_NAME
        if folder is None:
            return
        bonus = self.bonus
        options = {
            **dataclasses.asdict(bonus.options),
            **dataclasses.asdict(bonus.formula.scale),
            **bonus.spec.episodic_settings,
        }
        settings = {
            "method": bonus.spec.method_name,
            "episodic": bonus.spec.episodic,
            **{f"wrapper's {name}" if name in bonus.method_settings else name: value for name, value in options.items()},
            **bonus.method_settings,
            **bonus.method.chosen_settings(),
            "precision": bonus.task.precision,
            "observation_shape": bonus.task.observation_shape,
            "defaults": dataclasses.asdict(bonus.task.defaults),
            "networks": [str(network) for network in bonus.method.children()],
            "trained_from": "ring" if isinstance(bonus.experience, Ring) else "replay buffer",
        }
        write_record(folder, self.model, bonus=settings)
        if not resumed:
            # As SB3's own logs do when a new run uses an old folder.
            (folder / CSV_NAME).unlink(missing_ok=True)

    def _intrinsic_rewards(self, step: Step) -> np.ndarray | None:
        if self.model.start_time != self._start_time:
            return None  # an exception ended our learn(), and this is a later one
        bonuses = self.bonus.intrinsic_rewards(step)
        if self.bonus.clock.fits:
            self._window.add(step.transitions, step.rewards, bonuses)
        return bonuses

    def _on_rollout_start(self) -> None:
        self._wrapper.attach(self._intrinsic_rewards)

    def _on_step(self) -> bool:
        self._wrapper.attach(self._intrinsic_rewards)
        if len(self._window) >= self._window.length:
            self._log()
        return True

    def _on_rollout_end(self) -> None:
        self._wrapper.detach()
        # The algorithm's own update comes next, under the same condition.
        warm_up = getattr(self.model, "learning_starts", 0)
        if self.model.num_timesteps > warm_up or self.bonus.clock.fits:
            self.bonus.train(warm_up)

    def _on_training_end(self) -> None:
        # The zoo also calls this after a start that failed.
        if not hasattr(self, "_wrapper"):
            return
        self._wrapper.detach()
        if len(self._window):
            self._log()
            self.logger.dump(self.model.num_timesteps)

    def _log(self) -> None:
        window, self._window = self._window, Window(self.bonus.formula.steps, self.log_every)
        with self.bonus.own_randomness(seed=0):
            figures = window.figures(self.bonus)
        for name, value in figures.items():
            self.logger.record(f"novelty/{name}", value)
        if self._csv is not None:
            append_row(self._csv, self.model.num_timesteps, figures)


def _require_room_for_bonus(model: BaseAlgorithm) -> None:
    if isinstance(getattr(model, "replay_buffer", None), HerReplayBuffer):
        raise ValueError(
            "HerReplayBuffer computes the reward of each relabelled sample anew, so it would drop the bonus. "
            "Use the usual replay buffer, or leave the bonus out."
        )
    if not hasattr(model, "collect_rollouts"):
        raise ValueError(
            f"{type(model).__name__} learns from the monitor's scores, which hold no bonus. "
            "Use an algorithm that learns from each step's reward, such as PPO, or leave the bonus out."
        )
