"""A function's arguments and result, on their way between the caller and the worker."""

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, Optional, TypeAlias

from duetime._model.annotations import parts_of_annotation, resolve, signature_of
from duetime._model.codec import ANY, LARGEST, Codec, decoder_of, pack
from duetime._model.dropped import dropped_field, may_drop_fields
from duetime._model.errors import InvalidInput, brief
from duetime._model.fidelity import ATOMS, Unfit
from duetime._model.options import JobOptions
from duetime._model.payloads import (
    NO_ARGUMENTS,
    Arguments,
    Place,
    as_arguments,
    by_place,
    join,
    split,
)
from duetime._model.pydantic_models import is_secret
from duetime._model.records import Run
from duetime._model.redaction import ANY_PLACE, Hidden
from duetime._model.selectors import Selector
from duetime._model.tags import REDACTED, Data, wrap

_Plan: TypeAlias = dict[Place, tuple[str, Codec]]  # the parameter that each argument goes to

_Kind = inspect.Parameter
_GATHERING = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)


def _without(whole: inspect.Signature, supplied: Collection[str]) -> inspect.Signature:
    """After a gap in the middle, an argument by position would go to the wrong parameter."""
    passed: list[inspect.Parameter] = []
    has_gap = False
    for each in whole.parameters.values():
        if each.name in supplied:
            has_gap = bool(passed)
        elif not has_gap or each.kind is _Kind.VAR_KEYWORD:
            passed.append(each)
        elif each.kind is not _Kind.VAR_POSITIONAL:
            passed.append(each.replace(kind=_Kind.KEYWORD_ONLY))
    return whole.replace(parameters=passed)


class Signature:
    """What callers pass, which leaves out the `supplied` parameters.

    Annotations are resolved on first use, when the names that they refer to exist. A signature
    that `is_early` is for checks while the function's module is being imported.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        task: str,
        supplied: Collection[str] = (),
        redacted: Collection[str] = (),
        is_early: bool = False,
    ) -> None:
        self._function, self._task, self._is_early = function, task, is_early
        self._supplied, self._redacted = supplied, redacted
        self.parameters = _without(signature_of(function), supplied)
        self._plan = lru_cache(maxsize=64)(self._make_plan)
        # Types of positional arguments that have passed, and would with any value.
        self._safe_calls: set[tuple[type, ...]] = set()

    def early(self) -> "Signature":
        return Signature(self._function, self._task, self._supplied, self._redacted, True)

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
            payload = self._encode(plan, by_place(args, kwargs))
        except Unfit as error:
            raise InvalidInput(f"{self._task}: {error}") from error.__cause__
        is_safe = not kwargs and all(
            kind in codec.safe_types and name not in self._redacted
            for kind, (name, codec) in zip(kinds, plan.values(), strict=True)
        )
        if is_safe and len(self._safe_calls) < 64:
            self._safe_calls.add(kinds)
        return payload

    def decode(self, payload: Data) -> Arguments:
        """Raises `Unfit` if the arguments no longer suit the function."""
        try:
            return self._decode_positional(payload)[1:], {}
        except Exception:
            return self._decode(payload, self._plan)

    def encode_params(self, params: Mapping[str, Any]) -> bytes:
        """For a rule, whose function takes its `Run` first unless it needs none."""
        try:
            return self._encode(self._params_plan(0, tuple(params)), by_place((), params))
        except Unfit as error:
            raise InvalidInput(
                f"{self._task}: a rule takes a Run, then its params by name: {error}"
            ) from error.__cause__

    def decode_params(self, payload: Data) -> dict[str, Any]:
        if len(payload) == len(NO_ARGUMENTS) and self._params_plan(0, ()) == {}:
            return {}
        return self._decode(payload, self._params_plan)[1]

    @cached_property
    def may_drop_fields(self) -> bool:
        return any(may_drop_fields(codec.annotation) for codec in self._codecs.values())

    def check_none_dropped(self, payload: Data, arguments: Arguments) -> None:
        """Raises `Unfit` if the payload has a field that these, its arguments, lack."""
        (parts, is_by_name), values = split(payload), by_place(*arguments)
        for place, data in parts.items():
            try:
                plain = None if type(values[place]) in ATOMS else ANY.decode(data)
            except Unfit:  # a record is the key of a dict, which plain data cannot say
                continue
            if name := dropped_field(plain, values[place], not is_by_name):
                raise Unfit(f"{self._task} would lose the field {brief(name)} of an argument")

    def takes_run(self, params: Collection[str]) -> bool:
        first = self._run_parameter
        return bool(first and first not in params)

    def has(self, name: str) -> bool:
        named = self.parameters.parameters
        return name in named and named[name].kind not in _GATHERING

    def selector(self, path: str, option: str) -> Selector:
        if not self.has(name := path.partition(".")[0]):
            raise InvalidInput(f"{option}: {self._task} has no parameter {name!r}.")
        parameter, default = self.parameters.parameters[name], None
        selector = Selector(path, is_redacted=name in self._redacted)
        if parameter.default is not parameter.empty:
            with suppress(InvalidInput):  # then each call has to give it
                default = selector.text_within(parameter.default)
        is_keyword = parameter.kind is _Kind.KEYWORD_ONLY
        position = None if is_keyword else self._positions[name]
        return Selector(path, position, default, selector.is_redacted)

    @cached_property
    def hidden(self) -> Hidden:
        with_secrets = [
            name
            for name, codec in self._codecs.items()
            if any(map(is_secret, parts_of_annotation(codec.annotation, into_models=True)))
        ]
        gathered = [] if all(map(self.has, with_secrets)) else [ANY_PLACE]
        return Hidden(self._places_of(self._redacted), [*self._places_of(with_secrets), *gathered])

    @cached_property
    def result(self) -> Codec:
        return self._codec(self.parameters.return_annotation)

    def _encode(self, plan: _Plan, values: Mapping[Place, Any]) -> bytes:
        parts = {}
        for place, (name, codec) in plan.items():
            try:
                data = codec.encode(values[place])
            except Unfit as error:
                raise self._unfit(name, error) from None
            parts[place] = wrap(REDACTED, data) if name in self._redacted else data
        return join(parts)

    def _decode(
        self, payload: Data, plan_for: Callable[[int, tuple[str, ...]], _Plan]
    ) -> tuple[list[Any], dict[str, Any]]:
        (parts, is_by_name), values = split(payload), {}
        positional, named = as_arguments(parts)
        for place, (name, codec) in plan_for(len(positional), tuple(named)).items():
            try:
                if is_by_name and codec.unread:  # a date from JSON would arrive as text
                    raise Unfit(f"its annotation cannot be read at run time: {codec.unread}")
                values[place] = codec.decode(parts[place])
            except Unfit as error:
                raise self._unfit(name, error) from None
        return as_arguments(values)

    def _unfit(self, name: str, error: Unfit) -> Unfit:
        cause = str(error)
        if name in self._redacted or {name, ANY_PLACE} & {*self.hidden.with_secrets}:
            # The cause may quote the value.
            kind = self._codecs.get(name, ANY).annotation
            cause = f"it is no {inspect.formatannotation(kind)}, or cannot travel as data"
        return Unfit(f"argument {brief(name)}: {cause}")

    def _places_of(self, names: Collection[str]) -> list[Place]:
        named = self.parameters.parameters
        by_position = (n for n in names if self.has(n) and named[n].kind is not _Kind.KEYWORD_ONLY)
        return [*sorted(names), *sorted(self._positions[name] for name in by_position)]

    @cached_property
    def _positions(self) -> dict[str, int]:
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
        plan = self._plan(int(self.takes_run(keywords)), keywords)
        return {keyword: plan[keyword] for keyword in keywords}

    @cached_property
    def _decode_positional(self) -> Callable[[Data], tuple[Any, ...]]:
        """One call that decodes the commonest shape: every parameter, given by position."""
        try:
            codecs = [codec for _, codec in self._plan(len(self._codecs), ()).values()]
            if all(codec.is_msgspecs for codec in codecs):
                shape = (tuple[None] | None, *(codec.annotation for codec in codecs))
                return decoder_of(tuple.__class_getitem__(shape))
        except Unfit:
            pass
        return decoder_of(tuple[()])  # matches no payload

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        parameters = self.parameters.parameters
        return {
            name: self._codec(each.annotation, each.default is None)
            for name, each in parameters.items()
        }

    def _codec(self, annotation: Any, takes_none: bool = False) -> Codec:
        """`takes_none` is for `x: int = None`, as older code has it."""
        if annotation is inspect.Signature.empty:
            return ANY
        try:
            resolved = resolve(annotation, self._function, may_import=not self._is_early)
        except Exception as error:  # an import may raise anything
            return Codec(unread=str(error))
        is_optional = takes_none and resolved not in (Any, object)
        return Codec(Optional[resolved] if is_optional else resolved)  # noqa: UP045

    def _make_plan(self, count: int, keywords: tuple[str, ...]) -> _Plan:
        try:
            bound = self.parameters.bind(*range(count), **{name: name for name in keywords})
        except TypeError as error:
            advice = self._advice(str(error), keywords)
            raise Unfit(f"{error}; it takes {self._described()}{advice}") from None
        plan: _Plan = {}
        for name, given in bound.arguments.items():
            kind, codec = self.parameters.parameters[name].kind, self._codecs[name]
            if kind is _Kind.VAR_KEYWORD:
                plan |= {keyword: (keyword, codec) for keyword in given}
            else:
                plan |= dict.fromkeys(given if kind in _GATHERING else [given], (name, codec))
        return {place: plan[place] for place in by_place(range(count), dict.fromkeys(keywords))}

    def _described(self) -> inspect.Signature:
        """A default may be as secret as an argument."""
        return self.parameters.replace(
            parameters=[
                each.replace(default=...)
                if name in self._redacted and each.default is not each.empty
                else each
                for name, each in self.parameters.parameters.items()
            ]
        )

    def _advice(self, problem: str, keywords: tuple[str, ...]) -> str:
        if options := JobOptions.__optional_keys__ & {*keywords} - {*self.parameters.parameters}:
            return f". Options go first: .using({min(options)}=...)"
        if problem.startswith("missing") and hasattr(self._function, "__wrapped__"):
            return '. If its decorator passes that, declare the task with supplied=["name"]'
        return ""
