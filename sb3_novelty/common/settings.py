"""Check a constructor's settings against its annotations, before the first step."""

import difflib
import functools
import inspect
import math
import types
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

# A description ends the sentence "... must be", in the error for a value that is refused.
Positive = Annotated[float, Field(gt=0, description="a finite number above 0")]
NonNegative = Annotated[float, Field(ge=0, description="a finite number of 0 or more")]
Probability = Annotated[float, Field(ge=0, le=1, description="a finite number from 0 to 1")]
BelowOne = Annotated[float, Field(ge=0, lt=1, description="a finite number from 0 up to, but not including, 1")]
Count = Annotated[int, Field(ge=1, description="a whole number of 1 or more")]
CountFromZero = Annotated[int, Field(ge=0, description="a whole number of 0 or more")]

_MAX_LISTED = 30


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
    matches = [choice for choice in choices if isinstance(value, str) and choice.lower() == value.strip().lower()]
    if matches:
        return str(value) if value in matches else matches[0]
    raise ValueError(f"{label} cannot be {value!r}. {nearest(value, choices)}")


def check_settings(owner: str, function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """Refuse names and values that ``function`` does not take, and read ``"5e-2"`` or ``"1e6"`` as numbers."""
    parameters = inspect.signature(function).parameters
    for name in given:
        if name not in parameters:
            raise TypeError(f"{owner} has no setting {name!r}. {nearest(name, defaults(function))}")
    return {name: convert(f"{owner}'s {name}", value, parameters[name].annotation) for name, value in given.items()}


def checked[Function: Callable[..., Any]](constructor: Function) -> Function:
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
    """``value`` as the annotation ``kind`` asks for it, or an error that begins with ``label``.

    Settings of other kinds than numbers with bounds, choices, flags and tuples are passed on as they are.
    """
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType) and parts[1:] == (type(None),):
        if "none" in typing.get_args(parts[0]) and isinstance(value, str):
            if value == "None":
                raise ValueError(f"{label} is the text 'None'. Write none for that choice, or null for the default.")
            return convert(label, value, parts[0])
        # YAML's word for nothing is null; it reads Python's None as text.
        is_none = value is None or (isinstance(value, str) and value.lower() == "none")
        return None if is_none else convert(label, value, parts[0])
    if origin is Literal and all(isinstance(part, str) for part in parts):
        return choose(label, value, parts)
    if origin is tuple and parts[1:] == (...,):
        if not isinstance(value, list | tuple) or not value:
            raise ValueError(f"{label} must be a list of one or more numbers, such as [64, 64], not {value!r}.")
        return tuple(convert(f"Each of {label}", item, parts[0]) for item in value)
    if kind is bool:
        return _validated(label, value.item() if isinstance(value, np.bool_) else value, kind, "true or false", value)
    if origin is Annotated and parts[0] in (int, float):
        return _validated(label, _as_number(value), kind, getattr(parts[1], "description", None), value)
    return value


def _as_number(value: Any) -> float:
    """pydantic would take ``True`` for 1, and would not take ``"1e6"`` for a whole number."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError:
        return math.nan


def _validated(label: str, value: Any, kind: Any, wanted: str | None, as_given: Any) -> Any:
    try:
        return TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(value)
    except ValidationError as error:
        problem = f"must be {wanted}, not {as_given!r}" if wanted else f"cannot be {as_given!r}: {error.errors()[0]['msg']}"
        raise ValueError(f"{label} {problem}.") from None
