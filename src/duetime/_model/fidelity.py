"""Whether a value that has been through the codec is still what its sender gave."""

import dataclasses
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from duetime._model.errors import brief
from duetime._model.plain import as_plain

DEEPEST = 100
ATOMS = frozenset({int, str, bool, bytes, float, type(None)})


class Unfit(Exception):
    """A value cannot travel. The text says why, and the caller adds which value."""


class Comparison:
    """Raises `Unfit` at the first difference. A changed UTC offset is only noted.

    `members` are the types that a union names. Those must not arrive as their base.
    """

    def __init__(self, members: Collection[Any] = ()) -> None:
        self.lost_offset, self._members = False, members

    def check(self, sent: Any, arrived: Any, depth: int = 0) -> None:
        if type(sent) is not type(arrived):
            sent = _standing_for(sent, arrived, type(sent) in self._members)
        if (kind := type(sent)) is Decimal:
            is_same = str(sent) == str(arrived)
        elif kind in ATOMS:
            is_same = sent == arrived or repr(sent) == repr(arrived)  # NaN is not equal to itself
        elif kind is datetime:
            is_same = self._is_same_instant(sent, arrived)
        elif (parts := parts_of(sent)) is None:
            is_same = sent == arrived
        else:
            is_same = self._check_parts(parts, parts_of(arrived) or (), depth + 1)
        if not is_same:
            raise Unfit(f"{brief(sent)} would arrive as {brief(arrived)}")

    def _is_same_instant(self, sent: datetime, arrived: datetime) -> bool:
        sent_offset, arrived_offset = sent.utcoffset(), arrived.utcoffset()
        if sent_offset is None or arrived_offset is None:
            return sent == arrived
        self.lost_offset |= sent_offset != arrived_offset
        # `==` is always false across zones for a time that a clock change repeats.
        difference = sent.replace(tzinfo=None) - arrived.replace(tzinfo=None)
        return difference == sent_offset - arrived_offset

    def _check_parts(self, sent: Collection[Any], arrived: Collection[Any], depth: int) -> bool:
        if depth > DEEPEST:
            raise Unfit(f"it is nested more than {DEEPEST} levels deep")
        if len(sent) != len(arrived):
            return False
        kinds = list(map(type, sent))
        if ATOMS.issuperset(kinds) and kinds == list(map(type, arrived)) and sent == arrived:
            return True
        for sent_part, arrived_part in zip(sent, arrived, strict=True):
            self.check(sent_part, arrived_part, depth)
        return True


_SERVES_FOR = {(int, float), (tuple, list)}


def _standing_for(sent: Any, arrived: Any, is_named: bool) -> Any:
    """An instance of a subclass may arrive as its base, unless that loses something."""
    plain, name, other = as_plain(sent), type(sent).__name__, type(arrived).__name__
    if is_named and (type(sent), type(arrived)) not in _SERVES_FOR:
        raise Unfit(f"the {name} {brief(sent)} would arrive as {other}, which its union has too")
    if isinstance(plain, type(arrived)) or (type(plain), type(arrived)) in _SERVES_FOR:
        if is_record(plain) and len(parts_of(plain) or ()) != len(parts_of(arrived) or ()):
            raise Unfit(f"the {name} would lose the fields that {other} lacks; annotate it as such")
        return plain
    raise Unfit(
        f"the {name} {brief(sent)} would arrive as {other}; "
        f"pass it as {other}, or annotate it with its exact type"
    )


def is_record(value: Any) -> bool:
    is_model = hasattr(value, "__pydantic_fields_set__")
    return is_model or isinstance(value, msgspec.Struct) or dataclasses.is_dataclass(value)


def parts_of(value: Any) -> Collection[Any] | None:
    """The members of a container or record, in an order that survives the codec."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=_order_in_set)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if hasattr(value, "__pydantic_fields_set__"):
        fields = [getattr(value, name) for name in type(value).model_fields]
        return [*fields, value.__pydantic_extra__, value.__pydantic_private__]
    return None


def _order_in_set(member: object) -> tuple[int, str]:
    # Equal values hash alike; the text parts the few unequal ones that do, such as -1 and -2.
    return hash(member), repr(member)
