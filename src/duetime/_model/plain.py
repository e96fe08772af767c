"""The plain value that an instance of a subclass, a numpy scalar or a lazy text stands for."""

import sys
from collections import deque
from collections.abc import Callable, Mapping, MappingView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

# A subclass may override `__str__` and its like, so the base's own methods are called.
_BASES: dict[type, Callable[[Any], Any]] = {
    bool: bool,
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    dict: lambda value: dict(value.items()),
    Decimal: Decimal,
    UUID: lambda value: UUID(int=value.int),
    datetime: lambda value: datetime.combine(datetime.date(value), datetime.timetz(value)),
    date: lambda value: date(value.year, value.month, value.day),
    time: lambda value: time.fromisoformat(time.isoformat(value)),
    timedelta: lambda value: timedelta(value.days, value.seconds, value.microseconds),
}


def as_plain(value: Any) -> Any:
    """Any other value is returned as it is, and so is one that would lose something."""
    if type(value) in _BASES:
        return value
    if _is_instance(value, "numpy", "generic"):
        item = value.item()
        return value if value.dtype.kind in "mM" and type(item) is int else item  # nanoseconds
    if _is_instance(value, "django.utils.functional", "Promise"):
        return as_plain(value._proxy____cast())
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return plain if (plain := convert(value)) == value else value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range | deque | MappingView):
        return list(value)  # type: ignore[arg-type]
    return value


def _is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module, since nobody has an instance unless it is imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
