"""Keep an ``EvalCallback``'s two files whole. It writes over them in place, and a write that fails ends the run."""

import errno
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.save_util import json_to_data

from sb3_novelty.common.hooks import say
from sb3_novelty.common.whole_files import is_whole_agent, replacing

BEST_NAME = "best_model.zip"
# An EvalCallback's lists, each with its name in evaluations.npz.
COLUMNS = {
    "evaluations_timesteps": "timesteps",
    "evaluations_results": "results",
    "evaluations_length": "ep_lengths",
    "evaluations_successes": "successes",
}
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EACCES)


def progress_in(agent: Path) -> dict[str, Any] | None:
    """What ``ResumeCallback`` left in a zip, without loading the networks."""
    if not is_whole_agent(agent):
        return None
    with zipfile.ZipFile(agent) as archive:
        entry = json.loads(archive.read("data")).get("sb3_novelty_resume")
    return json_to_data(json.dumps({"saved": entry}))["saved"]


def write_evaluations(evaluator: EvalCallback) -> None:
    if evaluator.log_path is not None and evaluator.evaluations_timesteps:
        with replacing(Path(f"{evaluator.log_path}.npz")) as file:
            np.savez(file, **{column: rows for name, column in COLUMNS.items() if (rows := getattr(evaluator, name))})


class GuardedEvaluation:
    """Stands around the steps of one evaluation callback, until :meth:`leave`."""

    def __init__(self, evaluator: EvalCallback) -> None:
        self._evaluator, self._on_step = evaluator, evaluator.on_step
        vars(evaluator)["on_step"] = self.on_step

    def leave(self) -> None:
        vars(self._evaluator).pop("on_step", None)

    def on_step(self) -> bool:
        evaluator = self._evaluator
        if evaluator.eval_freq <= 0 or (evaluator.n_calls + 1) % evaluator.eval_freq:
            return self._on_step()
        path = evaluator.log_path
        evaluator.log_path = path and f"{path}.partial"
        evaluator.last_mean_reward = -float("inf")
        try:
            try:
                goes_on = self._on_step()
            finally:
                evaluator.log_path = path
                if path is not None:
                    Path(f"{path}.partial.npz").unlink(missing_ok=True)
            self._keep_best_agents_evaluation()
            write_evaluations(evaluator)
        except OSError as error:
            if error.errno not in _DISK_ERRORS:
                raise
            say(f"Could not save the evaluation at step {evaluator.num_timesteps:,}: {error}. The earlier best is kept.")
            return True
        return goes_on

    def _keep_best_agents_evaluation(self) -> None:
        """A resumed run repeats the evaluations after its checkpoint. If one gave the best agent, that one stands."""
        evaluator, results = self._evaluator, self._evaluator.evaluations_results
        if not (results and evaluator.best_model_save_path) or np.mean(results, 1).max() >= evaluator.best_mean_reward:
            return
        saved = progress_in(Path(evaluator.best_model_save_path) / BEST_NAME)
        for earlier in saved["history"]["evaluations"] if saved else ():
            same_step = earlier["evaluations_timesteps"][-1:] == evaluator.evaluations_timesteps[-1:]
            if same_step and earlier["best"] == evaluator.best_mean_reward:
                for name in COLUMNS:
                    getattr(evaluator, name)[-1:] = earlier[name][-1:]
