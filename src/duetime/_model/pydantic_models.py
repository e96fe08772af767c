"""Pydantic models as plain data. Pydantic itself is imported only once one turns up."""

from collections.abc import Iterator
from typing import Any

import msgspec

from duetime._model.fidelity import ATOMS, parts_of

# Beside a model's fields: those left unset in it and in each model within it. A partial update
# with `exclude_unset` depends on them.
UNSET = "\0unset"


def is_model(kind: object) -> bool:
    return hasattr(kind, "model_validate") and hasattr(kind, "model_dump")


def _models_in(value: Any) -> Iterator[Any]:
    if is_model(type(value)):
        yield value
    for part in parts_of(value) or ():
        if type(part) not in ATOMS:
            yield from _models_in(part)


def dump_model(model: Any) -> Any:
    from pydantic_core import to_jsonable_python

    dumped = model.model_dump(by_alias=False, round_trip=True)
    data = msgspec.to_builtins(dumped, builtin_types=(bytes,), enc_hook=to_jsonable_python)
    unset = [sorted(vars(each).keys() - each.model_fields_set) for each in _models_in(model)]
    return data | {UNSET: unset} if any(unset) and isinstance(data, dict) else data


def load_model(kind: Any, data: Any) -> Any:
    unset = data.pop(UNSET, None) if isinstance(data, dict) else None
    model = kind.model_validate(data, strict=False, by_alias=True, by_name=True)
    if unset and len(models := list(_models_in(model))) == len(
        unset
    ):  # unless a deploy came between
        for each, names in zip(models, unset, strict=True):
            each.model_fields_set.difference_update(names)
    return model


def drop_notes(value: Any) -> None:
    """For models that were read as plain dicts."""
    if isinstance(value, dict):
        value.pop(UNSET, None)
    if isinstance(value, dict | list):
        for part in parts_of(value) or ():
            drop_notes(part)
