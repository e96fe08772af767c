"""What an app's code declares: tasks, rules and middleware."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

from duetime._client.context import JobContext
from duetime._client.origins import Origin
from duetime._client.task import AnyTask
from duetime._model.callbacks import check_callback
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import check_name
from duetime._model.redaction import Hidden
from duetime._model.rules import Route, RuleDefinition, upstream_first
from duetime._store.stored import TaskDeclaration

Layer: TypeAlias = Callable[[JobContext], AbstractContextManager[None]]
Middleware: TypeAlias = Callable[[JobContext], Iterator[None]]


def route_of(task: AnyTask) -> Route:
    return Route(task.name, task._settings.queue, task._settings.priority)


def _check_handler(handler: AnyTask) -> None:
    try:
        handler._signature.early().encode(("a job's id",), {})
    except InvalidInput as error:
        raise InvalidInput(f"on_failure: it must take the job's id, as a str. {error}") from None


class Registry:
    """`by_name` has each task under its aliases too. `changes` counts the declarations."""

    def __init__(self) -> None:
        self.tasks: dict[str, AnyTask] = {}
        self.by_name: dict[str, AnyTask] = {}
        self.rules: dict[str, RuleDefinition] = {}
        self.middleware: list[Layer] = []
        self.enqueue_hooks: list[Callable[[Any], object]] = []
        self.changes = 0
        # Which run of a module has declared each task's name, rule's id and limit's name.
        self._origins: dict[tuple[str, str], Origin] = {}
        self._script_names: dict[str, set[str]] = defaultdict(set)  # the tasks that would have each
        self._limits: dict[str, tuple[int, int, int]] = {}
        self._awaited_rules: set[str] = set()
        self._handlers: set[str] = set()
        self._hooks: dict[tuple[int, str | None], tuple[Any, Origin]] = {}
        self._last_runs: dict[str, Origin] = {}  # by the name of the module

    @property
    def has_process_tasks(self) -> bool:
        return any(task._settings.process for task in self.tasks.values())

    def add(
        self, task: AnyTask, origin: Origin, script_name: str | None, rule: RuleDefinition | None
    ) -> None:
        """What an earlier run of the same module has declared is replaced."""
        self._forget_if_reloaded(origin)
        names = dict.fromkeys((task.name, *task._settings.aliases))
        limits = task._limit.numbers_by_name() if task._limit else {}
        if rule:
            self._check_rule(rule, origin)
        for name in names:
            if self._is_taken("task", name, origin):
                raise InvalidInput(
                    f'There is already a task {name!r}. Give this one another: name="...".'
                )
        for name, numbers in limits.items():
            if self._is_taken("limit", name, origin) and self._limits[name] != numbers:
                raise InvalidInput(
                    f"{task.name}: tasks that share a limit's name must give it the same numbers."
                )
        self._check_handlers(task, names)

        self.tasks[task.name] = task
        for name in names:
            self.by_name[name], self._origins["task", name] = task, origin
        for alias in names.keys() - {task.name}:
            self.tasks.pop(alias, None)
        if script_name:
            self._add_script_name(script_name, task)
        for name, numbers in limits.items():
            self._limits[name], self._origins["limit", name] = numbers, origin
        if rule:
            self.rules[rule.fields.id], self._origins["rule", rule.fields.id] = rule, origin
        self.changes += 1

    def _forget_if_reloaded(self, origin: Origin) -> None:
        """A notebook's cells are one module too, but each adds to the others."""
        earlier, self._last_runs[origin.module] = self._last_runs.get(origin.module), origin
        if earlier and origin.file and earlier.file == origin.file and origin.is_rerun_of(earlier):
            for kind, name in [
                key for key, its in self._origins.items() if its.code is earlier.code
            ]:
                del self._origins[kind, name]
                if kind == "rule":
                    del self.rules[name]
                elif kind == "task":
                    self.tasks.pop(name, None)
                    del self.by_name[name]

    def _is_taken(self, kind: str, name: str, origin: Origin) -> bool:
        earlier = self._origins.get((kind, name))
        return bool(earlier and not origin.is_rerun_of(earlier))

    def _add_script_name(self, name: str, task: AnyTask) -> None:
        """It is an alias, unless it could mean another task."""
        if ("task", name) not in self._origins:
            self._script_names[name].add(task.name)
            self.by_name[name] = task
            if len(self._script_names[name]) > 1:
                del self.by_name[name]

    def _check_rule(self, rule: RuleDefinition, origin: Origin) -> None:
        fields = rule.fields
        if self._is_taken("rule", fields.id, origin):
            raise InvalidInput(f"There is already a rule {fields.id!r}. Give this one another id.")
        self._awaited_rules.update(fields.after)
        if fields.after and fields.id in self._awaited_rules:
            others = (each.fields for id, each in self.rules.items() if id != fields.id)
            upstream_first([fields, *others])

    def _check_handlers(self, task: AnyTask, names: Iterable[str]) -> None:
        """As soon as both are declared, in whichever order."""
        if (name := task._settings.on_failure) and name not in self._handlers:
            if handler := self.by_name.get(name):
                _check_handler(handler)
            self._handlers.add(name)
        if not self._handlers.isdisjoint(names):
            _check_handler(task)

    def hidden_of(self, name: str, declared: Hidden | None) -> Hidden:
        """What this app's code hides of a task's arguments, and what workers have declared."""
        task, declared = self.by_name.get(name), declared or Hidden()
        own = task._signature.hidden if task else Hidden()
        return Hidden(
            [*own.redacted, *declared.redacted], [*own.with_secrets, *declared.with_secrets]
        )

    def late_handler(self, given: object) -> Route | None:
        """The route of an `on_late`, if this app has that task."""
        name = None if given is None else check_name(getattr(given, "name", given), "on_late")
        if not (task := self.by_name.get(name or "")):
            return None
        try:
            task._signature.early().encode_params({})
        except InvalidInput:
            raise InvalidInput(f"on_late: {name} must take the window's Run, or nothing.") from None
        return route_of(task)

    @contextmanager
    def around_all(self, layer: Layer) -> Iterator[None]:
        self.middleware.insert(0, layer)
        try:
            yield
        finally:
            self.middleware.remove(layer)

    def add_enqueue_hook(self, function: Callable[[Any], object], origin: Origin) -> None:
        self._add_hook(
            self.enqueue_hooks, check_callback(function, "on_enqueue", "the call"), origin
        )

    def _add_hook(self, hooks: list[Any], hook: Any, origin: Origin) -> None:
        """It takes the place of the one that an earlier run of its module has declared."""
        name = (id(hooks), getattr(hook, "__qualname__", None))
        earlier, its_origin = self._hooks.get(name, (None, origin))
        if name[1] and origin.is_rerun_of(its_origin):
            hooks[hooks.index(earlier)] = hook
        else:
            hooks.append(hook)
        self._hooks[name] = hook, origin

    def add_middleware(self, function: Middleware, origin: Origin) -> None:
        if not inspect.isgeneratorfunction(function):
            raise InvalidInput(
                f"Middleware is a plain `def` that yields once, not {brief(function)}. "
                "It serves async tasks too."
            )
        layer = contextmanager(check_callback(function, "middleware", "the job"))
        self._add_hook(self.middleware, layer, origin)

    def declarations(self) -> dict[str, TaskDeclaration]:
        names = {name: [name] for name in self.tasks}
        for name, task in self.by_name.items():
            if name != task.name and task.name in names:
                names[task.name].append(name)
        declared: dict[str, TaskDeclaration] = {}
        for task_name, its_names in names.items():
            declared |= dict.fromkeys(
                its_names, self._declaration(self.tasks[task_name], its_names)
            )
        return declared

    def _declaration(self, task: AnyTask, names: list[str]) -> TaskDeclaration:
        settings, handler = task._settings, None
        # With `defaults`, the handler would otherwise handle its own failures for ever.
        if settings.on_failure and settings.on_failure not in names:
            if not (other := self.by_name.get(settings.on_failure)):
                raise InvalidInput(
                    f"{task.name}: on_failure {settings.on_failure!r} is no task of this app."
                )
            handler = route_of(other)
        return TaskDeclaration(
            settings.queue,
            settings.priority,
            settings.expires,
            task._limit,
            settings.limit_per,
            handler,
            settings.give_up_after,
            names if names[1:] else None,
            task._signature.hidden if any(task._signature.hidden) else None,
            task._order,
        )
