"""Finding a field that decoding has dropped, as when a newer version of a record has it."""

import dataclasses
import typing
from typing import Any

import msgspec

from duetime._model.pydantic_models import fields_of, is_model

_MODULES_WITHOUT_RECORDS = {
    *("builtins", "collections", "collections.abc", "datetime"),
    *("decimal", "types", "typing", "uuid"),
}


def may_drop_fields(annotation: Any) -> bool:
    if any(map(may_drop_fields, typing.get_args(annotation))):
        return True
    kind = typing.get_origin(annotation) or annotation
    return getattr(kind, "__module__", "builtins") not in _MODULES_WITHOUT_RECORDS


def dropped_field(data: Any, value: Any, is_dumped: bool) -> str | None:
    """`data` is what was sent, as plain data, and `value` what has been made of it.

    Unless it `is_dumped` from a model, a pydantic model's own settings say what it ignores.
    """
    if is_model(type(value)):
        value = fields_of(value) if is_dumped else None
    pairs: list[tuple[Any, Any]] = []
    if isinstance(data, list) and isinstance(value, set | frozenset):
        # It has lost its order, so each item is held against a member of each type.
        members = {type(member): member for member in value}.values()
        for part in data:
            names = [dropped_field(part, member, is_dumped) for member in members]
            if names and all(names):
                return names[0]
    elif isinstance(data, list) and isinstance(value, msgspec.Struct):
        values, data = (
            msgspec.structs.astuple(value),
            data[value.__struct_config__.tag is not None :],
        )
        if len(data) > len(values):
            return f"number {len(values) + 1}"
        pairs = list(zip(data, values, strict=False))
    elif isinstance(data, list) and isinstance(value, list | tuple):
        pairs = list(zip(data, value, strict=False))
    elif isinstance(data, dict) and (fields := _fields_of(value, data)) is not None:
        if missing := [name for name in data if name not in fields]:
            return str(missing[0])
        pairs = [(part, fields[name]) for name, part in data.items()]
    for part, made in pairs:
        if isinstance(part, list | dict) and (name := dropped_field(part, made, is_dumped)):
            return name
    return None


def _fields_of(value: Any, data: dict[Any, Any]) -> dict[Any, Any] | None:
    """By the names under which they travel."""
    if isinstance(value, dict):
        # Keys that are no text may have been rebuilt as another type, and keep their order.
        keys = [*value, *data]
        is_rebuilt = len(value) == len(data) and not all(type(key) is str for key in keys)
        return dict(zip(data, value.values(), strict=True)) if is_rebuilt else value
    if isinstance(value, msgspec.Struct):
        fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        return {value.__struct_config__.tag_field: None, **dict(fields)}
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if attributes := getattr(value, "__attrs_attrs__", None):
        return {each.name: getattr(value, each.name, None) for each in attributes}
    return None
