"""Tasks that are declared with no App, and how they come to one."""

import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Unpack
from weakref import WeakKeyDictionary

from duetime._client.call import Call
from duetime._client.context import running_attempt
from duetime._client.core import Core
from duetime._client.declaring import Declaration, Declarer, declare
from duetime._client.task import AnyTask, Task, TaskWithOptions
from duetime._model.errors import DuetimeError, InvalidInput
from duetime._model.options import JobOptions, Retention, Settings
from duetime._store.store import Store
from duetime._store.target import StoreOptions

# The modules that each app includes, oldest app first.
_includes: WeakKeyDictionary[Core, tuple[str, ...]] = WeakKeyDictionary()


class Tasks(Declarer):
    """Tasks and rules for a module or library that owns no `App`.

    They are enqueued through the app that included them last or, inside a job, through its app.
    """

    def __init__(self) -> None:
        # It checks the declarations as an app would. Nothing is sent through it.
        self._core = Core(Store(None, "none", StoreOptions(0)), Settings(), Retention(), None)
        self._declarations: dict[str, Declaration] = {}
        self._cores: WeakKeyDictionary[Core, None] = WeakKeyDictionary()
        self._last: Core | None = None

    def __repr__(self) -> str:
        return f"<Tasks: {len(self._declarations)}>"

    def _declare(self, declaration: Declaration) -> AnyTask:
        task = declare(self._core, declaration, partial(_SharedTask, self), is_whole=False)
        for core in list(self._cores) if self._home() else ():
            declare(core, declaration)
        self._declarations[declaration.name] = declaration
        return task

    def _include_in(self, core: Core) -> None:
        if core not in self._cores:
            for declaration in self._declarations.values():
                declare(core, declaration)
            self._cores[core], self._last = None, core

    def _home(self) -> Core | None:
        """An app may name this one's module in `include`, and never have imported it."""
        for core, modules in () if self._last else reversed(list(_includes.items())):
            if not self._last:
                include_imported(core, modules)
        if (attempt := running_attempt.get()) and attempt.core in self._cores:
            return attempt.core
        return self._last


class _SharedTask(Task[..., Any, Any]):
    """It stands for the task that each app has made of its declaration, with its own defaults."""

    def __init__(self, tasks: Tasks, *declared: Any) -> None:
        super().__init__(*declared)
        self._tasks = tasks

    def using(self, **options: Unpack[JobOptions]) -> TaskWithOptions[..., Any]:
        if self._tasks._home():
            return self._in_app().using(**options)
        return _WithOptionsForLater(
            super().using(**options), lambda: self._in_app().using(**options)
        )

    def bind(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        return self._in_app().bind(*args, **kwargs)

    def _in_app(self) -> AnyTask:
        return self._home().registry.tasks[self.name]

    def _home(self) -> Core:
        if not (core := self._tasks._home()):
            raise DuetimeError(
                f"{self.name} is in a Tasks that no App includes. Call app.include(tasks), or "
                f"import the module that has App(include=[{self.__module__!r}])."
            )
        return core


class _WithOptionsForLater(TaskWithOptions[..., Any]):
    """What `using` returns before there is an app, as at the top of a module."""

    def __init__(
        self, checked: TaskWithOptions[..., Any], in_app: Callable[[], TaskWithOptions[..., Any]]
    ) -> None:
        self.name, self._checked, self._in_app = checked.name, checked, in_app

    def using(self, **options: Unpack[JobOptions]) -> TaskWithOptions[..., Any]:
        once: Any = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
        return _WithOptionsForLater(
            self._checked.using(**once), lambda: self._in_app().using(**once)
        )

    def bind(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        return self._in_app().bind(*args, **kwargs)


def note_includes(core: Core, modules: tuple[str, ...]) -> None:
    if modules:
        _includes[core] = modules
        include_imported(core, modules)


def include_imported(core: Core, modules: Iterable[str]) -> None:
    for module in filter(None, map(sys.modules.get, modules)):
        for value in list(vars(module).values()):
            if issubclass(type(value), Tasks):  # isinstance would wake a lazy object
                value._include_in(core)


def import_includes(core: Core) -> None:
    """An error inside such a module is the user's to see, so it passes through."""
    for name in (modules := _includes.get(core, ())):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise InvalidInput(f"include: there is no module {name!r} to import.") from None
    include_imported(core, modules)
