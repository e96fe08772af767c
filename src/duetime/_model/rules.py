"""A rule's definition, as code declares it and the server stores it."""

import msgspec

from duetime._model.durations import Duration, duration_millis, format_duration
from duetime._model.names import check_name
from duetime._model.options import Settings

_SHORTEST_MS = 100


class RuleDefinition(msgspec.Struct, frozen=True):
    """`every` and `delay` are in ms, and `interval` is `every` as people read it."""

    id: str
    task: str
    queue: str
    priority: int
    every: int
    interval: str
    delay: int


def check_rule_id(value: object, name: str = "rule_id") -> str:
    """JSON and YAML turn an id such as "1" into a number."""
    return check_name(str(value) if type(value) is int and abs(value) < 2**63 else value, name)


def define_rule(
    rule_id: object, task: str, settings: Settings, every: Duration, delay: Duration
) -> RuleDefinition:
    millis = duration_millis(every, "every", _SHORTEST_MS)
    has_unit = isinstance(every, str) and every.strip()[-1].isalpha()
    return RuleDefinition(
        id=task if rule_id is None else check_rule_id(rule_id, "id"),
        task=task,
        queue=settings.queue,
        priority=settings.priority,
        every=millis,
        interval=str(every).strip() if has_unit else format_duration(millis),
        delay=duration_millis(delay, "delay"),
    )
