"""The decorators `task` and `rule`, which an `App` and a `Tasks` both have."""

import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from duetime._client.core import Core
from duetime._client.origins import Origin, default_name, name_in_script, running_module
from duetime._client.task import AnyTask, Task
from duetime._model.annotations import signature_of
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import check_name, check_names
from duetime._model.options import TaskOptions, check_options
from duetime._model.rules import Route, RuleOptions, ScheduleOptions, check_rule_id, define_rule

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


class Declaration(NamedTuple):
    """What a decorator was given. Only a rule has a `rule_id`."""

    function: Callable[..., Any]
    name: str
    script_name: str | None
    origin: Origin
    options: Mapping[str, Any]
    rule_id: str | None


class Declarer:
    _core: Core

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
        self._core.defaults.with_task_options(options)
        decorate = self._decorator(name, options)
        return decorate if function is None else decorate(function)

    def rule(
        self, *, id: str | None = None, name: str | None = None, **options: Unpack[RuleOptions]
    ) -> _Decorator:
        """Declare a task that runs once for each window of time. It takes a `Run`, or nothing."""
        check_options(options, RuleOptions.__optional_keys__, "rule")
        self._core.defaults.with_task_options(_of_task(options))
        kept = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
        return cast(
            _Decorator, self._decorator(name, kept, "" if id is None else check_rule_id(id, "id"))
        )

    def _decorator(
        self, name: str | None, options: Mapping[str, Any], rule_id: str | None = None
    ) -> Callable[[Callable[..., Any]], AnyTask]:
        """An empty `rule_id` stands for the task's name."""

        def decorate(function: Callable[..., Any]) -> AnyTask:
            _check_function(function)
            its_name = check_name(default_name(function) if name is None else name, "name")
            _check_parameters(function, its_name, options)
            origin, its_id = running_module(), its_name if rule_id == "" else rule_id
            script_name = name_in_script(function, origin) if name is None else None
            declaration = Declaration(function, its_name, script_name, origin, options, its_id)
            return self._declare(declaration)

        return decorate

    def _declare(self, declaration: Declaration) -> AnyTask:
        return declare(self._core, declaration)


def declare(
    core: Core, declaration: Declaration, kind: Callable[..., AnyTask] = Task, is_whole: bool = True
) -> AnyTask:
    """Unless `is_whole`, the app may have tasks that this core lacks."""
    function, name, script_name, origin, options, rule_id = declaration
    settings, registry = core.defaults.with_task_options(_of_task(options)), core.registry
    task, rule = kind(core, function, name, settings), None
    if rule_id:
        params, handler = task._signature.early().encode_params({}), options.get("on_late")
        on_late = registry.late_handler(handler)
        if handler is not None and not on_late:
            if is_whole:
                raise InvalidInput(
                    f"on_late: {brief(handler)} is no task of this app. Declare it before the rule."
                )
            on_late = Route(getattr(handler, "name", handler), "", 0)
        rule = define_rule(rule_id, name, settings, options, params, on_late)
    registry.add(task, origin, script_name, rule)
    return task


def _of_task(options: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k not in ScheduleOptions.__optional_keys__}


def _check_function(function: Any) -> None:
    if not (callable(function) or isinstance(function, classmethod)):
        raise InvalidInput(
            f"A task is a function, not {brief(function)}. Give options by keyword, "
            'as in @app.task(name="send").'
        )
    name = getattr(function, "__qualname__", brief(function))
    if isinstance(function, classmethod) or _is_method(function, name):
        raise InvalidInput(
            f"{name} is a method, and a worker has no instance to call it on. "
            "Declare a function that takes the object's id, and calls the method."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput(f"{name} is a generator. A task returns its result.")


def _is_method(function: Callable[..., Any], qualified_name: str) -> bool:
    *scopes, _ = qualified_name.split(".")
    first = next(iter(signature_of(function).parameters), None)
    return bool(scopes) and scopes[-1] != "<locals>" and first in ("self", "cls")


def _check_parameters(function: Callable[..., Any], task: str, options: Mapping[str, Any]) -> None:
    """A name from the app's `defaults` need not be there. A misspelt `redact` would leak."""
    parameters = signature_of(function).parameters.values()
    named = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    gathering = {p.name for p in parameters} - named
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    for option in ("supplied", "redact"):
        for name in check_names(options.get(option, ()), option):
            if name not in named and not (
                option == "redact" and takes_any and name not in gathering
            ):
                raise InvalidInput(f"{option}: {task} has no parameter {name!r}.")
