"""One run's steps and waits: replaying those that have finished, and storing the others."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias
from weakref import WeakKeyDictionary

from msgspec import Raw

from duetime._client.pending import PendingCall
from duetime._model.caught import pack_error, unpack_error
from duetime._model.codec import ANY, LARGEST, Codec
from duetime._model.control import Abort, Retry, Snooze, Suspend, members_of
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

    @property
    def is_last(self) -> bool: ...
    def is_on_loop(self) -> bool: ...
    def store_step(self, step: bytes) -> Stored: ...
    def note_step(self, step: bytes) -> None: ...


class _Raised(NamedTuple):
    """A step's error, while it is open whether the task gets past it."""

    key: Key
    seconds: float
    error: Exception
    branch: object


class Journal:
    """`wait` is set once the task has come to one that is not over.

    `misuse` is one that could not be raised into the task, or that the task may not see.
    `values` are the packed outcomes, which may hold secrets.
    """

    def __init__(self, keeper: Keeper, stored: Sequence[StoredStep], has_real_time: bool) -> None:
        self._keeper, self._has_real_time = keeper, has_real_time
        self._stored = {(step.kind, step.name, step.count): step for step in stored}
        self._calls, self._bytes = len(stored), sum(len(step.value) for step in stored)
        self._counts: dict[tuple[str, str], tuple[int, object]] = {}  # and the branch that calls
        self._raised: list[_Raised] = []
        self._final: list[BaseException] = []
        self.values: list[bytes | Raw] = [step.value for step in stored]
        self._under_way = 0
        self._waiter: object = None
        self.wait: Wait | None = None
        self.misuse: MisusedSteps | None = None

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
        value = self._begin_step(key := self.next_key("step", name), function)
        if value is not _RUN_IT:
            return value
        began, token = monotonic(), _running_step.set(name)
        try:
            value = function(*args, **kwargs)
        except Exception as error:
            self._raised.append(_Raised(key, monotonic() - began, error, _branch()))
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

    def pending(self, key: Key, call: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """An async call that is dropped without `await` is a misuse."""
        return PendingCall(call, self._note_no_await, key)

    async def astep(
        self,
        key: Key,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if self.wait:
            await self._let_steps_finish()
        value = self._begin_step(key, function)
        if value is not _RUN_IT:
            return value
        began, token = monotonic(), _running_step.set(key[1])
        self._under_way += 1
        try:
            try:
                if inspect.isawaitable(value := function(*args, **kwargs)):
                    value = await value
            except Exception as error:
                self._raised.append(_Raised(key, monotonic() - began, error, _branch()))
                raise
            value, stored = self._finish_step(key, began, function, value)
            await asyncio.wrap_future(stored)
        finally:
            self._under_way -= 1
            _running_step.reset(token)
        self._check_may_go_on()
        return value

    def wait_for(self, key: Key, millis: int | None) -> Any:
        """A sleep or a receive."""
        name = key[1]
        if self.wait and self._waiter != _branch() and key not in self._stored:
            self.misuse = MisusedSteps(
                f"The job waits for {self.wait.name!r} and {name!r} at once. Wait for one first."
            )
            raise self.misuse
        self._begin()
        if not (step := self._stored.get(key)):
            self._count_call()
            self._count_bytes(0)
            self.wait, self._waiter = Wait(*key, millis), _branch()
            raise Suspend(name)
        if step.outcome == "timeout":
            self._final.append(TimeoutError(f"no signal {name!r} came in time"))
            raise self._final[-1]
        return ANY.decode(step.value)

    async def await_for(self, key: Key, millis: int | None) -> Any:
        try:
            return self.wait_for(key, millis)
        except Suspend:
            await self._let_steps_finish()
            raise

    def next_key(self, kind: str, name: str) -> Key:
        """Branches that shared a name could come in another order next time, and swap outcomes."""
        if outer := _running_step.get():
            raise MisusedSteps(
                f"{brief(name)} is called inside step {outer!r}, whose code does not run again "
                "once it has finished. Call it from the task."
            )
        both, branch = (kind, check_name(name, "name")), _branch()
        count, first_branch = self._counts.get(both) or (0, branch)
        if first_branch is not branch:
            self.misuse = MisusedSteps(
                f"Two asyncio tasks or threads of the job call {name!r}. Give each a name of its "
                f'own, such as f"{name} {{item}}".'
            )
            raise self.misuse
        self._counts[both] = (count + 1, branch)
        return (kind, name, count)

    def is_final(self, error: BaseException) -> bool:
        """Whether a retry would meet this error again, or go on from steps that dealt with it."""
        return any(each is final for each in members_of(error) for final in self._final)

    def swallowed(self) -> MisusedSteps:
        return MisusedSteps(
            f"The task went on past its wait for {brief(self.wait and self.wait.name)}. "
            "A wait ends the run by raising, so a bare `except:` must raise again."
        )

    def keep_caught_errors(self, but: BaseException | None = None) -> None:
        """An error that the task has got past is its step's outcome. One that fails it is not."""
        propagating = _errors_within(but)
        self._keep_errors(lambda raised: not any(raised.error is each for each in propagating))

    def _keep_errors(self, is_past: Callable[[_Raised], bool]) -> None:
        raised, self._raised = self._raised, []
        for each in raised:
            if not is_past(each):
                self._raised.append(each)
            elif not isinstance(each.error, Retry | Snooze):
                with suppress(Unfit, MisusedSteps):  # then the step runs again
                    packed = self._pack(each.key, each.seconds, "error", pack_error(each.error))
                    self._keeper.note_step(packed)
                    self._final.append(each.error)

    def _note_no_await(self, key: Key) -> None:
        self.misuse = MisusedSteps(f"The call a{key[0]}({key[1]!r}) lacks its `await`.")

    def _begin(self) -> None:
        self._check_may_go_on()
        if self.misuse:
            raise self.misuse
        if self.wait:
            self._refuse_during_wait()
        if handled := sys.exception():
            self._begin_in_handler(handled)
        if self._raised:
            # Another branch's error may still be on its way up.
            branch, within = _branch(), _errors_within(handled)
            self._keep_errors(lambda r: r.branch is branch or any(r.error is e for e in within))

    def _begin_in_handler(self, error: BaseException) -> None:
        """A step in an `except` or a `finally` may undo others, so there is no way back from it."""
        if isinstance(error, Snooze) or (isinstance(error, Retry) and not self._keeper.is_last):
            raise error  # the task is to run again, so this is not its end
        self._final += members_of(error)

    def _refuse_during_wait(self) -> NoReturn:
        """A `finally`, or a branch beside the one that waits, comes to this call after the wait."""
        is_unwinding = any(isinstance(each, Suspend) for each in _errors_within(sys.exception()))
        raise Suspend() if is_unwinding or self._waiter != _branch() else self.swallowed()

    def _begin_step(self, key: Key, function: Callable[..., Any]) -> Any:
        name = key[1]
        if not callable(function):
            raise MisusedSteps(
                f"Step {brief(name)} takes a function and its arguments, not {brief(function)}."
            )
        self._begin()
        step = self._stored.get(key)
        if step and step.outcome == "done":
            try:
                return _codec_of(function).decode(step.value)
            except Unfit as error:
                raise UnfitStep(f"the result of step {name!r} cannot be rebuilt: {error}") from None
        if step and (caught := unpack_error(step.value)) is not None:
            self._final += members_of(caught)
            raise caught
        self._count_call()
        return _RUN_IT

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
        self._count_bytes(len(value))
        self.values.append(value)
        return pack((*key, int(seconds * 1000) * self._has_real_time, outcome))[1:] + value

    def _count_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > LARGEST:
            raise MisusedSteps(
                "A job's steps and signals may take 8 MiB in all. Pass references to the data."
            )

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
