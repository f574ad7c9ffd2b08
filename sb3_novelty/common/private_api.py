"""Every use of a private name of SB3 or torch. ``tests/test_contracts.py`` checks each one."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks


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


def update_learning_rate(model: BaseAlgorithm) -> None:
    """Give the optimiser the schedule's rate, and log it, as ``train`` does first."""
    model._update_learning_rate(model.policy.optimizer)


def count_updates(model: BaseAlgorithm, updates: int) -> int:
    """Add to the model's count of gradient steps, and return it."""
    model._n_updates += updates
    return model._n_updates


def override(model: BaseAlgorithm, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Give this one model another method, and return the one that it had. Its class and its zips show no trace."""
    before = getattr(model, name)
    unsaved = [*model._excluded_save_params(), name, "_excluded_save_params"]
    vars(model).update({name: method, "_excluded_save_params": unsaved.copy})
    return before


def remove_override(model: BaseAlgorithm, name: str, before: Callable[..., Any]) -> None:
    """:param before: What :func:`override` returned."""
    del vars(model)[name]
    if before != getattr(model, name):
        vars(model)[name] = before
    if not any(callable(getattr(type(model), other, None)) for other in vars(model).keys() - {"_excluded_save_params"}):
        del vars(model)["_excluded_save_params"]


def rollout_method(model: BaseAlgorithm) -> str:
    """The name of the method that ``learn`` calls to step the envs. sb3-contrib's ARS has one of its own."""
    return "collect_rollouts" if hasattr(model, "collect_rollouts") else "_do_one_update"


def last_observation(model: BaseAlgorithm) -> Any:
    """The one that the agent acts on next. It is replaced when a step has been stored."""
    return model._last_obs


def set_last_observation(model: BaseAlgorithm, observation: Any) -> None:
    model._last_obs = observation


def is_hooked(modules: Iterable[nn.Module]) -> bool:
    """Whether a hook expects to see the forward or the backward pass of one of these modules."""
    shared = nn.modules.module
    return bool(
        shared._global_forward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_backward_hooks
        or shared._global_backward_pre_hooks
    ) or any(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
        for module in modules
    )


def is_update_hooked(weights: Iterable[th.Tensor], optimizer: th.optim.Optimizer) -> bool:
    """Whether a hook expects to see one of these weights' gradients, or the optimiser's step."""
    shared = _global_optimizer_pre_hooks or _global_optimizer_post_hooks
    return bool(shared or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks) or any(
        weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights
    )


def is_in_transform() -> bool:
    """Whether the caller runs under ``torch.func``'s ``vmap``, ``grad`` or the like."""
    return th._C._are_functorch_transforms_active()


def copy_each(targets: list[th.Tensor], sources: list[th.Tensor]) -> None:
    """On a GPU, in one kernel."""
    th._foreach_copy_(targets, sources)
