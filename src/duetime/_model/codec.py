"""Values as MessagePack, checked against an annotation on the way in and rebuilt on the way out."""

import types
import typing
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from duetime._model.errors import brief
from duetime._model.fidelity import ATOMS, Comparison, Unfit
from duetime._model.pydantic_models import UNSET, drop_notes, dump_model, is_model, load_model

LARGEST = 8 * 2**20
NIL = b"\xc0"


def _encode_other(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if is_model(type(value)):
        return dump_model(value)
    raise TypeError(f"a {type(value).__name__} cannot travel as data; pass its id, or a dataclass")


def decode_other(kind: Any, value: Any) -> Any:
    if is_model(kind):
        return load_model(kind, value)
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    return value  # msgspec then refuses it unless it is an instance of `kind`


pack = msgspec.msgpack.Encoder(enc_hook=_encode_other).encode


def encode_unchecked(value: object) -> bytes:
    try:
        return pack(value)
    except RecursionError:
        raise Unfit("it is nested too deeply, or contains itself") from None
    except Exception as error:  # a hook or a property of the user's may raise anything
        raise Unfit(str(error)) from error


def check_size(data: bytes) -> bytes:
    if len(data) > LARGEST:
        raise Unfit(
            f"{len(data):,} bytes is over the limit of 8 MiB; store the data and pass a reference"
        )
    return data


def _decoders(annotation: Any) -> list[Callable[[Any], Any]]:
    try:
        return [msgspec.msgpack.Decoder(annotation, dec_hook=decode_other).decode]
    except (TypeError, NameError) as error:
        # msgspec takes no union whose members look alike on the wire, so those are tried in turn.
        if typing.get_origin(annotation) in (typing.Union, types.UnionType):
            return [each for member in typing.get_args(annotation) for each in _decoders(member)]
        reason = f"its annotation {brief(annotation)} cannot be rebuilt from data ({error})"

    def refuse(_data: object) -> Any:
        raise Unfit(reason)

    return [refuse]


class Codec:
    """Encodes and decodes the values of one annotation. `note` is added to refusals."""

    def __init__(self, annotation: Any = Any, note: str = "") -> None:
        self.annotation = annotation
        self._note = note
        self._decoders = _decoders(annotation)
        # Values of these types need no trial run.
        self.safe_types = ATOMS if annotation is Any else ATOMS & {*_members(annotation)}

    def encode(self, value: object) -> bytes:
        """Raises `Unfit` unless the value will arrive equal and of the same type."""
        data = check_size(encode_unchecked(value))
        if type(value) in self.safe_types:
            return data
        try:
            if self._compare(value, data).lost_offset:
                return self._with_offsets(value) or data
        except Unfit as error:
            raise Unfit(f"{error}{self._note}") from error.__cause__
        return data

    def decode(self, data: bytes | msgspec.Raw) -> Any:
        problems = []
        for decode in self._decoders:
            try:
                value = decode(data)
            except Exception as error:  # so may a validator of the user's
                problems.append(error)
            else:
                if isinstance(value, dict | list) and UNSET.encode() in bytes(data):
                    drop_notes(value)
                return value
        raise Unfit("; ".join(map(str, problems))) from problems[-1]

    def _compare(self, value: object, data: bytes) -> Comparison:
        if type(value) is tuple and (typing.get_origin(self.annotation) or self.annotation) is list:
            raise Unfit("it is a tuple, and its annotation asks for a list")
        comparison = Comparison()
        comparison.check(value, self.decode(data))
        return comparison

    def _with_offsets(self, value: object) -> bytes | None:
        """Spells datetimes as text, which keeps the offset that a MessagePack timestamp drops."""
        try:
            data = encode_unchecked(
                msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_encode_other)
            )
            self._compare(value, data)
        except (Unfit, TypeError):  # where nothing says that it is a datetime, it arrives in UTC
            return None
        return check_size(data)


def _members(annotation: Any) -> list[type]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else (annotation,)
    # Beside other types, a str might be rebuilt as one of them.
    return list(members) if all(type(m) is type and m in ATOMS for m in members) else []


ANY = Codec()
