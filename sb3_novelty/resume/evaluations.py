"""Keep an ``EvalCallback``'s two files whole. It writes over them in place, and a write that fails ends the run."""

import errno
from pathlib import Path

from stable_baselines3.common.callbacks import EvalCallback

from sb3_novelty.common.hooks import say

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EACCES)


class GuardedEvaluation:
    """Stands around the steps of one evaluation callback, until :meth:`leave`."""

    def __init__(self, evaluator: EvalCallback) -> None:
        self._evaluator, self._on_step = evaluator, evaluator.on_step
        self._path = evaluator.log_path
        vars(evaluator)["on_step"] = self.on_step

    def leave(self) -> None:
        vars(self._evaluator).pop("on_step", None)

    def on_step(self) -> bool:
        evaluator = self._evaluator
        if evaluator.eval_freq <= 0 or (evaluator.n_calls + 1) % evaluator.eval_freq:
            return self._on_step()
        self._path = evaluator.log_path
        evaluator.log_path = self._path and f"{self._path}.partial"
        evaluator.last_mean_reward = -float("inf")
        try:
            return self._on_step()
        except OSError as error:
            if error.errno not in _DISK_ERRORS:
                raise
            say(f"Could not save the evaluation at step {evaluator.num_timesteps:,}: {error}. The earlier best is kept.")
            return True
        finally:
            evaluator.log_path = self._path
            self._publish()

    def _publish(self) -> None:
        if self._path is not None and (staged := Path(f"{self._path}.partial.npz")).exists():
            # The callback notes the mean score only once that file is written.
            if self._evaluator.last_mean_reward > -float("inf"):
                staged.replace(f"{self._path}.npz")
            else:
                staged.unlink()
