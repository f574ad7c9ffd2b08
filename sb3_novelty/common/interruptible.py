"""Long jobs that a stop signal may cut short, because a checkpoint made inside them is sound."""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

INTERRUPTIBLE: set[CodeType] = set()


def interruptible(function: Function) -> Function:
    """Mark a function that a resumed run starts again if it did not return."""
    INTERRUPTIBLE.add(function.__code__)
    return function
