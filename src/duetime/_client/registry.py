"""What an app's code declares: tasks, rules and middleware."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

from duetime._client.context import JobContext
from duetime._client.task import AnyTask
from duetime._model.errors import InvalidInput, brief
from duetime._model.limits import StoredLimit
from duetime._model.names import check_name
from duetime._model.rules import Route, RuleDefinition, upstream_first
from duetime._store.stored import TaskDeclaration

Middleware: TypeAlias = Callable[[JobContext], Iterator[None]]


def route_of(task: AnyTask) -> Route:
    return Route(task.name, task._settings.queue, task._settings.priority)


class Registry:
    def __init__(self) -> None:
        self.tasks: dict[str, AnyTask] = {}
        self.rules: dict[str, RuleDefinition] = {}
        self.middleware: list[Callable[[JobContext], AbstractContextManager[None]]] = []
        self._limits: dict[str, StoredLimit] = {}
        self._awaited_rules: set[str] = set()

    @property
    def has_process_tasks(self) -> bool:
        return any(task._settings.process for task in self.tasks.values())

    def add_task(self, task: AnyTask) -> AnyTask:
        if task.name in self.tasks:
            raise InvalidInput(
                f'There is already a task {task.name!r}. Give this one another: name="...".'
            )
        if (limit := task._limit) and self._limits.setdefault(limit.name, limit) != limit:
            raise InvalidInput(
                f"{task.name}: tasks that share a limit's name must give it the same numbers."
            )
        self.tasks[task.name] = task
        return task

    def add_rule(self, task: AnyTask, rule: RuleDefinition) -> None:
        fields = rule.fields
        if fields.id in self.rules:
            raise InvalidInput(f"There is already a rule {fields.id!r}. Give this one another id.")
        self._awaited_rules.update(fields.after)
        if fields.after and fields.id in self._awaited_rules:
            upstream_first([fields, *(each.fields for each in self.rules.values())])
        self.add_task(task)
        self.rules[fields.id] = rule

    def late_handler(self, given: object) -> Route | None:
        """The route of an `on_late`, if this app has that task."""
        name = None if given is None else check_name(getattr(given, "name", given), "on_late")
        if not (task := self.tasks.get(name or "")):
            return None
        try:
            task._signature.encode_params({})
        except InvalidInput:
            raise InvalidInput(f"on_late: {name} must take the window's Run, or nothing.") from None
        return route_of(task)

    def add_middleware(self, function: Middleware) -> None:
        if not inspect.isgeneratorfunction(function):
            raise InvalidInput(
                f"Middleware is a plain `def` that yields once, not {brief(function)}. "
                "It serves async tasks too."
            )
        self.middleware.append(contextmanager(function))

    def declarations(self) -> dict[str, TaskDeclaration]:
        return {name: self._declaration(task) for name, task in self.tasks.items()}

    def _declaration(self, task: AnyTask) -> TaskDeclaration:
        settings, handler = task._settings, None
        # With `defaults`, the handler would otherwise handle its own failures for ever.
        if settings.on_failure and settings.on_failure != task.name:
            if not (other := self.tasks.get(settings.on_failure)):
                raise InvalidInput(
                    f"{task.name}: on_failure {settings.on_failure!r} is no task of this app."
                )
            handler = route_of(other)
        return TaskDeclaration(
            settings.queue,
            settings.priority,
            settings.expires,
            task._limit,
            task._limit_per,
            handler,
        )
