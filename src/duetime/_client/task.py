"""Tasks: functions that workers can run."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeAlias, TypeVar, Unpack
from uuid import UUID

from duetime._client.call import Call
from duetime._client.job import Job
from duetime._model.limits import stored_limit
from duetime._model.options import JobOptions, Settings, check_key
from duetime._model.selectors import Order
from duetime._model.signature import Signature
from duetime._store.enqueue import JobTemplate
from duetime._store.jobs import cancel_key, find_key
from duetime._store.requests import Operation
from duetime._store.steps import signal_key

if TYPE_CHECKING:
    from duetime._client.core import Core

P = ParamSpec("P")
R = TypeVar("R")
Returned = TypeVar("Returned")


def _instead(right: str) -> property:
    """For a likely guess. `__getattr__` would slow every attribute of a task."""

    def refuse(_task: object) -> None:
        """Not a method of a task."""
        raise AttributeError(f"A task has no such method. Use {right}.")

    return property(refuse)


class TaskWithOptions(Generic[P, R]):
    """What `using` returns: a task, and options for the jobs made from it."""

    def __init__(self, core: "Core", name: str, signature: Signature, settings: Settings) -> None:
        self.name = name
        self._core = core
        self._signature = signature
        self._settings = settings
        # Under its first name, a renamed task shares its limit and order with the code from before.
        first_name, per, ordered_by = (
            (*settings.aliases, name)[0],
            settings.limit_per,
            settings.ordered_by,
        )
        self._limit = stored_limit(settings.limit, first_name, settings.is_limit_the_tasks)
        self._per = signature.selector(per, "limit") if per else None
        self._order = (
            Order(first_name, signature.selector(ordered_by, "ordered_by")) if ordered_by else None
        )
        self._template = JobTemplate(name, settings, self._limit, self._order)

    def using(self, **options: Unpack[JobOptions]) -> "TaskWithOptions[P, R]":
        """The task with options for single jobs, such as delay, priority, key or after."""
        settings = self._settings.with_job_options(options)
        return TaskWithOptions(self._core, self.name, self._signature, settings)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Check the arguments now, and return a call to enqueue later."""
        payload = self._signature.encode(args, kwargs)
        value = self._per.text_in(args, kwargs) if self._per else ""
        sequence = self._order.sequence_of(args, kwargs) if self._order else None
        return Call(self._core, self._template, payload, value, sequence)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Have a worker call the function with these arguments."""
        return self.bind(*args, **kwargs).enqueue()

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """The async twin of `enqueue`."""
        return await self.bind(*args, **kwargs).aenqueue()


class Task(TaskWithOptions[P, R], Generic[P, R, Returned]):
    """A function that workers can run. Calling it runs it here, as if it were not decorated."""

    def __init__(
        self, core: "Core", function: Callable[P, Returned], name: str, settings: Settings
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        signature = Signature(function, name, settings.supplied, settings.redact)
        super().__init__(core, name, signature, settings)
        self._function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __reduce__(self) -> Any:
        """A process pool gets it by its name, as it would the function."""
        found: object = sys.modules.get(self.__module__)
        for name in (qualified := getattr(self._function, "__qualname__", "")).split("."):
            found = getattr(found, name, None)
        return qualified if found is self else (functools.partial, (self._function,))

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        returned: Returned = self._function(*args, **kwargs)
        return returned

    if not TYPE_CHECKING:  # so that a type checker refuses them too
        delay = _instead(".enqueue(...)")
        apply_async = _instead(".using(...).enqueue(...)")
        apply = _instead("a plain call, task(...)")
        s = si = signature = _instead(".bind(...)")
        retry = _instead("`raise Retry(...)`")
        run_now = _instead("app.rules.get(id).run_now()")

    def find(self, key: str | int | UUID) -> Job[R] | None:
        """The unfinished job of this task that has this key, if there is one."""
        return (core := self._home()).store.run(self._find(core, key))

    async def afind(self, key: str | int | UUID) -> Job[R] | None:
        """The async twin of `find`."""
        return await (core := self._home()).store.arun(self._find(core, key))

    def cancel(self, key: str | int | UUID) -> bool:
        """Cancel the unfinished job with this key and its follow-up. False if there was none."""
        return self._home().store.run(self._cancel(key))

    async def acancel(self, key: str | int | UUID) -> bool:
        """The async twin of `cancel`."""
        return await self._home().store.arun(self._cancel(key))

    def signal(self, key: str | int | UUID, name: str, value: object = None) -> bool:
        """Send a signal to the unfinished job with this key. False if there was none."""
        return self._home().store.run(self._signal(key, name, value))

    async def asignal(self, key: str | int | UUID, name: str, value: object = None) -> bool:
        """The async twin of `signal`."""
        return await self._home().store.arun(self._signal(key, name, value))

    def _signal(self, key: object, name: str, value: object) -> Operation[bool]:
        return signal_key(self.name, self._settings.aliases, check_key(key), name, value)

    def _home(self) -> "Core":
        return self._core

    def _find(self, core: "Core", key: object) -> Operation[Job[R] | None]:
        job_id = yield from find_key(self.name, self._settings.aliases, check_key(key))
        return Job(core, job_id) if job_id else None

    def _cancel(self, key: object) -> Operation[bool]:
        return cancel_key(self.name, self._settings.aliases, check_key(key))


AnyTask: TypeAlias = Task[..., Any, Any]
