"""Pydantic's models and types as plain data. Pydantic itself is imported only once one turns up."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from duetime._model.annotations import parts_of_annotation
from duetime._model.fidelity import ATOMS, Unfit, parts_of

# Notes beside a model's fields. The first has the fields left unset in it and in each model within
# it, on which a partial update with `exclude_unset` depends. The second tells the members of a
# union apart.
UNSET, CLASS = "\0unset", "\0class"

_PACKAGES = {"annotated_types", "pydantic", "pydantic_core"}


def is_model(kind: object) -> bool:
    return hasattr(kind, "model_validate") and hasattr(kind, "model_dump")


def is_secret(kind: object) -> bool:
    return hasattr(kind, "get_secret_value")


def is_pydantics(part: Any) -> bool:
    """Whether this part of an annotation means something to pydantic alone."""
    kind = part if isinstance(part, type) else type(part)
    marks = ("__get_pydantic_core_schema__", "__pydantic_validator__")
    return kind.__module__.partition(".")[0] in _PACKAGES or any(hasattr(kind, m) for m in marks)


def new_secret(value: Any) -> Any:
    import pydantic

    kinds: dict[type, Any] = {str: pydantic.SecretStr, bytes: pydantic.SecretBytes}
    return kinds.get(type(value), pydantic.Secret[Any])(value)


def _models_in(value: Any) -> Iterator[Any]:
    if is_model(type(value)):
        yield value
    for part in parts_of(value) or ():
        if type(part) not in ATOMS:
            yield from _models_in(part)


def fields_of(model: Any) -> Any:
    return model.model_dump(by_alias=False, round_trip=True)


def _with_unset(model: Any, data: Any) -> Any:
    unset = [sorted(vars(each).keys() - each.model_fields_set) for each in _models_in(model)]
    return data | {UNSET: unset} if any(unset) and isinstance(data, dict) else data


def noted_fields(model: Any) -> Any:
    fields = _with_unset(model, fields_of(model))
    return fields | {CLASS: type(model).__name__} if isinstance(fields, dict) else fields


def as_data(value: Any) -> Any:
    """For a value that pydantic knows. Its JSON would have stars for a secret."""
    from pydantic_core import to_jsonable_python

    if is_secret(type(value)):
        raise Unfit("a secret needs its tag")
    if not is_model(type(value)):
        return to_jsonable_python(value)
    data = msgspec.to_builtins(fields_of(value), builtin_types=(bytes,), enc_hook=as_data)
    return _with_unset(value, data)


def _validated(validate: Any, data: Any) -> Any:
    from pydantic import ValidationError

    try:
        return validate(data, strict=False, by_alias=True, by_name=True)
    except ValidationError as error:  # its text quotes the input, which may be a secret
        problems = (": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors()[:5])
        raise Unfit("; ".join(problems)) from None


def _mark_unset(model: Any, unset: list[list[str]] | None) -> None:
    if unset and len(models := [*_models_in(model)]) == len(unset):  # unless a deploy came between
        for each, names in zip(models, unset, strict=True):
            each.model_fields_set.difference_update(names)


def load_model(kind: Any, data: Any) -> Any:
    unset = None
    if isinstance(data, dict):
        unset, _ = data.pop(UNSET, None), data.pop(CLASS, None)
    _mark_unset(model := _validated(kind.model_validate, data), unset)
    return model


def drop_notes(value: Any) -> None:
    """For models that were read as plain dicts."""
    if isinstance(value, dict):
        for note in (UNSET, CLASS):
            value.pop(note, None)
    if isinstance(value, dict | list):
        for part in parts_of(value) or ():
            drop_notes(part)


class Validator:
    """Rebuilds the values of an annotation that msgspec does not understand in full."""

    def __init__(self, annotation: Any) -> None:
        from pydantic import TypeAdapter

        self._adapter = TypeAdapter(annotation)
        self._adapter.rebuild()  # raises for a name that is not defined
        self._models = {p.__name__: p for p in parts_of_annotation(annotation) if is_model(p)}

    def load(self, data: Any) -> Any:
        unset: dict[int, Any] = {}
        data = self._with_models(data, unset)
        value = _validated(self._adapter.validate_python, data)
        pairs = [(data, value)] if unset else []
        for part, made in pairs:  # it grows meanwhile
            if id(part) in unset:
                _mark_unset(made, unset[id(part)])
            elif isinstance(part, list | dict):
                pairs += zip(parts_of(part) or (), parts_of(made) or (), strict=False)
        return value

    def _with_models(self, data: Any, unset: dict[int, Any]) -> Any:
        """Builds the models that name their class, and moves the notes of others to `unset`."""
        if isinstance(data, list):
            return [self._with_models(each, unset) for each in data]
        if not isinstance(data, dict):
            return data
        if kind := self._models.get(data.pop(CLASS, None)):
            return load_model(kind, data)
        note = data.pop(UNSET, None)
        data = {name: self._with_models(each, unset) for name, each in data.items()}
        if note:
            unset[id(data)] = note
        return data


def validator_for(annotation: Any, has_decoder: bool) -> Validator | None:
    """None if msgspec does all that is needed, or pydantic cannot do it either."""
    parts = [part for part in parts_of_annotation(annotation) if is_pydantics(part)]
    if parts and not (has_decoder and all(map(is_model, parts))):
        with suppress(ImportError, NameError, TypeError, RuntimeError):
            return Validator(annotation)
    return None
