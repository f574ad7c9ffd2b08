"""Put a loaded model back where its run was."""

from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_novelty.common.hooks import say
from sb3_novelty.common.private_api import episode_count, restart_episodes, set_progress
from sb3_novelty.common.saved_state import LiveState, attached, require_readable
from sb3_novelty.resume import exact
from sb3_novelty.resume.checkpoint import load_replay
from sb3_novelty.resume.history import get_history, set_history

FORMAT_VERSION = 1


def get_progress(model: BaseAlgorithm, callbacks: list[BaseCallback]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "steps": model.num_timesteps,
        "episodes": episode_count(model),
        "parts": _live_parts(model),
        "normalisers": {name: dict(vars(moments)) for name, moments in _normalisers(model.get_vec_normalize_env()).items()},
        "history": get_history(model, callbacks),
    }


def resume_from(
    model: BaseAlgorithm, callbacks: list[BaseCallback], saved: dict[str, Any], total: int, home: Path, parent: Path
) -> bool:
    """Return whether the games in progress can go on, once the other callbacks have started.

    :param home: The folder of the loaded zip.
    :param parent: The folder of the run that wrote it.
    """
    require_readable("checkpoint", saved["format_version"], FORMAT_VERSION)
    for name, value in identity(model).items():
        if saved["identity"][name] != value:
            raise ValueError(
                f"This checkpoint's {name} is {saved['identity'][name]}, and this run's is {value}. Resume with the "
                "command that made it or, to start a new run from its weights, leave ResumeCallback out."
            )
    steps = saved["steps"]
    set_progress(model, steps, saved["episodes"])
    set_history(model, callbacks, saved, parent)
    if model.seed is not None:
        # The run's own seed would replay the games and the samples of its start.
        model.set_random_seed(int(np.random.SeedSequence([model.seed, steps]).generate_state(1)[0]) // 2)
    set_normalisers(model.get_vec_normalize_env(), saved)
    restart_episodes(model)
    same_games = steps < total and exact.fits(model, saved.get("exact"))
    # Also with nothing to train, since a later learn() on this model goes on from what is restored now.
    if isinstance(model, OffPolicyAlgorithm):
        _restore_buffer(model, saved["replay"], home, same_games)
    if steps >= total:
        say(f"Nothing is left to train: this run is at step {steps:,}, and its total is {total:,}. Raise the total to go on.")
        return False
    say(f"Resuming from step {steps:,} of {total:,}.")
    return same_games


def _restore_buffer(model: OffPolicyAlgorithm, replay: dict[str, Any] | None, home: Path, same_games: bool) -> None:
    if replay is not None and (home / replay["name"]).exists():
        load_replay(model, home / replay["name"], replay)
        if isinstance(model.replay_buffer, NStepReplayBuffer):
            model.replay_buffer.gamma = model.gamma
    buffer = model.replay_buffer
    assert buffer is not None
    if buffer.size() == 0:
        say(f"No replay file is beside this zip, so the agent plays {model.learning_starts:,} steps before it learns again.")
    elif not same_games and not isinstance(buffer, HerReplayBuffer):
        # The episodes in progress are lost. End them as a time limit would, so that no n-step return spans the restart.
        last = buffer.pos - 1
        if buffer.handle_timeout_termination:
            buffer.timeouts[last] = np.logical_or(buffer.timeouts[last], buffer.dones[last] == 0)
        if buffer.handle_timeout_termination or buffer.optimize_memory_usage or getattr(buffer, "n_steps", 1) > 1:
            buffer.dones[last] = 1


def require_same_bonus(model: BaseAlgorithm, saved: dict[str, Any]) -> None:
    """Call this once every callback has started, and so has taken up its state."""
    if ("bonus" in saved["parts"]) != ("bonus" in _live_parts(model)):
        had, has = ("with", "none") if "bonus" in saved["parts"] else ("without", "one")
        raise ValueError(
            f"This checkpoint was trained {had} a bonus, and this run has {has}. Resume with the config that made it "
            "or, to start a new run from its weights, leave ResumeCallback out."
        )


def _live_parts(model: BaseAlgorithm) -> list[str]:
    return sorted(part for part, state in attached(model).items() if isinstance(state, LiveState))


def identity(model: BaseAlgorithm) -> dict[str, Any]:
    """What a checkpoint is only good for."""
    assert model.env is not None
    spec = model.env.get_attr("spec", 0)[0]
    return {"env": spec and spec.id, "number of envs": model.n_envs}


def set_normalisers(wrapper: VecNormalize | None, saved: dict[str, Any]) -> None:
    for name, moments in _normalisers(wrapper).items():
        vars(moments).update(saved["normalisers"].get(name, {}))


def _normalisers(wrapper: VecNormalize | None) -> dict[str, RunningMeanStd]:
    if wrapper is None:
        return {}
    observations = vars(wrapper).get("obs_rms", {})
    by_key = observations if isinstance(observations, dict) else {"": observations}
    return {"returns": wrapper.ret_rms, **{f"observations {key}": moments for key, moments in by_key.items()}}
