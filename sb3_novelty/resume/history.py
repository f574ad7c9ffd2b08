"""Continue a run's logs and evaluations, so that they read as those of one run."""

import shutil
import zipfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat

from sb3_novelty.common.hooks import say
from sb3_novelty.common.private_api import has_own_logger

_EVALUATION_FIELDS = ("evaluations_timesteps", "evaluations_results", "evaluations_length", "evaluations_successes")


def get_history(model: BaseAlgorithm, callbacks: list[BaseCallback]) -> dict[str, Any]:
    return {
        "episodes": list(model.ep_info_buffer or ()),
        "tensorboard": str(Path(model.logger.dir).resolve()) if model.logger.dir and _tensorboards(model) else None,
        "evaluations": [
            {
                # EvalCallback saves a best model before it notes that model's score.
                "best": float(max(callback.best_mean_reward, callback.last_mean_reward)),
                "folder": callback.best_model_save_path and str(Path(callback.best_model_save_path).resolve()),
                **{name: getattr(callback, name) for name in _EVALUATION_FIELDS},
            }
            for callback in callbacks
            if isinstance(callback, EvalCallback)
        ],
    }


def set_history(model: BaseAlgorithm, callbacks: list[BaseCallback], history: dict[str, Any], moved: dict[str, Path]) -> None:
    """:param moved: Where the folders that the history names are now, if the run was moved."""
    assert model.ep_info_buffer is not None
    model.ep_info_buffer.clear()
    model.ep_info_buffer.extend(history["episodes"])
    for callback in callbacks:
        if isinstance(callback, EvalCallback | CheckpointCallback):
            callback.n_calls = model.num_timesteps // model.n_envs
    evaluators = [callback for callback in callbacks if isinstance(callback, EvalCallback)]
    for evaluator, saved in zip(evaluators, history["evaluations"], strict=False):
        _set_evaluations(evaluator, saved)
        if saved["folder"] and evaluator.best_model_save_path:
            _keep_best_model(
                evaluator, moved.get(saved["folder"], Path(saved["folder"])), Path(evaluator.best_model_save_path)
            )
        if evaluator.log_path is not None and evaluator.evaluations_timesteps:
            results, lengths = evaluator.evaluations_results, evaluator.evaluations_length
            np.savez(evaluator.log_path, timesteps=evaluator.evaluations_timesteps, results=results, ep_lengths=lengths)
    if history["tensorboard"] and not has_own_logger(model):
        _continue_tensorboard(model, Path(history["tensorboard"]))


def _set_evaluations(evaluator: EvalCallback, saved: dict[str, Any]) -> None:
    if saved["evaluations_results"] and (games := len(saved["evaluations_results"][0])) != evaluator.n_eval_episodes:
        raise ValueError(
            f"This run was evaluated on {games} episodes at a time, and evaluations.npz cannot mix that with "
            f"{evaluator.n_eval_episodes}. Resume with --eval-episodes {games}."
        )
    evaluator.best_mean_reward = saved["best"]
    for name in _EVALUATION_FIELDS:
        setattr(evaluator, name, deepcopy(saved[name]))


def _keep_best_model(evaluator: EvalCallback, old: Path, new: Path) -> None:
    best, scores = old / "best_model.zip", old / "evaluations.npz"
    if not zipfile.is_zipfile(best):
        if best.exists():
            say(f"{best} was cut off while it was being written, so the next evaluation gives the best model.")
        evaluator.best_mean_reward = -np.inf
        return
    if zipfile.is_zipfile(scores):
        # The old run may have found a better model between its last checkpoint and its end.
        with np.load(scores) as evaluations:
            evaluator.best_mean_reward = max(evaluator.best_mean_reward, float(evaluations["results"].mean(1).max()))
    if old.resolve() != new.resolve():
        shutil.copyfile(best, new / "best_model.partial")
        (new / "best_model.partial").replace(new / best.name)


def _tensorboards(model: BaseAlgorithm) -> list[TensorBoardOutputFormat]:
    return [output for output in model.logger.output_formats if isinstance(output, TensorBoardOutputFormat)]


def _continue_tensorboard(model: BaseAlgorithm, old: Path) -> None:
    for output in _tensorboards(model):
        fresh = Path(output.writer.log_dir).resolve()
        if old.is_dir() and old.parent == fresh.parent:
            output.writer.close()
            events = list(fresh.iterdir())
            if fresh != old and len(events) == 1:
                # SB3 has just made this folder, and nothing is logged in it yet.
                events[0].unlink()
                fresh.rmdir()
            # purge_step hides what the old run logged after its checkpoint.
            output.writer = type(output.writer)(str(old), purge_step=model.num_timesteps + 1)
            model.logger.dir = str(old)
