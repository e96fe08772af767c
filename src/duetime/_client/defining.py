"""Definitions of rules that are made or changed at run time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import msgspec

from duetime._client.by_name import ByName
from duetime._client.task import AnyTask, Task
from duetime._model.errors import InvalidInput, brief
from duetime._model.fidelity import Unfit
from duetime._model.names import check_name
from duetime._model.options import Settings
from duetime._model.payloads import encode_by_name
from duetime._model.rules import Route, RuleDefinition, ScheduleOptions, define_rule
from duetime._store.requests import Operation

if TYPE_CHECKING:
    from duetime._client.core import Core


def _routed(settings: Settings, options: Mapping[str, Any]) -> Settings:
    not_routing = ScheduleOptions.__optional_keys__ | {"task", "params"}
    return settings.with_task_options({k: v for k, v in options.items() if k not in not_routing})


class Definer:
    def __init__(self, core: "Core", by_name: ByName) -> None:
        self._core, self._by_name = core, by_name

    def new(
        self, rule_id: str, task: object, params: object, options: Mapping[str, Any]
    ) -> Operation[RuleDefinition]:
        name, packed = self._pack(task, params)
        is_foreign = isinstance(task, Task) and name not in self._core.registry.by_name
        settings = (
            cast(AnyTask, task)._settings if is_foreign else (yield from self._settings(name))
        )
        on_late = yield from self._late_handler(options.get("on_late"))
        return define_rule(rule_id, name, _routed(settings, options), options, packed, on_late)

    def changed(self, old: RuleDefinition, changes: Mapping[str, Any]) -> Operation[RuleDefinition]:
        fields, options = old.fields, old.fields.schedule_options()
        if changes.get("every") is not None:
            options |= {"cron": None, "tz": None, "skip": None}
        if changes.get("cron") is not None:
            options["every"] = None
        name, packed = fields.task, bytes(old.params)
        if "params" in changes:
            name, packed = self._pack(changes.get("task", name), changes["params"])
        elif "task" in changes:
            name = check_name(getattr(changes["task"], "name", changes["task"]), "task")
            self._check_fit(name, packed)
        on_late = None if changes.get("deadline", True) is None else fields.on_late
        if "on_late" in changes:
            on_late = yield from self._late_handler(changes["on_late"])
        routing = {name: getattr(fields, name) for name in ("queue", "priority", "expires")}
        settings = _routed(msgspec.structs.replace(self._core.defaults, **routing), changes)
        return define_rule(fields.id, name, settings, options | dict(changes), packed, on_late)

    def _settings(self, task: str) -> Operation[Settings]:
        return (yield from self._by_name.template_of(task)).settings

    def _late_handler(self, given: object) -> Operation[Route | None]:
        if given is None:
            return None
        if own := self._core.registry.late_handler(given):
            return own
        name = str(getattr(given, "name", given))
        settings = yield from self._settings(name)
        return Route(name, settings.queue, settings.priority)

    def _pack(self, task: object, params: object) -> tuple[str, bytes]:
        """Returns the task's name too. By name, params may be as JSON has them."""
        params = {} if params is None else params
        if not (isinstance(params, Mapping) and all(type(name) is str for name in params)):
            raise InvalidInput(f"params: give a dict with text keys, not {brief(params)}.")
        if isinstance(task, Task):
            return task.name, task._signature.encode_params(params)
        name = check_name(task, "task")
        self._check_fit(name, packed := encode_by_name(name, (), params))
        return name, packed

    def _check_fit(self, name: str, params: bytes) -> None:
        try:
            if task := self._core.registry.by_name.get(name):
                task._signature.decode_params(params)
        except Unfit as error:
            raise InvalidInput(
                f"{name}: a rule takes a Run, then its params by name: {error}"
            ) from error.__cause__
