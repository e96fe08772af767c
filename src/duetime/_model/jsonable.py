"""JSON as people write it, and records and users' values as strict JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from duetime._model.errors import InvalidInput, brief
from duetime._model.instants import format_instant
from duetime._model.pydantic_models import is_secret
from duetime._model.records import Progress
from duetime._model.tags import MASK


def jsonable(value: Any) -> Any:
    """Durations become seconds, bytes base64, and NaN and infinity text."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return (
            value
            if math.isfinite(value)
            else str(value).replace("nan", "NaN").replace("inf", "Infinity")
        )
    if isinstance(value, datetime) and value.tzinfo:
        return format_instant(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Progress):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [jsonable(member) for member in value]
    if dataclasses.is_dataclass(value):
        return {
            each.name: jsonable(getattr(value, each.name)) for each in dataclasses.fields(value)
        }
    if is_secret(type(value)):
        return MASK
    if hasattr(value, "model_dump"):
        return jsonable(value.model_dump())
    return jsonable(msgspec.to_builtins(value, enc_hook=str))


def preview(args: Sequence[Any], kwargs: Mapping[str, Any], longest: int) -> str:
    """Arguments as in a call, cut to a length."""
    show = json.JSONEncoder(ensure_ascii=False).encode
    parts = [
        *(show(jsonable(each)) for each in args),
        *(f"{k}={show(jsonable(v))}" for k, v in kwargs.items()),
    ]
    text = ", ".join(parts)
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        repeated = next(
            name for name, first in zip(names, [*fields, None], strict=False) if name != first
        )
        raise ValueError(f"an object has {brief(repeated)} twice")
    return fields


def parse_json(data: str | bytes, source: str) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise InvalidInput(f"{source} is nested too deeply.") from None
    except ValueError as error:
        raise InvalidInput(f"{source} is not valid JSON: {error}.") from None
