"""Tasks, and calls of them that are ready to send."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar, Unpack

from duetime._client.job import Job
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import check_name
from duetime._model.options import JobOptions, Settings
from duetime._model.signature import Signature
from duetime._store.enqueue import JobTemplate, NewJob, enqueue_one

if TYPE_CHECKING:
    from duetime._client.app import App

P = ParamSpec("P")
R = TypeVar("R")
Returned = TypeVar("Returned")


class Call(Generic[R]):
    """A call whose arguments have been checked. Each `enqueue` makes a job of it."""

    __slots__ = ("_app", "_job")

    def __init__(self, app: "App", job: NewJob) -> None:
        self._app = app
        self._job = job

    def enqueue(self) -> Job[R]:
        """Send the call to the server."""
        return Job(self._app, self._app._link.run(enqueue_one(self._job)))

    async def aenqueue(self) -> Job[R]:
        """The async twin of `enqueue`."""
        return Job(self._app, await self._app._link.arun(enqueue_one(self._job)))


class TaskWithOptions(Generic[P, R]):
    """What `using` returns: a task, and options for the jobs made from it."""

    def __init__(self, app: "App", name: str, signature: Signature, settings: Settings) -> None:
        self.name = name
        self._app = app
        self._signature = signature
        self._settings = settings
        self._template = JobTemplate(name, settings)

    def using(self, **options: Unpack[JobOptions]) -> "TaskWithOptions[P, R]":
        """The task with other options: delay, at, queue, priority, expires or meta."""
        settings = self._settings.with_job_options(options)
        return TaskWithOptions(self._app, self.name, self._signature, settings)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Check the arguments now, and return a call to enqueue later."""
        return Call(self._app, self._template.fill(self._signature.encode(args, kwargs)))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Have a worker call the function with these arguments."""
        return self.bind(*args, **kwargs).enqueue()

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """The async twin of `enqueue`."""
        return await self.bind(*args, **kwargs).aenqueue()


class Task(TaskWithOptions[P, R], Generic[P, R, Returned]):
    """A function that workers can run. Calling it runs it here, as if it were not decorated."""

    def __init__(
        self, app: "App", function: Callable[P, Returned], name: str | None, settings: Settings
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
        super().__init__(app, name, Signature(function, name), settings)
        self._function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        returned: Returned = self._function(*args, **kwargs)
        return returned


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
