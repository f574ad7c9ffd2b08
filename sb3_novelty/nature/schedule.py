"""Epsilon by absolute step, and the recipe's epsilon for evaluation."""

from dataclasses import dataclass

from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback

from sb3_novelty.hooks import running_callbacks
from sb3_novelty.settings import Count, Probability, checked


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
    its ``exploration_fraction`` is not used.

    :param anneal_steps: The length of the line.
    :param eval_epsilon: The epsilon of evaluations and of saved models.
    """

    model: DQN

    @checked
    def __init__(self, anneal_steps: Count = 1_000_000, eval_epsilon: Probability = 0.05) -> None:
        super().__init__()
        self.anneal_steps = anneal_steps
        self.eval_epsilon = eval_epsilon

    def _on_training_start(self) -> None:
        if not hasattr(self.model, "exploration_schedule"):
            raise ValueError(f"NatureScheduleCallback needs DQN or QR-DQN; {type(self.model).__name__} has no epsilon.")
        callbacks = running_callbacks(self)
        for earlier in callbacks[: callbacks.index(self)]:
            if isinstance(earlier, EvalCallback | CheckpointCallback):
                raise ValueError(
                    f"{type(earlier).__name__} would see the training epsilon: list NatureScheduleCallback before it."
                )
        initial, final = _ends(self.model.exploration_initial_eps, self.model.exploration_final_eps)
        self._line = EpsilonLine(initial, final, self.model.learning_starts, self.anneal_steps, self.locals["total_timesteps"])
        self.model.exploration_schedule = self._line

    def _on_rollout_start(self) -> None:
        # DQN updates epsilon only after a step, so a loaded model would first act at the evaluation's.
        self.model.exploration_rate = self._line.at(self.model.num_timesteps)

    def _on_step(self) -> bool:
        # The callbacks after this one see it. DQN then sets the training epsilon again, before it acts.
        self.model.exploration_rate = self.eval_epsilon
        return True

    def _on_training_end(self) -> None:
        self.model.exploration_rate = self.eval_epsilon


@checked
def _ends(exploration_initial_eps: Probability, exploration_final_eps: Probability) -> tuple[float, float]:
    return exploration_initial_eps, exploration_final_eps
