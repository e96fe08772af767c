"""Tasks, and calls of them that are ready to send."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar, Unpack
from uuid import UUID

import msgspec

from duetime._client.context import running_attempt
from duetime._client.job import Job
from duetime._model.errors import InvalidInput, brief
from duetime._model.limits import value_text
from duetime._model.names import check_name
from duetime._model.options import JobOptions, Settings, check_key
from duetime._model.signature import Signature
from duetime._store.delivery import ServerFull
from duetime._store.enqueue import JobTemplate, NewJob, can_share_a_call, enqueue_one
from duetime._store.jobs import cancel_key, find_key
from duetime._store.requests import Operation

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


class Call(Generic[R]):
    """A call whose arguments have been checked. Each `enqueue` makes a job of it."""

    __slots__ = ("_core", "_job", "_trace_link")

    def __init__(self, core: "Core", job: NewJob, trace_link: Any = None) -> None:
        self._core = core
        self._job = job
        self._trace_link = trace_link

    def enqueue(self) -> Job[R]:
        """Send the call to the server."""
        return Job(self._core, self._core.store.run(self._send()))

    async def aenqueue(self) -> Job[R]:
        """The async twin of `enqueue`."""
        core, caller = self._core, running_attempt.get()
        if not core.tracing and can_share_a_call(self._job, caller):
            try:
                return Job(core, await core.shared_sends.send(core.store, self._job))
            except ServerFull:
                if not caller:  # a job goes on, in a call of its own
                    raise
        return Job(core, await core.store.arun(self._send()))

    def _send(self) -> Operation[str]:
        sending, tracing = enqueue_one(self._job, running_attempt.get()), self._core.tracing
        return tracing.send([self._trace_link], sending) if tracing else sending


def make_call(core: "Core", template: JobTemplate, payload: bytes, limit_value: str) -> Call[Any]:
    if not core.tracing:
        return Call(core, template.fill(payload, limit_value))
    settings = template.settings
    carrier, link = core.tracing.create(template.task, settings.queue)
    traced = msgspec.structs.replace(settings, meta=carrier | (settings.meta or {}))
    return Call(
        core, JobTemplate(template.task, traced, template.limit).fill(payload, limit_value), link
    )


class TaskWithOptions(Generic[P, R]):
    """What `using` returns: a task, and options for the jobs made from it."""

    def __init__(self, core: "Core", name: str, signature: Signature, settings: Settings) -> None:
        self.name = name
        self._core = core
        self._signature = signature
        self._settings = settings
        limit = settings.limit
        self._limit = limit._stored(name, settings.is_limit_the_tasks) if limit else None
        self._limit_per = limit.per if limit else None
        if self._limit_per:
            signature.check_has(self._limit_per, "limit")
        self._template = JobTemplate(name, settings, self._limit)

    def using(self, **options: Unpack[JobOptions]) -> "TaskWithOptions[P, R]":
        """The task with options for single jobs, such as delay, priority, key or after."""
        settings = self._settings.with_job_options(options)
        return TaskWithOptions(self._core, self.name, self._signature, settings)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Check the arguments now, and return a call to enqueue later."""
        payload = self._signature.encode(args, kwargs)
        value = self._limit_value(args, kwargs) if self._limit_per else ""
        return make_call(self._core, self._template, payload, value)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Have a worker call the function with these arguments."""
        return self.bind(*args, **kwargs).enqueue()

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """The async twin of `enqueue`."""
        return await self.bind(*args, **kwargs).aenqueue()

    def _limit_value(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        per = self._limit_per
        return value_text(self._signature.value_of(per, args, kwargs)) if per else ""


class Task(TaskWithOptions[P, R], Generic[P, R, Returned]):
    """A function that workers can run. Calling it runs it here, as if it were not decorated."""

    def __init__(
        self, core: "Core", function: Callable[P, Returned], name: str | None, settings: Settings
    ) -> None:
        if not callable(function):
            raise InvalidInput(
                f"A task is a function, not {brief(function)}. Give options by keyword, "
                'as in @app.task(name="send").'
            )
        name = check_name(_default_name(function) if name is None else name, "name")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{name} is a generator. A task returns its result.")
        functools.update_wrapper(self, function, updated=())
        super().__init__(core, name, Signature(function, name), settings)
        self._function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        returned: Returned = self._function(*args, **kwargs)
        return returned

    if not TYPE_CHECKING:  # so that a type checker refuses them too
        delay = _instead(".enqueue(...)")
        apply_async = _instead(".using(...).enqueue(...)")
        run_now = _instead("app.rules.get(id).run_now()")

    def find(self, key: str | int | UUID) -> Job[R] | None:
        """The unfinished job of this task that has this key, if there is one."""
        return self._core.store.run(self._find(key))

    async def afind(self, key: str | int | UUID) -> Job[R] | None:
        """The async twin of `find`."""
        return await self._core.store.arun(self._find(key))

    def cancel(self, key: str | int | UUID) -> bool:
        """Cancel the unfinished job with this key and its follow-up. False if there was none."""
        return self._core.store.run(cancel_key(self.name, check_key(key)))

    async def acancel(self, key: str | int | UUID) -> bool:
        """The async twin of `cancel`."""
        return await self._core.store.arun(cancel_key(self.name, check_key(key)))

    def _find(self, key: object) -> Operation[Job[R] | None]:
        job_id = yield from find_key(self.name, check_key(key))
        return Job(self._core, job_id) if job_id else None


AnyTask: TypeAlias = Task[..., Any, Any]


def _default_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__name__"):
        raise InvalidInput(f'{brief(function)} has no name. Give one: app.task(name="...").')
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        module = _importable_name(sys.modules[module])
    return f"{module}.{function.__name__}"


def _importable_name(main: Any) -> str:
    """The name under which a worker imports the file that is running as a script."""
    if getattr(main, "__spec__", None):
        return str(main.__spec__.name)
    if not getattr(main, "__file__", None):
        return "__main__"
    path = Path(main.__file__).absolute()
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)
