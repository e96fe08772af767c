"""Checking a function that duetime will call, where it is given and not at its first call."""

import inspect
from collections.abc import Callable
from typing import Any

from duetime._model.annotations import signature_of
from duetime._model.errors import InvalidInput, brief


def check_callback(function: Any, option: str, *arguments: str) -> Callable[..., Any]:
    """`arguments` name what it will be called with."""
    wanted = f"{option}: give a plain function that takes {' and '.join(arguments) or 'nothing'}"
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InvalidInput(f"{wanted}, not {brief(function)}.")
    try:
        # A decorator may supply parameters of its own.
        signature_of(function, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise InvalidInput(f"{wanted}. For {brief(function)}: {error}.") from None
    except ValueError:  # some built-in functions do not say what they take
        pass
    return function  # type: ignore[no-any-return]
