"""The callback of the Nature recipe: it sets epsilon by absolute step, and attaches the learner."""

from dataclasses import asdict, dataclass
from typing import Any

from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback

from sb3_novelty.common.hooks import introduce_buffer, running_callbacks
from sb3_novelty.common.run_folder import find_run_folder, write_record
from sb3_novelty.common.settings import Count, Probability, checked
from sb3_novelty.nature.learner import Learner
from sb3_novelty.nature.stack_layout import keep_frames_whole

_EPSILON_ENDS = ("exploration_initial_eps", "exploration_final_eps")


@dataclass
class EpsilonLine:
    """A straight line in steps, in the form that SB3 calls: by the share of the run that remains."""

    initial: float
    final: float
    first_step: int
    anneal_steps: int
    total_steps: int

    def at(self, step: float) -> float:
        share = min(max((step - self.first_step) / self.anneal_steps, 0.0), 1.0)
        return self.initial + share * (self.final - self.initial)

    def __call__(self, progress_remaining: float) -> float:
        return self.at(round((1 - progress_remaining) * self.total_steps))


class NatureScheduleCallback(BaseCallback):
    """Lower epsilon over a fixed number of steps after the warm-up, however long the run is.

    The ends of the line are the model's ``exploration_initial_eps`` and ``exploration_final_eps``;
    its ``exploration_fraction`` is not used. For a DQN with ``NaturePolicy`` and ``FrameReplayBuffer``, it also
    attaches a learner, which does SB3's updates several times faster.

    :param anneal_steps: The length of the line.
    :param eval_epsilon: The epsilon of evaluations and of saved models.
    :param double_q: Use Double DQN's targets: the online network picks the next action, and the target network values it.
    """

    model: DQN

    @checked
    def __init__(self, anneal_steps: Count = 1_000_000, eval_epsilon: Probability = 0.05, double_q: bool = False) -> None:
        super().__init__()
        self.anneal_steps = anneal_steps
        self.eval_epsilon = eval_epsilon
        self.double_q = double_q
        self._learner: Learner | None = None

    def _on_training_start(self) -> None:
        if not hasattr(self.model, "exploration_schedule"):
            raise ValueError(f"NatureScheduleCallback needs DQN or QR-DQN; {type(self.model).__name__} has no epsilon.")
        callbacks = running_callbacks(self)
        for earlier in callbacks[: callbacks.index(self)]:
            if isinstance(earlier, EvalCallback | CheckpointCallback):
                raise ValueError(
                    f"{type(earlier).__name__} would see the training epsilon: list NatureScheduleCallback before it."
                )
        model = self.model
        _check_numbers(model)
        introduce_buffer(model)
        ends = model.exploration_initial_eps, model.exploration_final_eps
        self._line = EpsilonLine(*ends, model.learning_starts, self.anneal_steps, self.locals["total_timesteps"])
        self.model.exploration_schedule = self._line
        self._learner = Learner(model, self.double_q)
        covered = self._learner.attach()
        keep_frames_whole(self.training_env)
        if folder := find_run_folder(self):
            epsilon = {**asdict(self._line), "evaluation": self.eval_epsilon}
            write_record(folder, model, epsilon=epsilon, updates={"by_learner": covered, "double_q": self.double_q})

    def _on_rollout_start(self) -> None:
        # DQN updates epsilon only after a step, so a loaded model would first act at the evaluation's.
        self.model.exploration_rate = self._line.at(self.model.num_timesteps)

    def _on_step(self) -> bool:
        # The callbacks after this one see it. DQN then sets the training epsilon again, before it acts.
        self.model.exploration_rate = self.eval_epsilon
        return True

    def get_exact_state(self) -> dict[str, Any]:
        return {"next_batch": self._learner and self._learner.next_batch()}

    def set_exact_state(self, state: dict[str, Any]) -> None:
        assert self._learner is not None
        self._learner.set_next_batch(state["next_batch"])

    def _on_training_end(self) -> None:
        self.model.exploration_rate = self.eval_epsilon
        if self._learner is not None:
            self._learner.detach()


def _check_numbers(model: DQN) -> None:
    """SB3 checks none of these, and would fail on some only after the warm-up."""
    for name in ("learning_starts", "target_update_interval", "gamma", "max_grad_norm", *_EPSILON_ENDS):
        if isinstance(value := getattr(model, name), str):
            raise ValueError(f"{name} is the text {value!r}, not a number. In YAML, write `{name}: !!float {value}`.")
        if name in _EPSILON_ENDS and not 0 <= value <= 1:
            raise ValueError(f"{name} must be from 0 to 1, not {value}.")
