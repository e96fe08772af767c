"""Values as MessagePack, checked against an annotation on the way in and rebuilt on the way out."""

import types
import typing
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.msgpack import Decoder

from duetime._model.annotations import parts_of_annotation
from duetime._model.errors import brief
from duetime._model.fidelity import ATOMS, Comparison, Unfit
from duetime._model.plain import as_plain
from duetime._model.pydantic_models import (
    as_data,
    drop_notes,
    is_model,
    is_pydantics,
    load_model,
    validator_for,
)
from duetime._model.tags import REDACTED, Data, Hook, pack_tagged, read_tag, skip_tag, unwrap

LARGEST = 8 * 2**20
NIL = b"\xc0"

_CONSTRUCTED = (PurePath, str, int, float, bytes, dict, list, deque)
_decode_tagged = Decoder(ext_hook=read_tag).decode
_decode_untagged = Decoder(ext_hook=skip_tag).decode


def encode_other(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if is_pydantics(type(value)):
        return as_data(value)
    if (plain := as_plain(value)) is not value:
        return plain
    advice = "call .tolist()" if hasattr(value, "tolist") else "pass its id, or a dataclass"
    raise Unfit(f"a {type(value).__name__} cannot travel as data; {advice}")


def _decode_other(annotation: Any, value: Any) -> Any:
    kind, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if is_model(kind):
        return load_model(kind, value)
    if not (isinstance(kind, type) and issubclass(kind, _CONSTRUCTED)):
        return value  # msgspec then refuses it unless it is an instance of `kind`
    base: Any = next(each for each in _CONSTRUCTED if issubclass(kind, each))
    if base in (dict, list, deque) and arguments:  # a Counter names only its keys
        base = dict.__class_getitem__((*arguments, Any)[:2]) if base is dict else list[arguments]  # type: ignore[valid-type]
    return kind(_convert(value, {PurePath: str, deque: list}.get(base, base)))


def _convert(value: Any, annotation: Any) -> Any:
    return msgspec.convert(value, annotation, dec_hook=_decode_other)


def decoder_of(annotation: Any) -> Callable[[Data], Any]:
    return Decoder(annotation, dec_hook=_decode_other, ext_hook=read_tag).decode


pack = msgspec.msgpack.Encoder(enc_hook=encode_other).encode


def packed(value: object, pack: Callable[[Any], bytes] = pack) -> bytes:
    """With no check that it arrives as it is."""
    try:
        data = pack(value)
    except RecursionError:
        raise Unfit("it is nested too deeply, or contains itself") from None
    except Exception as error:  # a hook or a property of the user's may raise anything
        raise Unfit(str(error)) from error
    if len(data) > LARGEST:
        raise TooLarge(
            f"{len(data):,} bytes is over the limit of 8 MiB; store the data and pass a reference"
        )
    return data


def packed_with_tags(value: object, other: Hook = encode_other) -> bytes:
    return packed(value, lambda value: pack_tagged(value, other))


class TooLarge(Unfit):
    pass


def _members(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


class Codec:
    """Encodes and decodes the values of one annotation. `unread` is why that could not be read."""

    def __init__(self, annotation: Any = Any, unread: str = "") -> None:
        self.annotation, self.unread, self._refusal = annotation, unread, ""
        members = _members(annotation)
        whole = self._decoders_of([annotation])
        self._validator = validator_for(annotation, has_decoder=bool(whole))
        # msgspec takes no union whose members look alike on the wire, so those are tried in turn.
        self._decoders = whole or self._decoders_of(members)
        parts = [*parts_of_annotation(annotation, into_models=True)]
        self._union_members = [m for part in parts for m in _members(part) if m is not part]
        self._has_meta = bool(whole) and any(isinstance(part, msgspec.Meta) for part in parts)
        self.is_msgspecs = bool(whole) and not (self._validator or unread)
        # Values of these types need no trial run. Beside other types, a str might become one.
        are_atoms = all(type(each) is type and each in ATOMS for each in members)
        self.safe_types = ATOMS if annotation is Any else frozenset(members if are_atoms else ())

    def encode(self, value: object) -> bytes:
        """Raises `Unfit` unless the value will arrive equal, as its own or the annotated type."""
        if type(value) in self.safe_types:
            return packed(value)
        try:
            data = packed(value)
            has_lost_offset = self._compare(value, data).lost_offset
            return (has_lost_offset and self._with_offsets(value)) or data
        except TooLarge:
            raise
        except Unfit:
            pass
        try:
            data = packed_with_tags(value, as_data if self._validator else encode_other)
            self._compare(value, data)
        except Unfit as error:
            note = self.unread and f" (its annotation cannot be read at run time: {self.unread})"
            raise Unfit(f"{error}{note}") from error.__cause__
        return data

    def decode(self, data: Data) -> Any:
        problems = []
        for decode in self._ways_to_decode(data):
            try:
                value = decode()
            except Exception as error:  # so may a validator of the user's
                problems.append(error)
            else:
                if isinstance(value, dict | list) and b"\xa6\0" in bytes(data):  # as a note begins
                    drop_notes(value)
                return value
        if not problems:
            raise Unfit(self._refusal)
        # An error about a tag says less than that about the value in it.
        telling = [str(each) for each in problems if "`ext`" not in str(each)] or [str(problems[0])]
        raise Unfit("; ".join(dict.fromkeys(telling))) from problems[-1]

    def _ways_to_decode(self, data: Data) -> Iterator[Callable[[], Any]]:
        """A decoder takes a tag only where nothing is annotated, so other ways follow."""
        if validator := self._validator:
            yield lambda: self._checked(validator.load(_decode_tagged(data)))
            yield lambda: self._checked(validator.load(_decode_untagged(data)))
            return
        for _, decode in self._decoders:
            yield partial(decode, data)
        if inner := unwrap(REDACTED, data):
            yield from self._ways_to_decode(inner)
        elif _has_tags(data):
            for annotation, _ in self._decoders:
                yield lambda kind=annotation: _convert(_decode_tagged(data), kind)  # type: ignore[misc]
            for _, decode in self._decoders:
                yield partial(decode, pack(_decode_untagged(data)))

    def _checked(self, value: Any) -> Any:
        """Pydantic knows nothing of msgspec's constraints."""
        if self._has_meta:
            msgspec.convert(value, self.annotation, dec_hook=lambda _kind, made: made)
        return value

    def _decoders_of(self, annotations: Any) -> list[tuple[Any, Callable[[Data], Any]]]:
        decoders = []
        for each in annotations:
            try:
                decoders.append((each, decoder_of(each)))
            except (TypeError, NameError) as error:
                self._refusal = (
                    f"its annotation {brief(each)} cannot be rebuilt from data ({error})"
                )
        return decoders

    def _compare(self, value: object, data: bytes) -> Comparison:
        comparison = Comparison(self._union_members)
        comparison.check(value, self.decode(data))
        return comparison

    def _with_offsets(self, value: object) -> bytes | None:
        """Spells datetimes as text, which keeps the offset that a MessagePack timestamp drops."""
        with suppress(Unfit, TypeError):  # where nothing says that it is a datetime, it is in UTC
            data = packed(msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=encode_other))
            self._compare(value, data)
            return data
        return None


def _has_tags(data: Data) -> bool:
    codes: list[int] = []
    with suppress(msgspec.DecodeError, TypeError, RecursionError):
        msgspec.msgpack.decode(data, ext_hook=lambda code, _: codes.append(code))
    return bool(codes)


ANY = Codec()
