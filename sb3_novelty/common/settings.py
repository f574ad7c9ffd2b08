"""Check a constructor's settings against its annotations, before the first step."""

import difflib
import functools
import inspect
import math
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import numpy as np


@dataclass(frozen=True)
class Range:
    """The numbers that a setting accepts, and how an error names them."""

    wording: str
    holds: Callable[[float], bool]


Positive = Annotated[float, Range("above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Range("of 0 or more", lambda x: x >= 0)]
Probability = Annotated[float, Range("from 0 to 1", lambda x: 0 <= x <= 1)]
BelowOne = Annotated[float, Range("from 0 up to, but not including, 1", lambda x: 0 <= x < 1)]
Count = Annotated[int, Range("of 1 or more", lambda x: x >= 1)]
CountFromZero = Annotated[int, Range("of 0 or more", lambda x: x >= 0)]

_MAX_LISTED = 30

Function = TypeVar("Function", bound=Callable[..., Any])


def nearest(name: object, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest of ``choices``, or lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if close:
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    listed = list(by_lower_case.values())
    return f"Choose from: {', '.join(listed[:_MAX_LISTED])}{' and more' * (len(listed) > _MAX_LISTED)}."


def choose(label: str, value: object, choices: Iterable[str]) -> str:
    """The one of ``choices`` that ``value`` names, in any letter case."""
    choices = list(choices)
    if isinstance(value, str) and value.strip().lower() in choices:
        return value.strip().lower()
    raise ValueError(f"{label} cannot be {value!r}. {nearest(value, choices)}")


def check_settings(owner: str, function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """Refuse names and values that ``function`` does not take, and read ``"5e-2"`` or ``"1e6"`` as numbers."""
    parameters = inspect.signature(function).parameters
    for name in given:
        if name not in parameters:
            raise TypeError(f"{owner} has no setting {name!r}. {nearest(name, defaults(function))}")
    return {name: convert(f"{owner}'s {name}", value, parameters[name].annotation) for name, value in given.items()}


def checked(constructor: Function) -> Function:
    """Run :func:`check_settings` on every call."""
    names = list(inspect.signature(constructor).parameters)

    @functools.wraps(constructor)
    def call(self: object, *args: Any, **kwargs: Any) -> Any:
        owner = type(self).__name__
        positional = check_settings(owner, constructor, dict(zip(names[1:], args, strict=False)))
        return constructor(self, *positional.values(), *args[len(positional) :], **check_settings(owner, constructor, kwargs))

    return typing.cast(Function, call)


def defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """The parameters of a function or class that have a default, with that default."""
    parameters = inspect.signature(function).parameters
    return {name: parameter.default for name, parameter in parameters.items() if parameter.default is not parameter.empty}


def convert(label: str, value: Any, kind: Any) -> Any:
    """``value`` as the annotation ``kind`` asks for it, or an error that begins with ``label``."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType) and parts[1:] == (type(None),):
        # YAML's word for nothing is null; it reads Python's None as text.
        return (
            None if value is None or (isinstance(value, str) and value.lower() == "none") else convert(label, value, parts[0])
        )
    if origin is Annotated:
        return _number(label, value, *parts)
    if origin is Literal:
        return choose(label, value, parts)
    if origin is tuple:
        if not isinstance(value, list | tuple) or not value:
            raise ValueError(f"{label} must be a list of one or more numbers, such as [64, 64], not {value!r}.")
        return tuple(convert(f"Each of {label}", item, parts[0]) for item in value)
    if kind is bool:
        return bool(value) if isinstance(value, bool | np.bool_) else choose(label, value, ("true", "false")) == "true"
    return value


def _number(label: str, value: Any, kind: type, allowed: Range) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number) or not allowed.holds(number) or kind(number) != number:
        raise ValueError(f"{label} must be a {'whole' if kind is int else 'finite'} number {allowed.wording}, not {value!r}.")
    return kind(number)
