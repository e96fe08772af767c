"""Records and users' values as strict JSON."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec

from duetime._model.instants import format_instant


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
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [jsonable(member) for member in value]
    if dataclasses.is_dataclass(value):
        return {
            each.name: jsonable(getattr(value, each.name)) for each in dataclasses.fields(value)
        }
    if hasattr(value, "model_dump"):
        return jsonable(value.model_dump())
    return jsonable(msgspec.to_builtins(value, enc_hook=str))
