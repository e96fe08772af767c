"""A call's arguments as they are stored, and what can be done with them without the task's code.

They travel as one array: the keyword arguments or nil, then the positional ones. In a call by
name, which nobody has checked against the function, the first is wrapped in an array.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

from duetime._model.codec import ANY, pack, packed, packed_with_tags
from duetime._model.errors import InvalidInput, brief
from duetime._model.fidelity import ATOMS, DEEPEST, Comparison, Unfit
from duetime._model.tags import Data

Arguments: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
Place: TypeAlias = int | str  # an argument's position or keyword

NO_ARGUMENTS = pack([None])

_split = msgspec.msgpack.Decoder(list[Raw]).decode
_split_keywords = msgspec.msgpack.Decoder(
    dict[str, Raw] | tuple[dict[str, Raw] | None] | None
).decode


def join(parts: Mapping[Place, bytes], is_by_name: bool = False) -> bytes:
    named = {place: Raw(data) for place, data in parts.items() if isinstance(place, str)} or None
    positional = (Raw(data) for place, data in parts.items() if isinstance(place, int))
    return packed([[named] if is_by_name else named, *positional])


def split(payload: Data) -> tuple[dict[Place, Raw], bool]:
    """The arguments by their places, and whether the call was by name."""
    first, *positional = _split(payload)
    named = _split_keywords(first)
    keywords = named[0] if isinstance(named, tuple) else named
    return {**dict(enumerate(positional)), **(keywords or {})}, isinstance(named, tuple)


def by_place(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Place, Any]:
    return {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]


def as_arguments(values: Mapping[Place, Any]) -> tuple[list[Any], dict[str, Any]]:
    named = {place: value for place, value in values.items() if isinstance(place, str)}
    return [value for place, value in values.items() if isinstance(place, int)], named


def encode_by_name(task: str, args: Sequence[object], kwargs: Mapping[str, object]) -> bytes:
    """For a task whose function is elsewhere: the worker does the checking."""
    if not isinstance(args, list | tuple):
        raise InvalidInput(f"args: give a list, not {brief(args)}.")
    if kwargs != {} and not (
        isinstance(kwargs, Mapping) and all(type(name) is str for name in kwargs)
    ):
        raise InvalidInput(f"kwargs: give a dict with text keys, not {brief(kwargs)}.")
    try:
        if ATOMS.issuperset(map(type, (*args, *kwargs.values()) if kwargs else args)):
            return packed(((kwargs or None,), *args))
    except Unfit:
        pass  # the careful way below names the argument
    parts = {}
    for place, value in by_place(args, kwargs).items():
        try:
            parts[place] = _encode_loosely(value)
        except Unfit as error:
            raise InvalidInput(f"{task}: argument '{place}': {error}") from error.__cause__
    try:
        return join(parts, is_by_name=True)
    except Unfit as error:
        raise InvalidInput(f"{task}: {error}") from None


def _encode_loosely(value: object) -> bytes:
    with suppress(Exception):  # comparing a user's values may raise anything
        if (arrived := msgspec.msgpack.decode(data := packed(value))) == value:
            if len(data) > DEEPEST:
                Comparison().check(arrived, arrived)  # holds it to the limit on nesting
            return data
    ANY.decode(data := packed_with_tags(value))
    return data
