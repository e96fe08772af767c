"""Calls of tasks that are given by name, whose code may be elsewhere."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from duetime._client.call import Call
from duetime._model.errors import InvalidInput
from duetime._model.limits import stored_limit
from duetime._model.names import check_name
from duetime._model.options import JobOptions, check_key, check_options
from duetime._model.payloads import encode_by_name
from duetime._model.selectors import Selector
from duetime._store.enqueue import JobTemplate, read_task
from duetime._store.requests import Operation
from duetime._store.steps import signal_key
from duetime._store.store import Store

if TYPE_CHECKING:
    from duetime._client.core import Core

# {"task", "args", "kwargs"}, and any option of `using`.
NamedCall: TypeAlias = Mapping[str, Any]

_CALL_FIELDS = {"task", "args", "kwargs"}
_OPTIONS = JobOptions.__optional_keys__
_FRESH_SECONDS = 1
_MOST_REMEMBERED = 1000


class ByName:
    def __init__(self, core: "Core") -> None:
        self._core = core
        self._published: dict[tuple[Store, str], tuple[float, JobTemplate]] = {}

    def template_of(self, name: object) -> Operation[JobTemplate]:
        """As this app declares the task, or else as workers have.

        A limit with `per` is left out. The worker applies it, once it has the typed arguments.
        """
        name, store, defaults = check_name(name, "task"), self._core.store, self._core.defaults
        if task := self._core.registry.by_name.get(name):
            limit = None if task._per else task._limit
            return JobTemplate(task.name, task._settings, limit, task._order)
        read_at, template = self._published.get((store, name), (0, None))
        if template and time.monotonic() < read_at + _FRESH_SECONDS:
            return template
        if not (declared := (yield from read_task(name))):
            return JobTemplate(name, defaults, None)

        routing = {
            "queue": declared.queue,
            "priority": declared.priority,
            "expires": declared.expires,
            "give_up_after": declared.give_up_after,
        }
        limit = None if declared.limit_per else declared.limit
        template = JobTemplate(
            name, msgspec.structs.replace(defaults, **routing), limit, declared.order
        )
        if len(self._published) >= _MOST_REMEMBERED:
            self._published.clear()
        self._published[store, name] = (time.monotonic(), template)
        return template

    def signal(self, task: str, key: object, name: str, value: object) -> Operation[bool]:
        known = self._core.registry.by_name.get(task := check_name(task, "task"))
        aliases = (known.name, *known._settings.aliases) if known else ()
        return signal_key(task, aliases, check_key(key), name, value)

    def bind(self, template: JobTemplate, call: NamedCall) -> Call[Any]:
        args, kwargs = call.get("args"), call.get("kwargs")
        payload = encode_by_name(
            template.task, () if args is None else args, {} if kwargs is None else kwargs
        )
        sequence = None
        if template.order:
            with suppress(InvalidInput):  # the worker says what is wrong with the arguments
                sequence = template.order.sequence_of(args or (), kwargs or {})
        if _CALL_FIELDS.issuperset(call):
            return Call(self._core, template, payload, "", sequence)

        check_options(call, _CALL_FIELDS | _OPTIONS, "job")
        options = {name: value for name, value in call.items() if name not in _CALL_FIELDS}
        settings, limit, value = template.settings.with_job_options(options), template.limit, ""
        if options.get("limit"):
            limit = stored_limit(settings.limit, template.task, is_the_tasks_own=False)
            if (per := settings.limit_per) and per.partition(".")[0] not in (kwargs or ()):
                raise InvalidInput(f"limit: by name, give {per!r} in kwargs.")
            value = Selector(per).text_in((), call["kwargs"]) if per else ""
        template = JobTemplate(template.task, settings, limit, template.order)
        return Call(self._core, template, payload, value, sequence)
