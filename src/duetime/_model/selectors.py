"""The value in a call that a limit's `per`, or `ordered_by`, goes by."""

import enum
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from duetime._model.errors import InvalidInput
from duetime._model.plain import as_plain
from duetime._model.text import printable

_LONGEST_VALUE = 100


class Selector(msgspec.Struct, frozen=True, omit_defaults=True):
    """`path` is a parameter, and then any fields or keys within it.

    `position` is where that parameter stands, and `default` what a call without it goes by.
    """

    path: str
    position: int | None = None
    default: str | None = None
    is_redacted: bool = False

    def text_in(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """What tells one value from another."""
        if self.position is not None and self.position < len(args):
            return self.text_within(args[self.position])
        if (name := self.path.partition(".")[0]) in kwargs:
            return self.text_within(kwargs[name])
        if self.default is None:
            raise InvalidInput(f"This call has no value for {self.path!r}. Give it by keyword.")
        return self.default

    def text_within(self, value: Any) -> str:
        for name in self.path.split(".")[1:] if "." in self.path else ():
            try:
                value = value[name] if isinstance(value, Mapping) else getattr(value, name)
            except (KeyError, AttributeError):
                kind = type(value).__name__
                raise InvalidInput(f"{self.path!r}: the {kind} has no field {name!r}.") from None
        return _as_text(value, self.is_redacted)


def _as_text(value: Any, is_secret: bool) -> str:
    if type(value) is int and abs(value) < 2**64 and not is_secret:
        return str(value)
    if hasattr(value, "get_secret_value"):
        value, is_secret = value.get_secret_value(), True
    text = printable(str(value.value if isinstance(value, enum.Enum) else as_plain(value)))
    is_kept = len(text) <= _LONGEST_VALUE and not is_secret
    return text if is_kept else hashlib.sha256(text.encode()).hexdigest()


class Order(NamedTuple):
    """A task's `ordered_by`. `name` is the task's first."""

    name: str
    selector: Selector

    def sequence_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        return f"{self.name}\t{self.selector.text_in(args, kwargs)}"
