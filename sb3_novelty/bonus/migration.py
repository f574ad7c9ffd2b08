"""Bring a bonus that an earlier release saved up to today's format."""

import re
from typing import Any

import numpy as np

from sb3_novelty.common.saved_state import require_readable

FORMAT_VERSION = 3
_FORWARD_MODEL_METHODS = ("ae", "dae", "random", "encoder")


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The given state is left as it is."""
    require_readable("bonus state", state["format_version"], FORMAT_VERSION)
    for upgrade in (_from_version_1, _from_version_2)[state["format_version"] - 1 :]:
        state = upgrade(state)
    return {**state, "format_version": FORMAT_VERSION}


def _from_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """Its early rewards were not counted, and a trained agent's must not be taken for them."""
    return {**state, "formula": {**state["formula"], "early_rate": 0.0, "early_steps_left": 0}}


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    method = state["method"]
    if method is not None and state["identity"]["method"] in _FORWARD_MODEL_METHODS:
        method = {**method, "networks": {_inside_encoder(name): array for name, array in method["networks"].items()}}
    if method is not None and state["identity"]["method"] == "rnd":
        # Its inputs were not clipped.
        method = {**method, "networks": {**method["networks"], "clip": np.array(np.inf, np.float32)}}
    return {
        **state,
        "identity": {**state["identity"], "episodic term": None},
        "method": method,
        "attributes": {},
        "episodic": None,
        "from_ring": False,
        "first_errors": None,
    }


def _inside_encoder(name: str) -> str:
    """In version 1, the encoder's parts were the method's own."""
    return re.sub(r"^(?=decoder\.|standardiser\.|background$)", "encoder.", re.sub(r"^encoder\.", "encoder.network.", name))
