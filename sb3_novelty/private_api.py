"""Every use of a private name of SB3 or torch. ``tests/test_contracts.py`` checks each one."""

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm


def cpu_has_bfloat16() -> bool:
    return th.cpu._is_avx512_bf16_supported()


def has_own_logger(model: BaseAlgorithm) -> bool:
    """Whether ``set_logger`` was called. Otherwise, without TensorBoard, the logger's folder is temporary."""
    return model._custom_logger


def episode_count(model: BaseAlgorithm) -> int:
    return model._episode_num


def set_progress(model: BaseAlgorithm, steps: int, episodes: int) -> None:
    """Put the counters where ``learn(reset_num_timesteps=False)`` would have left them."""
    model.num_timesteps = model._num_timesteps_at_start = steps
    model._episode_num = episodes
    model._update_current_progress_remaining(steps, max(model._total_timesteps, steps, 1))


def restart_episodes(model: BaseAlgorithm) -> None:
    """Reset the model's envs, as ``learn`` does when it starts."""
    assert model.env is not None
    model._last_obs = model.env.reset()  # type: ignore[assignment]
    model._last_episode_starts = np.ones(model.env.num_envs, dtype=bool)
    if (normaliser := model.get_vec_normalize_env()) is not None:
        model._last_original_obs = normaliser.get_original_obs()
