"""Values that say on the wire what they are, as MessagePack extensions.

A tag keeps a type where no annotation does, or marks what no reader may show.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import msgspec
from msgspec import Raw
from msgspec.msgpack import Decoder, Ext, decode, encode

from duetime._model.fidelity import ATOMS, DEEPEST, Unfit
from duetime._model.plain import as_plain
from duetime._model.pydantic_models import is_model, is_secret, new_secret, noted_fields

Data: TypeAlias = bytes | Raw
Hook: TypeAlias = Callable[[Any], Any]

MASK = "***"
SECRET, REDACTED, UNSTORED = 110, 111, 112  # the last stands for a result, and says why

_KINDS: dict[int, type] = dict(enumerate((UUID, Decimal, date, datetime, time, timedelta), 100))
_CODES = {kind: code for code, kind in _KINDS.items()}
_decode_extension = Decoder(Ext).decode


class _Box:
    """Carries a value through msgspec untouched, also as the key of a dict."""

    def __init__(self, value: Any) -> None:
        self.value = value


def pack_tagged(value: Any, encode_other: Hook) -> bytes:
    """`encode_other` gives the data for what msgspec cannot encode."""
    return encode(_tagged(value, encode_other, 0), enc_hook=lambda box: box.value)


def _tagged(value: Any, other: Hook, depth: int) -> Any:
    if depth > DEEPEST:
        raise Unfit(f"it is nested more than {DEEPEST} levels deep, or contains itself")
    value, depth = as_plain(value.value if type(value) is _Box else value), depth + 1
    if (kind := type(value)) in ATOMS or kind in (bytearray, Ext):
        return value
    if kind in _CODES:
        return _Box(Ext(_CODES[kind], msgspec.to_builtins(value).encode()))
    if kind is dict:
        return {_tagged(k, other, depth): _tagged(v, other, depth) for k, v in value.items()}
    if kind in (list, tuple, set, frozenset):
        return tuple(_tagged(each, other, depth) for each in value)
    if is_secret(kind):
        return _Box(Ext(SECRET, pack_tagged(value.get_secret_value(), other)))
    if is_model(kind):
        from pydantic_core import to_jsonable_python

        return _tagged(noted_fields(value), to_jsonable_python, depth - 1)
    data = msgspec.to_builtins(value, builtin_types=(bytes, _Box, *_CODES), enc_hook=_Box)
    is_foreign = type(data) is _Box and data.value is value
    return _tagged(other(value), other, depth) if is_foreign else _tagged(data, other, depth - 1)


def wrap(code: int, data: bytes) -> bytes:
    return encode(Ext(code, data))


def unwrap(code: int, data: Data) -> bytes | None:
    """What is inside, if the whole value has this tag."""
    with suppress(msgspec.DecodeError):
        if (extension := _decode_extension(data)).code == code:
            return bytes(extension.data)
    return None


def read_tag(code: int, data: memoryview) -> Any:
    """Gives each value its type."""
    if code in _KINDS:
        return msgspec.convert(str(data, "ascii"), _KINDS[code])
    if code in (SECRET, REDACTED):
        value = decode(data, ext_hook=read_tag)
        return new_secret(value) if code == SECRET else value
    return Ext(code, bytes(data))


def skip_tag(code: int, data: memoryview) -> Any:
    """Gives each value as it would travel without a tag."""
    if code in _KINDS:
        return str(data, "ascii")
    return decode(data, ext_hook=skip_tag) if code in (SECRET, REDACTED) else read_tag(code, data)


class Masked(NamedTuple):
    """A value with `MASK` in place of its `secrets`."""

    value: Any
    secrets: list[Any]


def decode_masked(data: Data) -> Masked:
    secrets = []

    def mask(code: int, part: memoryview) -> Any:
        if code not in (SECRET, REDACTED):
            return read_tag(code, part)
        secrets.append(skip_tag(code, part))
        return MASK

    return Masked(decode(data, ext_hook=mask), secrets)
