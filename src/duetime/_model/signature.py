"""A function's arguments and result, on their way between the caller and the worker.

Arguments travel as one array: the keyword arguments or nil, then the positional ones. In a call by
name, which nobody has checked against the function, the first is wrapped in an array.
"""

import inspect
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

from duetime._model.codec import (
    ANY,
    LARGEST,
    Codec,
    check_size,
    decode_other,
    encode_unchecked,
    pack,
)
from duetime._model.dropped import dropped_field, may_drop_fields
from duetime._model.errors import InvalidInput, brief
from duetime._model.fidelity import ATOMS, DEEPEST, Comparison, Unfit
from duetime._model.options import JobOptions
from duetime._model.records import Run

Arguments: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
_Plan: TypeAlias = list[tuple[str, Codec]]

_split = msgspec.msgpack.Decoder(list[Raw]).decode
_split_keywords = msgspec.msgpack.Decoder(
    dict[str, Raw] | tuple[dict[str, Raw] | None] | None
).decode
NO_ARGUMENTS = pack([None])
_Kind = inspect.Parameter


def _join(values: list[Raw], keywords: Mapping[str, object], is_by_name: bool = False) -> bytes:
    """`values` are the positional arguments, then one for each of `keywords`."""
    count = len(values) - len(keywords)
    named = dict(zip(keywords, values[count:], strict=True)) or None
    return check_size(encode_unchecked([[named] if is_by_name else named, *values[:count]]))


def is_by_name(payload: bytes | Raw) -> bool:
    return isinstance(_split_keywords(_split(payload)[0]), tuple)


def _parts(payload: bytes | Raw) -> tuple[list[Raw], dict[str, Raw]]:
    first, *positional = _split(payload)
    named = _split_keywords(first)
    return positional, (named[0] if isinstance(named, tuple) else named) or {}


def _each(convert: Callable[[Codec, Any], Any], plan: _Plan, values: Iterable[object]) -> list[Any]:
    converted = []
    for (name, codec), value in zip(plan, values, strict=True):
        try:
            converted.append(convert(codec, value))
        except Unfit as error:
            raise Unfit(f"argument {brief(name)}: {error}") from error.__cause__
    return converted


def _encode(codec: Codec, value: object) -> Raw:
    return Raw(codec.encode(value))


def _encode_loosely(codec: Codec, value: object) -> Raw:
    data = check_size(encode_unchecked(value))
    arrived = codec.decode(data)
    Comparison().check(arrived, arrived)  # holds it to the limit on nesting
    return Raw(data)


def _unnamed_plan(count: int, keywords: tuple[str, ...]) -> _Plan:
    return [(name, ANY) for name in (*map(str, range(count)), *keywords)]


def _decode(
    payload: bytes | Raw, plan_for: Callable[[int, tuple[str, ...]], _Plan]
) -> tuple[list[Any], dict[str, Any]]:
    positional, named = _parts(payload)
    count = len(positional)
    values = _each(Codec.decode, plan_for(count, tuple(named)), [*positional, *named.values()])
    return values[:count], dict(zip(named, values[count:], strict=True))


def encode_by_name(task: str, args: Sequence[object], kwargs: Mapping[str, object]) -> bytes:
    """For a task whose function is elsewhere: the worker does the checking."""
    if not isinstance(args, list | tuple):
        raise InvalidInput(f"args: give a list, not {brief(args)}.")
    if kwargs != {} and not (
        isinstance(kwargs, Mapping) and all(type(name) is str for name in kwargs)
    ):
        raise InvalidInput(f"kwargs: give a dict with text keys, not {brief(kwargs)}.")
    try:
        if len(payload := pack(((kwargs or None,), *args))) <= DEEPEST:  # too short to be too deep
            return payload
    except Exception:
        pass  # the careful way below names the argument
    try:
        plan = _unnamed_plan(len(args), tuple(kwargs))
        return _join(_each(_encode_loosely, plan, [*args, *kwargs.values()]), kwargs, True)
    except Unfit as error:
        raise InvalidInput(f"{task}: {error}") from error.__cause__


def decode_untyped(payload: bytes | Raw) -> tuple[list[Any], dict[str, Any]]:
    return _decode(payload, _unnamed_plan)


class Signature:
    """Annotations are resolved on first use, when the names they refer to exist."""

    def __init__(self, function: Callable[..., Any], task: str) -> None:
        self._function = function
        self._task = task
        self.parameters = inspect.signature(function)
        self._plan = lru_cache(maxsize=64)(self._make_plan)
        # Types of positional arguments that have passed, and would with any value.
        self._safe_calls: set[tuple[type, ...]] = set()

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        kinds = tuple(map(type, args))
        if not kwargs and kinds in self._safe_calls:
            try:
                if len(payload := pack((None, *args))) <= LARGEST:
                    return payload
            except (OverflowError, UnicodeError):
                pass  # the careful way below names the parameter
        try:
            plan = self._plan(len(args), tuple(kwargs))
            payload = _join(_each(_encode, plan, [*args, *kwargs.values()]), kwargs)
        except Unfit as error:
            raise InvalidInput(f"{self._task}: {error}") from error.__cause__
        is_safe = all(
            kind in codec.safe_types for kind, (_, codec) in zip(kinds, plan, strict=False)
        )
        if is_safe and not kwargs and len(self._safe_calls) < 64:
            self._safe_calls.add(kinds)
        return payload

    def decode(self, payload: bytes | Raw) -> Arguments:
        """Raises `Unfit` if the arguments no longer suit the function."""
        try:
            return self._decode_positional(payload)[1:], {}
        except Exception:
            return _decode(payload, self._plan)

    @cached_property
    def may_drop_fields(self) -> bool:
        return any(may_drop_fields(codec.annotation) for codec in self._codecs.values())

    def check_none_dropped(self, payload: bytes | Raw, arguments: Arguments) -> None:
        """Raises `Unfit` if the payload has a field that these, its arguments, lack."""
        (positional, named), is_dumped = _parts(payload), not is_by_name(payload)
        pairs = [
            *zip(positional, arguments[0], strict=False),
            *zip(named.values(), map(arguments[1].get, named), strict=True),
        ]
        for data, value in pairs:
            try:
                plain = None if type(value) in ATOMS else ANY.decode(data)
            except Unfit:  # a record is the key of a dict, which plain data cannot say
                continue
            if name := dropped_field(plain, value, is_dumped):
                raise Unfit(f"{self._task} would lose the field {brief(name)} of an argument")

    def encode_params(self, params: Mapping[str, Any]) -> bytes:
        """For a rule, whose function takes its `Run` first unless it needs none."""
        try:
            plan = self._params_plan(0, tuple(params))
            return _join(_each(_encode, plan, params.values()), params)
        except Unfit as error:
            raise InvalidInput(
                f"{self._task}: a rule takes a Run, then its params by name: {error}"
            ) from error.__cause__

    def decode_params(self, payload: bytes | Raw) -> dict[str, Any]:
        if len(payload) == len(NO_ARGUMENTS) and self._params_plan(0, ()) == []:
            return {}
        return _decode(payload, self._params_plan)[1]

    def takes_run(self, params: Collection[str]) -> bool:
        first = self._run_parameter
        return bool(first and first not in params)

    def check_has(self, name: str, option: str) -> None:
        named = self.parameters.parameters
        if name not in named or named[name].kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD):
            raise InvalidInput(f"{option}: {self._task} has no parameter {name!r}.")

    def value_of(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What a call that fits gives this parameter."""
        place, parameter = self._places[name], self.parameters.parameters[name]
        if place < len(args) and parameter.kind is not _Kind.KEYWORD_ONLY:
            return args[place]
        return kwargs.get(name, parameter.default)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.parameters.parameters)}

    @cached_property
    def _run_parameter(self) -> str | None:
        """The first parameter, unless it is plainly meant for something else."""
        first = next(iter(self.parameters.parameters.values()), None)
        if not first or first.kind in (_Kind.KEYWORD_ONLY, _Kind.VAR_KEYWORD):
            return None
        kind = self._codecs[first.name].annotation
        if kind in (Any, object):
            is_for_run = first.default is first.empty or first.name == "run"
        else:
            is_for_run = Run in (kind, *typing.get_args(kind))
        return first.name if is_for_run else None

    def _params_plan(self, _count: int, keywords: tuple[str, ...]) -> _Plan:
        count = int(self.takes_run(keywords))
        return self._plan(count, keywords)[count:]

    @cached_property
    def result(self) -> Codec:
        return self._codec(self.parameters.return_annotation)

    @cached_property
    def _decode_positional(self) -> Callable[[bytes | Raw], tuple[Any, ...]]:
        """One call that decodes the commonest shape: every parameter, given by position."""
        try:
            plan = self._plan(len(self.parameters.parameters), ())
            shape = tuple.__class_getitem__(
                (tuple[None] | None, *(codec.annotation for _, codec in plan))
            )
            return msgspec.msgpack.Decoder(shape, dec_hook=decode_other).decode
        except (Unfit, TypeError, NameError):
            return msgspec.msgpack.Decoder(tuple[()]).decode  # matches no payload

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        parameters = self.parameters.parameters
        return {name: self._codec(each.annotation) for name, each in parameters.items()}

    def _codec(self, annotation: Any) -> Codec:
        if annotation is inspect.Signature.empty:
            return ANY
        holder = SimpleNamespace(__annotations__={"value": annotation})
        scope = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            return Codec(typing.get_type_hints(holder, scope, include_extras=True)["value"])
        except (NameError, AttributeError, TypeError, SyntaxError) as error:
            return Codec(note=f" (its annotation cannot be read at run time: {error})")

    def _make_plan(self, count: int, keywords: tuple[str, ...]) -> _Plan:
        """The parameter that each value of a call of this shape goes to."""
        places = {name: count + at for at, name in enumerate(keywords)}
        try:
            bound = self.parameters.bind(*range(count), **places)
        except TypeError as error:
            options = JobOptions.__optional_keys__ & {*keywords} - {*self.parameters.parameters}
            advice = f". Options go first: .using({min(options)}=...)" if options else ""
            raise Unfit(f"{error}; it takes {self.parameters}{advice}") from None
        plan: dict[int, tuple[str, Codec]] = {}
        for name, given in bound.arguments.items():
            kind, codec = self.parameters.parameters[name].kind, self._codecs[name]
            if kind is _Kind.VAR_KEYWORD:
                plan |= {place: (keyword, codec) for keyword, place in given.items()}
            else:
                taken = given if kind is _Kind.VAR_POSITIONAL else [given]
                plan |= dict.fromkeys(taken, (name, codec))
        return [plan[place] for place in range(len(plan))]
