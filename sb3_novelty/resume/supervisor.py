"""What SB3 tells no callback: that an exception is ending ``learn()``, or that an evaluation is under way."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_novelty.common.private_api import last_observation, override, remove_override
from sb3_novelty.resume.signals import StopSignals


class Supervisor:
    """Stands around one model's rollouts, updates and predictions for one ``learn()``, and holds the signals meanwhile.

    :param save: Writes the last checkpoint after a signal.
    """

    def __init__(self, model: Any, signals: StopSignals, save: Callable[[], None]) -> None:
        self._model, self._signals, self._save = model, signals, save
        self._started = False
        # The last start may have failed in a later callback, before any rollout.
        if isinstance(earlier := getattr(vars(model).get("collect_rollouts"), "__self__", None), Supervisor):
            earlier.leave()
        self._inner: dict[str, Any] = {"collect_rollouts": override(model, "collect_rollouts", self.collect_rollouts)}
        self._start_time = model.start_time

    def leave(self) -> None:
        self._signals.release()
        while self._inner:
            remove_override(self._model, *self._inner.popitem())

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> Any:
        if self._model.start_time != self._start_time:
            self.leave()
            return self._model.collect_rollouts(*args, **kwargs)
        if not self._started:
            # Only now, so that this goes around what other callbacks have put there.
            self._inner.update({name: override(self._model, name, getattr(self, name)) for name in ("train", "predict")})
            self._signals.hold()
            self._started = True
        return self._supervised("collect_rollouts", *args, **kwargs)

    def train(self, *args: Any, **kwargs: Any) -> None:
        model = self._model
        buffer = model.replay_buffer if isinstance(model, OffPolicyAlgorithm) else None
        # Resumed without its replay file, the agent plays as usual until the buffer is as full as after a warm-up.
        if buffer is None or buffer.full or buffer.size() * buffer.n_envs > model.learning_starts:
            self._supervised("train", *args, **kwargs)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        # Any other observation is an evaluation's, which can take minutes.
        if observation is not last_observation(self._model):
            self._signals.stop_if_asked()
        return self._inner["predict"](observation, *args, **kwargs)

    def _supervised(self, name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._inner[name](*args, **kwargs)
        except BaseException:
            # A signal to the process group also kills subprocess envs, and then it is their error that arrives here.
            try:
                if self._signals.received is not None:
                    self._save()
            finally:
                self.leave()
            self._signals.stop_if_asked()
            raise
