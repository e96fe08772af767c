"""The App: tasks and rules, and the server that their jobs go through."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar, Unpack
from uuid import UUID

from duetime._client.backfills import Backfills
from duetime._client.by_name import ByName, NamedCall
from duetime._client.call import Call
from duetime._client.context import running_attempt
from duetime._client.core import Core
from duetime._client.declaring import Declarer
from duetime._client.job import Job
from duetime._client.job_list import Jobs
from duetime._client.origins import running_module
from duetime._client.overview import Queues, Stats, Workers
from duetime._client.registry import Middleware
from duetime._client.rules import Rules
from duetime._client.tasks import Tasks, import_includes, note_includes
from duetime._model.callbacks import check_callback
from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import DuetimeError, InvalidInput, brief
from duetime._model.names import (
    check_flag,
    check_integer,
    check_names,
    check_namespace,
)
from duetime._model.options import JobOptions, Retention, Settings, TaskOptions
from duetime._model.records import Check
from duetime._store.address import Address, Credentials
from duetime._store.doctor import examine
from duetime._store.enqueue import JobTemplate, enqueue_many
from duetime._store.requests import Operation
from duetime._store.store import Store
from duetime._store.target import StoreOptions

if TYPE_CHECKING:
    from duetime._worker.producer import Producer
    from duetime._worker.worker import Worker

R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[[Call[Any]], object])


def _check_lifespan(lifespan: Any) -> None:
    if inspect.isasyncgenfunction(lifespan) or not callable(lifespan):
        raise InvalidInput(
            "lifespan: give a function that returns an async context manager, "
            "as one with @asynccontextmanager does."
        )
    check_callback(lifespan, "lifespan")
    if inspect.isasyncgenfunction(wrapped := getattr(lifespan, "__wrapped__", None)):
        check_callback(wrapped, "lifespan")


class App(Declarer):
    """A set of tasks and rules on one server. Making it and declaring them does no I/O.

    Without `url` it uses $DUETIME_URL, else the server that `duetime dev` runs in this project.
    One App serves any number of threads, forks and event loops.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str | None = None,
        include: Sequence[str] = (),
        lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None,
        defaults: TaskOptions | None = None,
        request_timeout: Duration = "5s",
        retention: Retention | None = None,
        replicas: int | None = None,
        allow_eviction: bool = False,
        credential_provider: Credentials | None = None,
    ) -> None:
        if namespace is None:
            namespace = os.environ.get("DUETIME_NAMESPACE") or "duetime"
        if lifespan is not None:
            _check_lifespan(lifespan)
        if not isinstance(defaults, Mapping | None):
            raise InvalidInput(f"defaults: give a dict of task options, not {brief(defaults)}.")
        for name in {"aliases", "ordered_by"}.intersection(defaults or ()):
            raise InvalidInput(f"defaults: {name} is an option of one task. Give it to @app.task.")
        if not isinstance(retention, Retention | None):
            raise InvalidInput(f"retention: give a Retention(...), not {brief(retention)}.")
        if not (credential_provider is None or hasattr(credential_provider, "get_credentials")):
            raise InvalidInput("credential_provider: give a CredentialProvider of redis-py.")
        timeout = duration_millis(request_timeout, "request_timeout", 10) / 1000
        options = StoreOptions(
            timeout,
            None if replicas is None else check_integer(replicas, "replicas", 0, 100),
            check_flag(allow_eviction, "allow_eviction"),
            credential_provider,
        )
        self._core = Core(
            Store(Address(url) if url else None, check_namespace(namespace), options),
            Settings().with_task_options(defaults or {}),
            retention or Retention(),
            lifespan,
        )
        self._by_name = ByName(self._core)
        self.stats = Stats(self._core)
        self.rules = Rules(self._core, self._by_name)
        self.jobs = Jobs(self._core)
        self.backfills = Backfills(self._core)
        self.queues = Queues(self._core)
        self.workers = Workers(self._core)
        note_includes(self._core, check_names(include, "include", most=10_000))

    def __repr__(self) -> str:
        return f"<App in namespace {self.namespace!r}>"

    @property
    def namespace(self) -> str:
        """Apps in different namespaces share a server and see nothing of each other."""
        return self._core.store.namespace

    def include(self, tasks: Tasks) -> None:
        """Make these tasks and rules this app's, with its defaults. So are any added later."""
        if not isinstance(tasks, Tasks):
            raise InvalidInput(
                f"include: give a Tasks(), not {brief(tasks)}. "
                "The names of modules go into App(include=[...])."
            )
        tasks._include_in(self._core)

    def on_enqueue(self, function: Hook) -> Hook:
        """Declare a function that gets each `Call` before it is sent, and may change its `meta`.

        If it raises, nothing is sent.
        """
        self._core.registry.add_enqueue_hook(function, running_module())
        return function

    def middleware(self, function: Middleware) -> Middleware:
        """Declare a generator that runs around every job, in the job's own thread or task.

        It is given `current()`, and yields once. The first one declared is the outermost.
        """
        self._core.registry.add_middleware(function, running_module())
        return function

    def instrument(self, tracer_provider: Any = None) -> None:
        """Carry OpenTelemetry traces from enqueue to run. It needs the `otel` extra."""
        try:
            from duetime._client.tracing import Tracing
        except ModuleNotFoundError as error:
            raise DuetimeError("Tracing needs duetime's `otel` extra. Install it.") from error
        if not self._core.tracing:
            self._core.tracing = Tracing(tracer_provider)
            self._core.registry.middleware.insert(0, self._core.tracing.process)

    def enqueue(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """Enqueue a task by its name. The worker checks the arguments."""
        return self._core.store.run(self._bind(task, args, kwargs, options)).enqueue()

    async def aenqueue(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """The async twin of `enqueue`."""
        return await (
            await self._core.store.arun(self._bind(task, args, kwargs, options))
        ).aenqueue()

    def enqueue_many(self, calls: Iterable[Call[R] | NamedCall]) -> list[Job[R]]:
        """Enqueue calls, a thousand to a round trip. If one is malformed, none is stored.

        Each is a `task.bind(...)`, or a dict of "task", "args", "kwargs" and options of `using`.
        """
        return self._core.store.run(self._enqueue_many(calls))

    async def aenqueue_many(self, calls: Iterable[Call[R] | NamedCall]) -> list[Job[R]]:
        """The async twin of `enqueue_many`."""
        return await self._core.store.arun(self._enqueue_many(calls))

    def signal(self, task: str, key: str | int | UUID, name: str, value: object = None) -> bool:
        """As `task.signal`, for a task that is given by its name."""
        return self._core.store.run(self._by_name.signal(task, key, name, value))

    async def asignal(
        self, task: str, key: str | int | UUID, name: str, value: object = None
    ) -> bool:
        """The async twin of `signal`."""
        return await self._core.store.arun(self._by_name.signal(task, key, name, value))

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
        from duetime._worker.shutdown import Shutdown
        from duetime._worker.unsupervised import Unsupervised
        from duetime._worker.worker import Worker

        options = check_worker_options(concurrency, queues, lease, grace)
        import_includes(self._core)
        return Worker(self._core, options, Unsupervised(options), Shutdown(options.grace))

    def producer(self) -> "Producer":
        """A process that only moves due jobs, for when there are no workers."""
        from duetime._worker.producer import Producer

        return Producer(self._core)

    def doctor(self) -> list[Check]:
        """Whether the server is set up to keep jobs safe, and the fix for what is not."""
        return self._core.store.run(examine(self._core.store.target))

    async def adoctor(self) -> list[Check]:
        """The async twin of `doctor`."""
        return await self._core.store.arun(examine(self._core.store.target))

    def close(self) -> None:
        """Close idle connections. The next call opens a new one."""
        self._core.store.close()

    async def aclose(self) -> None:
        """Like `close`, and also closes those of this event loop."""
        await self._core.store.aclose()

    def _bind(
        self, task: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None, options: JobOptions
    ) -> Operation[Call[Any]]:
        template = yield from self._by_name.template_of(task)
        return self._by_name.bind(template, {"args": args, "kwargs": kwargs, **options})

    def _bind_all(self, calls: Iterable[Call[R] | NamedCall]) -> Operation[list[Call[R]]]:
        if not isinstance(calls, Iterable):
            raise InvalidInput(f"enqueue_many takes a list of calls, not {brief(calls)}.")
        bound: list[Call[R]] = []
        templates: dict[str, JobTemplate] = {}
        for call in calls:
            if type(call) is Call and call._core is self._core:
                bound.append(call)
                continue
            try:
                if not isinstance(call, dict | Mapping):
                    raise InvalidInput(
                        f"give task.bind(...) of this app's tasks, or a dict, not {brief(call)}."
                    )
                name = call.get("task")
                if not (type(name) is str and name in templates):
                    templates[str(name)] = yield from self._by_name.template_of(name)
                bound.append(self._by_name.bind(templates[str(name)], call))
            except InvalidInput as error:
                raise InvalidInput(f"Item {len(bound) + 1}: {error}") from error.__cause__
        return bound

    def _enqueue_many(self, calls: Iterable[Call[R] | NamedCall]) -> Operation[list[Job[R]]]:
        bound = yield from self._bind_all(calls)
        new_jobs, ids = [call._new_job() for call in bound], list[str]()
        sending = enqueue_many(new_jobs, running_attempt.get(), ids)
        if self._core.tracing:
            sending = self._core.tracing.send([call._trace_link for call in bound], sending)
        try:
            yield from sending
        except DuetimeError as error:
            if not ids:
                raise
            stored = f"The first {len(ids):,} of the {len(new_jobs):,} jobs were enqueued."
            raise type(error)(f"{stored} For the next ones: {error}") from error
        return [Job(self._core, job_id) for job_id in ids]
