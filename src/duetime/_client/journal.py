"""One run's steps and waits: replaying those that have finished, and storing the others."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any, NoReturn, Protocol, TypeAlias
from weakref import WeakKeyDictionary

from duetime._model.caught import pack_error, unpack_error
from duetime._model.codec import ANY, LARGEST, Codec
from duetime._model.control import Abort, Suspend, members_of
from duetime._model.errors import DuetimeError, brief
from duetime._model.fidelity import Unfit
from duetime._model.names import check_name
from duetime._model.signature import Signature
from duetime._store.stored import StoredStep, Wait, pack

MOST_CALLS = 1000

Key: TypeAlias = tuple[str, str, int]  # a call's kind, its name, and how often that came before
Stored: TypeAlias = "asyncio.Future[None] | Future[None]"

_running_step: ContextVar[str | None] = ContextVar("duetime_step", default=None)
_codecs: WeakKeyDictionary[Any, Codec] = WeakKeyDictionary()
_RUN_IT = object()


class MisusedSteps(Abort):
    """Running the task again would do the same."""


class UnfitStep(Abort):
    """A stored outcome does not fit this version of the code."""


class Keeper(Protocol):
    """The attempt, which stores steps through its worker."""

    cancelled: bool
    is_over: bool

    def is_on_loop(self) -> bool: ...
    def store_step(self, step: bytes) -> Stored: ...
    def note_step(self, step: bytes) -> None: ...


class Journal:
    """`wait` is set once the task has come to one that is not over."""

    def __init__(self, keeper: Keeper, stored: Sequence[StoredStep], has_real_time: bool) -> None:
        self._keeper, self._has_real_time = keeper, has_real_time
        self._stored = {(step.kind, step.name, step.count): step for step in stored}
        self._calls, self._bytes = len(stored), sum(len(step.value) for step in stored)
        self._counts: dict[tuple[str, str], int] = {}
        self._caught: list[tuple[Key, float, Exception]] = []
        self._under_way = 0
        self._waiter: object = None
        self.wait: Wait | None = None
        self.second_wait: MisusedSteps | None = None  # `gather` raises only the first one

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if self._keeper.is_on_loop():
            raise MisusedSteps(
                "step() would block the event loop. Use `await current().astep(...)`."
            )
        key, value = self._begin_step(name, function)
        if value is not _RUN_IT:
            return value
        began, token = monotonic(), _running_step.set(name)
        try:
            value = function(*args, **kwargs)
        except Exception as error:
            self._caught.append((key, monotonic() - began, error))
            raise
        finally:
            _running_step.reset(token)
        if inspect.iscoroutine(value):
            value.close()
            raise MisusedSteps(
                f"Step {name!r} is async. Use `await current().astep(...)` in an async task."
            )
        value, stored = self._finish_step(key, began, function, value)
        stored.result()
        self._check_may_go_on()
        return value

    async def astep(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if self.wait:
            await self._let_steps_finish()
        key, value = self._begin_step(name, function)
        if value is not _RUN_IT:
            return value
        began, token = monotonic(), _running_step.set(name)
        self._under_way += 1
        try:
            try:
                if inspect.isawaitable(value := function(*args, **kwargs)):
                    value = await value
            except Exception as error:
                self._caught.append((key, monotonic() - began, error))
                raise
            value, stored = self._finish_step(key, began, function, value)
            await asyncio.wrap_future(stored)
        finally:
            self._under_way -= 1
            _running_step.reset(token)
        self._check_may_go_on()
        return value

    def wait_for(self, kind: str, name: str, millis: int | None) -> Any:
        """A sleep or a receive."""
        if self.wait and self._waiter != _branch() and self._peek(kind, name) is None:
            self.second_wait = MisusedSteps(
                f"The job waits for {self.wait.name!r} and {name!r} at once. Wait for one first."
            )
            raise self.second_wait
        key = self._begin(kind, name)
        if not (step := self._stored.get(key)):
            self._count_call()
            self.wait, self._waiter = Wait(*key, millis), _branch()
            raise Suspend(name)
        if step.outcome == "timeout":
            raise TimeoutError(f"no signal {name!r} came in time")
        return ANY.decode(step.value)

    async def await_for(self, kind: str, name: str, millis: int | None) -> Any:
        try:
            return self.wait_for(kind, name, millis)
        except Suspend:
            await self._let_steps_finish()
            raise

    def swallowed(self) -> MisusedSteps:
        return MisusedSteps(
            f"The task went on past its wait for {brief(self.wait and self.wait.name)}. "
            "A wait ends the run by raising, so a bare `except:` must raise again."
        )

    def keep_caught_errors(self, but: BaseException | None = None) -> None:
        """An error that the task has got past is its step's outcome. One that fails it is not."""
        propagating = _errors_within(but)
        caught, self._caught = self._caught, []
        for key, seconds, error in caught:
            if any(error is each for each in propagating):
                self._caught.append((key, seconds, error))
            else:
                with suppress(Unfit, MisusedSteps):  # then the step runs again
                    self._keeper.note_step(self._pack(key, seconds, "error", pack_error(error)))

    def _peek(self, kind: str, name: str) -> StoredStep | None:
        return self._stored.get((kind, name, self._counts.get((kind, name), 0)))

    def _begin(self, kind: str, name: str) -> Key:
        if outer := _running_step.get():
            raise MisusedSteps(
                f"{brief(name)} is called inside step {outer!r}, whose code does not run again "
                "once it has finished. Call it from the task."
            )
        self._check_may_go_on()
        if self.wait:
            self._refuse_during_wait()
        if self._caught:
            self.keep_caught_errors(but=sys.exception())
        count = self._counts.get(both := (kind, check_name(name, "name")), 0)
        self._counts[both] = count + 1
        return (*both, count)

    def _refuse_during_wait(self) -> NoReturn:
        """A `finally`, or a branch beside the one that waits, comes to this call after the wait."""
        is_unwinding = any(isinstance(each, Suspend) for each in _errors_within(sys.exception()))
        raise Suspend() if is_unwinding or self._waiter != _branch() else self.swallowed()

    def _begin_step(self, name: str, function: Callable[..., Any]) -> tuple[Key, Any]:
        if not callable(function):
            raise MisusedSteps(
                f"Step {brief(name)} takes a function and its arguments, not {brief(function)}."
            )
        step = self._stored.get(key := self._begin("step", name))
        if step and step.outcome == "done":
            try:
                return key, _codec_of(function).decode(step.value)
            except Unfit as error:
                raise UnfitStep(f"the result of step {name!r} cannot be rebuilt: {error}") from None
        if step and (caught := unpack_error(step.value)) is not None:
            raise caught
        self._count_call()
        return key, _RUN_IT

    def _finish_step(
        self, key: Key, began: float, function: Callable[..., Any], value: Any
    ) -> tuple[Any, Stored]:
        """The value comes back as a later run will get it."""
        self._check_may_go_on()  # the function may have seen a stop, and left its work half done
        codec = _codec_of(function)
        try:
            data = codec.encode(value)
        except Unfit as error:
            raise MisusedSteps(f"The result of step {key[1]!r} cannot be stored: {error}") from None
        stored = self._keeper.store_step(self._pack(key, monotonic() - began, "done", data))
        return value if type(value) in codec.safe_types else codec.decode(data), stored

    def _pack(self, key: Key, seconds: float, outcome: str, value: bytes) -> bytes:
        """A `StoredStep` without its array and its time, which the server adds."""
        self._bytes += len(value)
        if self._bytes > LARGEST:
            raise MisusedSteps(
                "A job's steps may store 8 MiB in all. Return references to the data."
            )
        return pack((*key, int(seconds * 1000) * self._has_real_time, outcome))[1:] + value

    def _count_call(self) -> None:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise MisusedSteps(
                f"A job may make {MOST_CALLS:,} steps and waits. Enqueue another job to go on."
            )

    def _check_may_go_on(self) -> None:
        if self._keeper.cancelled:
            raise asyncio.CancelledError
        if self._keeper.is_over:
            if self.wait:
                raise asyncio.CancelledError  # a branch that the waiting task has left behind
            raise DuetimeError("This job's run has ended, so it can take no step.")

    async def _let_steps_finish(self) -> None:
        """Those of other branches, which would otherwise be cut off and run again."""
        while self._under_way:  # noqa: ASYNC110
            await asyncio.sleep(0.001)


def _branch() -> object:
    with suppress(RuntimeError):
        return asyncio.current_task()
    return threading.current_thread()


def _errors_within(error: BaseException | None) -> list[BaseException]:
    """It, the members of its groups, and all that caused them."""
    errors = [] if error is None else [error]
    for each in errors:  # it grows meanwhile
        linked = [*members_of(each), each.__cause__, each.__context__]
        errors += [e for e in linked if e is not None and not any(e is known for known in errors)]
    return errors


def _codec_of(function: Any) -> Codec:
    """By its code, since a closure or a bound method is a new object each time."""
    while isinstance(function, partial):
        function = function.func
    if hasattr(function, "__wrapped__"):
        function = inspect.unwrap(function)
    if (code := getattr(function, "__code__", None)) is None:
        is_record = isinstance(function, type) and function.__module__ != "builtins"
        return Codec(function) if is_record else ANY
    if (codec := _codecs.get(code)) is None:
        codec = _codecs[code] = Signature(function, "step").result
    return codec
