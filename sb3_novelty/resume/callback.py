"""The callback that keeps a rolling checkpoint, and resumes from one."""

import sys
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

from sb3_novelty.common.hooks import introduce_buffer, running_callbacks, say
from sb3_novelty.common.private_api import last_observation
from sb3_novelty.common.run_folder import find_run_folder, read_record, read_zoo_file, write_record
from sb3_novelty.common.saved_state import LiveState, attach, attached
from sb3_novelty.common.settings import Positive, checked
from sb3_novelty.resume.checkpoint import FOLDER_NAME, Checkpoint, find_replay_folder
from sb3_novelty.resume.exact import get_exact_state, set_exact_state
from sb3_novelty.resume.history import retire_evaluations
from sb3_novelty.resume.progress import get_progress, identity, require_same_bonus, resume_from
from sb3_novelty.resume.signals import StopSignals
from sb3_novelty.resume.supervisor import Supervisor, acquire
from sb3_novelty.resume.zoo import resume_command

_DEFAULT_SECONDS = 600.0
_MAX_SHARE_OF_TIME = 0.02


class ResumeCallback(BaseCallback):
    """Keeps ``resume/model.zip`` and the replay buffer in the run's folder, and makes a loaded model resume.

    It saves periodically, at the end, and on SIGTERM, SIGHUP or Ctrl-C, after which the process exits. List it first.

    :param folder: The run's folder. By default, the one that the monitor, the evaluation or the logger writes to.
    :param every_seconds: The time between checkpoints. ``None``: ten minutes, or as much longer as keeps saving
        under 2% of the run's time.
    """

    @checked
    def __init__(self, folder: str | Path | None = None, every_seconds: Positive | None = None) -> None:
        super().__init__()
        self.folder = folder
        self.every_seconds = every_seconds
        self._supervisor: Supervisor | None = None

    def _on_training_start(self) -> None:
        self._callbacks = running_callbacks(self)
        if self._callbacks[0] is not self:
            raise ValueError("List ResumeCallback first: the other callbacks need the step count that it restores.")
        folder = find_run_folder(self) if self.folder is None else Path(self.folder).resolve()
        if folder is None:
            raise ValueError('This run writes no files, so name a folder for its checkpoint: ResumeCallback("runs/first")')
        self._folder, self._checkpoint = folder, Checkpoint(folder / FOLDER_NAME)
        lock = FileLock(folder / "resume.lock")
        # Before anything is written. It is held from the first rollout, since a start that fails tells no callback.
        acquire(lock)
        lock.release()
        self._zoo = read_zoo_file(folder, "args.yml")
        # Asked now, because a signal may have killed subprocess envs by the time of the last save.
        self._identity = identity(self.model)
        self._replay: dict[str, Any] | None = None
        self._writing = False
        self._parent: Path | None = None
        self._superseded: Checkpoint | None = None
        self._same_games = False
        self._between_rollouts = True
        self._newest_observation: Any = None
        self._unchecked: dict[str, Any] | None = None

        saved = attached(self.model).get("resume")
        known = saved.owner.get_state() if isinstance(saved, LiveState) else saved or {}
        self._run_id = known.get("run_id") or uuid.uuid4().hex
        if self._checkpoint.zip.exists() and not self._continues_folder(saved):
            raise ValueError(
                f"This run would overwrite the checkpoint {self._checkpoint.zip}. To resume from it, "
                f"use {type(self.model).__name__}.load on it; to start anew, choose another folder or delete it."
            )
        if isinstance(saved, dict):
            self._resume(saved)
        introduce_buffer(self.model)
        attach(self.model, "resume", self)
        self._saved_step = self.model.num_timesteps
        self._record()
        self._next_save = time.monotonic() + (self.every_seconds or _DEFAULT_SECONDS)
        self._handled_error = sys.exc_info()[1]
        self._signals = StopSignals(lambda: any(getattr(other, "can_stop_at_once", False) for other in self._callbacks))
        evaluators = [other for other in self._callbacks if isinstance(other, EvalCallback)]
        self._supervisor = Supervisor(self.model, lock, self._signals, self._save_on_signal, evaluators)

    @property
    def _total(self) -> int:
        # ARS has another name for it.
        return self.locals.get("total_steps", self.locals["total_timesteps"])

    def _continues_folder(self, saved: LiveState | dict[str, Any] | None) -> bool:
        """Whether the model is of the run that wrote the folder's checkpoint, and was not loaded from before it."""
        record = read_record(self._folder)
        if record.get("run_id") != self._run_id:
            return False
        return not isinstance(saved, dict) or saved["steps"] >= record["progress"]["steps"]

    def _resume(self, saved: dict[str, Any]) -> None:
        loaded_zip = Path(self._zoo["trained_agent"]).resolve() if self._zoo and self._zoo["trained_agent"] else None
        if loaded_zip is not None:
            home = loaded_zip.parent
        else:
            written_in = Path(saved.get("folder", self._folder)) / FOLDER_NAME
            found = saved.get("replay") and find_replay_folder(saved["replay"]["name"], [self._checkpoint.folder, written_in])
            home = found or written_in
        self._parent = home.parent if home.name == FOLDER_NAME else home
        total = self._total
        self._same_games = resume_from(self.model, self._callbacks, saved, total, home, self._parent)
        self._unchecked = saved
        # Only the checkpoint that is known to have been loaded gives way. A copy that the user keeps somewhere else is
        # theirs, and so is a checkpoint that is later than this zip.
        recorded = read_record(self._parent).get("progress", {}).get("steps", np.inf)
        is_rolling = loaded_zip is not None and saved["rolling"] and home.name == FOLDER_NAME
        if is_rolling and home != self._checkpoint.folder and recorded <= saved["steps"]:
            self._superseded = Checkpoint(home)
            self._superseded_fingerprint = self._superseded.fingerprint()

    def get_state(self) -> dict[str, Any]:
        progress = get_progress(self.model, self._callbacks)
        files = {"folder": str(self._folder), "rolling": self._writing, "replay": self._replay}
        exact = get_exact_state(self.model, self._callbacks) if self._writing and self._between_rollouts else None
        return {**progress, "identity": self._identity, "run_id": self._run_id, "exact": exact, **files}

    def _on_rollout_start(self) -> None:
        if self._unchecked is not None:
            require_same_bonus(self.model, self._unchecked)
            if self._same_games:
                set_exact_state(self.model, self._callbacks, self._unchecked["exact"])
            self._unchecked = None
        # The only moment at which the last step is counted, stored and learnt from.
        self._between_rollouts = True
        self._signals.stop_if_asked()
        if time.monotonic() >= self._next_save:
            self._save()
            self._signals.stop_if_asked()
        self._between_rollouts = False

    def _on_step(self) -> bool:
        self._newest_observation = self.locals.get("new_obs")
        return True

    def _on_rollout_end(self) -> None:
        self._newest_observation = None

    def _on_training_end(self) -> None:
        # The zoo calls this twice, and also while a crash or a stop passes through it.
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is None:
            return
        try:
            if sys.exc_info()[1] is self._handled_error:
                # A callback that ends the run does so in the middle of a step.
                self._between_rollouts = self._newest_observation is None
                self._save()
                self._signals.received = None  # too late to stop anything, and the run is whole
        finally:
            supervisor.leave()
        # Or the zoo would go on to close envs that the signal has killed.
        self._signals.stop_if_asked()

    def _save_on_signal(self) -> None:
        if self._newest_observation is not None and self._newest_observation is not last_observation(self.model):
            # That step is counted but not stored. Taking it back also makes the resumed run repeat its evaluation.
            self.model.num_timesteps -= self.model.n_envs
        self._save()
        checkpoint = self._checkpoint if self._checkpoint.zip.exists() or self._superseded is None else self._superseded
        if not checkpoint.zip.exists():
            say("Stopped, with no checkpoint.")
        elif self._zoo is not None:
            say(f"Stopped, with a checkpoint at step {self._saved_step:,}. To resume:\n{resume_command(checkpoint.zip)}")
        else:
            load = f"{type(self.model).__name__}.load({str(checkpoint.zip)!r}, env)"
            say(f"Stopped, with a checkpoint at step {self._saved_step:,}. To resume, call learn again on {load}")

    def _save(self) -> None:
        started = time.monotonic()
        if self.model.num_timesteps != self._saved_step:
            self._require_finite_weights()
            try:
                self._checkpoint.write(self._save_replay if hasattr(self.model, "replay_buffer") else None, self._save_zip)
                self._saved_step = self.model.num_timesteps
                self._record()
                self._remove_superseded()
            except OSError as error:
                say(f"Could not save in {self._checkpoint.folder}: {error}. The last whole checkpoint is kept.")
        now = time.monotonic()
        self._next_save = now + (self.every_seconds or max(_DEFAULT_SECONDS, (now - started) / _MAX_SHARE_OF_TIME))

    def _require_finite_weights(self) -> None:
        # DQN trains on through NaN without any error.
        if not all(np.isfinite(weight.numpy(force=True)).all() for weight in self.model.policy.parameters()):
            raise FloatingPointError(
                f"The agent's weights are not finite at step {self.model.num_timesteps:,}, so the run stops and the last "
                "good checkpoint is kept. Look for NaN in the rewards and observations, or lower the learning rate."
            )

    def _save_replay(self, file: Any) -> None:
        self.model.save_replay_buffer(file)  # type: ignore[attr-defined]

    def _save_zip(self, file: Any, replay: dict[str, Any] | None) -> None:
        self._replay, self._writing = replay, True
        try:
            self.model.save(file)
        finally:
            self._replay, self._writing = None, False

    def _remove_superseded(self) -> None:
        if self._superseded is not None and self._superseded.fingerprint() == self._superseded_fingerprint is not None:
            self._superseded.remove()
            retire_evaluations(self._superseded.folder.parent, self._folder)
        self._superseded = None

    def _record(self) -> None:
        total = self._total
        progress = {"steps": self._saved_step, "total": total, "finished": self._saved_step >= total}
        parent = {} if self._parent in (None, self._folder) else {"parent": str(self._parent)}
        write_record(self._folder, self.model, run_id=self._run_id, progress=progress, **parent)
