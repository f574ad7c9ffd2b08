"""What SB3 tells no callback: that an exception is ending ``learn()``, or that an evaluation is under way."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_novelty.common.private_api import last_observation, override, remove_override, rollout_method
from sb3_novelty.common.whole_files import replacing
from sb3_novelty.resume.evaluations import GuardedEvaluation
from sb3_novelty.resume.signals import StopSignals


def acquire(lock: BaseFileLock) -> None:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another run is training in {Path(lock.lock_file).parent}. Give each run a folder of its own."
        ) from None


class Supervisor:
    """Stands around one model's rollouts, updates, predictions and saves for one ``learn()``.

    Meanwhile it holds the signals, and the lock of the run's folder.

    :param save: Writes the last checkpoint after a signal.
    """

    def __init__(
        self, model: Any, lock: BaseFileLock, signals: StopSignals, save: Callable[[], None], evaluators: list[EvalCallback]
    ) -> None:
        self._model, self._signals, self._save = model, signals, save
        self._lock, self._started = lock, False
        self._evaluators, self._rollouts = evaluators, rollout_method(model)
        self._guards: list[GuardedEvaluation] = []
        # The last start may have failed in a later callback, before any rollout.
        if isinstance(earlier := getattr(vars(model).get(self._rollouts), "__self__", None), Supervisor):
            earlier.leave()
        self._inner: dict[str, Any] = {self._rollouts: override(model, self._rollouts, self.collect_rollouts)}
        self._start_time = model.start_time

    def leave(self) -> None:
        self._signals.release()
        self._lock.release(force=True)
        while self._guards:
            self._guards.pop().leave()
        while self._inner:
            remove_override(self._model, *self._inner.popitem())

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> Any:
        if self._model.start_time != self._start_time:
            self.leave()
            return getattr(self._model, self._rollouts)(*args, **kwargs)
        if not self._started:
            acquire(self._lock)
            # Only now, so that this goes around what other callbacks have put there.
            names = [name for name in ("train", "predict", "save") if hasattr(self._model, name)]
            self._inner.update({name: override(self._model, name, getattr(self, name)) for name in names})
            self._guards = [*map(GuardedEvaluation, self._evaluators)]
            self._signals.hold()
            self._started = True
        return self._supervised(self._rollouts, *args, **kwargs)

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

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """SB3 writes over the old file, so a kill or a full disk would cost the best agent so far."""
        if not isinstance(path, str | Path):
            self._inner["save"](path, *args, **kwargs)
            return
        target = Path(path) if Path(path).suffix else Path(f"{path}.zip")
        with replacing(target.resolve()) as file:
            self._inner["save"](file, *args, **kwargs)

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
