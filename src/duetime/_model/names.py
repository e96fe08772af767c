"""Checks on names, numbers and choices that users give."""

import difflib
import re
from collections.abc import Collection, Iterable

from duetime._model.errors import InvalidInput, brief

_LONGEST_NAME = 200
_NAMESPACE = re.compile(r"[\w.:-]{1,100}")


def check_name(value: object, name: str) -> str:
    """Names end up in keys, logs and tables, so they hold no control characters."""
    if isinstance(value, str) and 0 < len(value) <= _LONGEST_NAME and value.isprintable():
        return str.__str__(value)  # the text of a str enum
    if callable(value):
        raise InvalidInput(f"{name}: give its name or id as text, not {brief(value)} itself.")
    raise InvalidInput(
        f"{name}: give 1 to {_LONGEST_NAME} printable characters, not {brief(value)}."
    )


def check_names(value: object, name: str, most: int = 100) -> tuple[str, ...]:
    """One name stands for a list of it."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) > most:
        raise InvalidInput(f"{name}: give a list of up to {most:,} names, not {brief(value)}.")
    return tuple(dict.fromkeys(check_name(each, name) for each in names))


def check_namespace(value: object) -> str:
    if isinstance(value, str) and _NAMESPACE.fullmatch(value):
        return value
    raise InvalidInput(
        f"namespace: give 1 to 100 letters, digits and any of _ . : -, not {brief(value)}."
    )


def check_integer(value: object, name: str, lowest: int, highest: int) -> int:
    if isinstance(value, int) and not isinstance(value, bool) and lowest <= value <= highest:
        return int(value)
    raise InvalidInput(
        f"{name}: give a whole number from {lowest:,} to {highest:,}, not {brief(value)}."
    )


def check_choice(value: object, name: str, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise InvalidInput(f"{name}: {brief(value)} is unknown. {suggest(value, choices)}")


def check_known(given: Iterable[object], known: Collection[str], kind: str) -> None:
    for name in given:
        if name not in known:
            raise InvalidInput(f"{brief(name)} is not {kind}. {suggest(name, known)}")


def did_you_mean(value: object, choices: Collection[str]) -> str:
    close = isinstance(value, str) and difflib.get_close_matches(value[:100], choices, 1, 0.75)
    return f"Did you mean {close[0]!r}?" if close else ""


def suggest(value: object, choices: Collection[str]) -> str:
    return did_you_mean(value, choices) or f"Choose from: {', '.join(sorted(choices))}."


def check_flag(value: object, name: str) -> bool:
    if isinstance(value, bool):
        return value
    raise InvalidInput(f"{name}: give True or False, not {brief(value)}.")
