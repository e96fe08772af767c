"""The App: tasks and rules, and the server that their jobs go through."""

import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from duetime._client.backfills import Backfills
from duetime._client.job import Job, Jobs
from duetime._client.overview import Queues, Workers
from duetime._client.task import AnyTask, Call, Task
from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import DuetimeError, InvalidInput, brief
from duetime._model.names import check_name, check_namespace
from duetime._model.options import JobOptions, Retention, Settings, TaskOptions
from duetime._model.rules import RuleDefinition, define_rule
from duetime._model.signature import encode_by_name
from duetime._store.address import Address
from duetime._store.enqueue import JobTemplate, enqueue_many
from duetime._store.link import Link
from duetime._store.requests import Operation

if TYPE_CHECKING:
    from duetime._worker.producer import Producer
    from duetime._worker.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


class App:
    """A set of tasks and rules on one server. Making it and declaring them does no I/O.

    Without `url` it uses $DUETIME_URL, else the server that `duetime dev` runs in this project.
    One App serves any number of threads, forks and event loops.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str | None = None,
        lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None,
        defaults: TaskOptions | None = None,
        request_timeout: Duration = "5s",
        retention: Retention | None = None,
    ) -> None:
        if namespace is None:
            namespace = os.environ.get("DUETIME_NAMESPACE") or "duetime"
        if not (lifespan is None or callable(lifespan)):
            raise InvalidInput("lifespan: give a function that returns an async context manager.")
        if not isinstance(retention, Retention | None):
            raise InvalidInput(f"retention: give a Retention(...), not {brief(retention)}.")
        timeout = duration_millis(request_timeout, "request_timeout", 10) / 1000
        self._link = Link(Address(url) if url else None, check_namespace(namespace), timeout)
        self._lifespan = lifespan
        self._defaults = Settings().with_task_options(defaults or {})
        self._retention = retention or Retention()
        self._tasks: dict[str, AnyTask] = {}
        self._rules: dict[str, RuleDefinition] = {}
        self.jobs = Jobs(self)
        self.backfills = Backfills(self)
        self.queues = Queues(self)
        self.workers = Workers(self)

    def __repr__(self) -> str:
        return f"<App in namespace {self.namespace!r}>"

    @property
    def namespace(self) -> str:
        """Apps in different namespaces share a server and see nothing of each other."""
        return self._link.namespace

    @overload
    def task(
        self,
        function: Callable[P, Coroutine[Any, Any, R]],
        /,
        *,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def task(
        self,
        function: Callable[P, R],
        /,
        *,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Task[P, R, R]: ...
    @overload
    def task(self, /, *, name: str | None = None, **options: Unpack[TaskOptions]) -> _Decorator: ...
    def task(
        self, function: Any = None, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Any:
        """Declare an `async def`, or a plain `def` that runs in a thread, as a task."""
        settings = self._defaults.with_task_options(options)

        def declare(function: Callable[..., Any]) -> AnyTask:
            return self._register(Task(self, function, name, settings))

        return declare if function is None else declare(function)

    def rule(
        self,
        *,
        every: Duration,
        id: str | None = None,
        delay: Duration = 0,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> _Decorator:
        """Declare a task that runs once for each window of time. It takes a `Run`, or nothing."""
        settings = self._defaults.with_task_options(options)

        def declare(function: Callable[..., Any]) -> AnyTask:
            task: AnyTask = Task(self, function, name, settings)
            rule = define_rule(id, task.name, settings, every, delay)
            if rule.id in self._rules:
                raise InvalidInput(
                    f"There is already a rule {rule.id!r}. Give this one another id."
                )
            task._signature.check_takes_run()
            self._register(task)
            self._rules[rule.id] = rule
            return task

        return cast(_Decorator, declare)

    def enqueue(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """Enqueue a task by its name. The worker checks the arguments."""
        return self._bind_by_name(task, args, kwargs, options).enqueue()

    async def aenqueue(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """The async twin of `enqueue`."""
        return await self._bind_by_name(task, args, kwargs, options).aenqueue()

    def enqueue_many(self, calls: Iterable[Call[R]]) -> list[Job[R]]:
        """Enqueue bound calls, a thousand to a round trip. If one is bad, none is stored."""
        return self._link.run(self._enqueue_many(calls))

    async def aenqueue_many(self, calls: Iterable[Call[R]]) -> list[Job[R]]:
        """The async twin of `enqueue_many`."""
        return await self._link.arun(self._enqueue_many(calls))

    def worker(
        self,
        concurrency: int = 32,
        queues: Sequence[str] | None = None,
        *,
        lease: Duration = "10s",
        grace: Duration = "25s",
    ) -> "Worker":
        """A worker in this process, with no supervisor."""
        from duetime._worker.options import check_worker_options
        from duetime._worker.worker import Worker

        return Worker(self, check_worker_options(concurrency, queues, lease, grace))

    def producer(self) -> "Producer":
        """A process that only moves due jobs, for when there are no workers."""
        from duetime._worker.producer import Producer

        return Producer(self)

    def close(self) -> None:
        """Close idle connections. The next call opens a new one."""
        self._link.close()

    async def aclose(self) -> None:
        """Like `close`, and also closes those of this event loop."""
        await self._link.aclose()

    def _register(self, task: AnyTask) -> AnyTask:
        if task.name in self._tasks:
            raise InvalidInput(
                f'There is already a task {task.name!r}. Give this one another: name="...".'
            )
        self._tasks[task.name] = task
        return task

    def _bind_by_name(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None, options: JobOptions
    ) -> Call[Any]:
        name = check_name(name, "task")
        task = self._tasks.get(name)
        settings = (task._settings if task else self._defaults).with_job_options(options)
        payload = encode_by_name(name, args, {} if kwargs is None else kwargs)
        return Call(self, JobTemplate(name, settings).fill(payload))

    def _enqueue_many(self, calls: Iterable[Call[R]]) -> Operation[list[Job[R]]]:
        new_jobs = []
        for call in calls:
            if type(call) is not Call or call._app is not self:
                raise InvalidInput(
                    f"enqueue_many takes task.bind(...) of this app's tasks, not {brief(call)}."
                )
            new_jobs.append(call._job)
        ids: list[str] = []
        try:
            yield from enqueue_many(new_jobs, ids)
        except DuetimeError as error:
            if not ids:
                raise
            stored = f"The first {len(ids):,} of the {len(new_jobs):,} jobs were enqueued."
            raise type(error)(f"{stored} For the next ones: {error}") from error
        return [Job(self, job_id) for job_id in ids]
