"""Continue a run's logs and evaluations, so that they read as those of one run."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat

from sb3_novelty.common.hooks import say
from sb3_novelty.common.private_api import has_own_logger
from sb3_novelty.common.whole_files import copy_whole
from sb3_novelty.resume.evaluations import BEST_NAME, COLUMNS, progress_in, write_evaluations

EVALUATIONS_NAME, RETIRED_EVALUATIONS_NAME = "evaluations.npz", "evaluations.continued.npz"


def get_history(model: BaseAlgorithm, callbacks: list[BaseCallback]) -> dict[str, Any]:
    return {
        "episodes": list(model.ep_info_buffer or ()),
        "tensorboard": str(Path(model.logger.dir).resolve()) if model.logger.dir and _tensorboards(model) else None,
        "evaluations": [
            {
                # EvalCallback saves a best model before it notes that model's score.
                "best": float(max(callback.best_mean_reward, callback.last_mean_reward)),
                "folder": callback.best_model_save_path and str(Path(callback.best_model_save_path).resolve()),
                **{name: getattr(callback, name) for name in COLUMNS},
            }
            for callback in callbacks
            if isinstance(callback, EvalCallback)
        ],
    }


def set_history(model: BaseAlgorithm, callbacks: list[BaseCallback], checkpoint: dict[str, Any], parent: Path) -> None:
    """:param parent: Where the checkpoint's folder is now, if its run was moved."""
    history = checkpoint["history"]
    assert model.ep_info_buffer is not None
    model.ep_info_buffer.clear()
    model.ep_info_buffer.extend(history["episodes"])
    for callback in callbacks:
        if isinstance(callback, EvalCallback | CheckpointCallback):
            callback.n_calls = model.num_timesteps // model.n_envs
    evaluators = [callback for callback in callbacks if isinstance(callback, EvalCallback)]
    for number, (evaluator, saved) in enumerate(zip(evaluators, history["evaluations"], strict=False)):
        _set_evaluations(evaluator, saved)
        if saved["folder"] and evaluator.best_model_save_path:
            homes = [*([parent] if saved["folder"] == checkpoint["folder"] else []), Path(saved["folder"])]
            evaluator.best_mean_reward = _keep_best_model(
                homes, Path(evaluator.best_model_save_path), checkpoint["run_id"], number
            )
        write_evaluations(evaluator)
    if history["tensorboard"] and not has_own_logger(model):
        _continue_tensorboard(model, Path(history["tensorboard"]))


def retire_evaluations(old_run: Path, new_run: Path) -> None:
    """The zoo's plots take each folder that has evaluations for a run of its own, and the new folder has them all."""
    if (old_run / EVALUATIONS_NAME).exists() and (new_run / EVALUATIONS_NAME).exists():
        (old_run / EVALUATIONS_NAME).replace(old_run / RETIRED_EVALUATIONS_NAME)


def _set_evaluations(evaluator: EvalCallback, saved: dict[str, Any]) -> None:
    if saved["evaluations_results"] and (games := len(saved["evaluations_results"][0])) != evaluator.n_eval_episodes:
        raise ValueError(
            f"This run was evaluated on {games} episodes at a time, and evaluations.npz cannot mix that with "
            f"{evaluator.n_eval_episodes}. Resume with --eval-episodes {games}."
        )
    evaluator.best_mean_reward = saved["best"]
    for name in COLUMNS:
        setattr(evaluator, name, deepcopy(saved[name]))


def _keep_best_model(homes: list[Path], new_home: Path, run_id: str, number: int) -> float:
    """Bring the run's best agent along, and return its score. That is read from its own zip, so the two always agree.

    :param number: Which of the run's evaluation callbacks saved it.
    """
    for best in (home / BEST_NAME for home in homes):
        saved = progress_in(best)
        if saved and saved["run_id"] == run_id and number < len(saved["history"]["evaluations"]):
            if best.parent.resolve() != new_home.resolve():
                copy_whole(best, new_home / BEST_NAME)
            return saved["history"]["evaluations"][number]["best"]
    if any((home / BEST_NAME).exists() for home in homes):
        say(f"{homes[0] / BEST_NAME} is damaged or is another run's, so the next evaluation gives the best model.")
    return -np.inf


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
