"""Lets jobs take turns at Django's cache backends, and so at their connections.

Django keeps its backends in context variables, and each job has a fresh context.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.core.cache import caches
from django.core.cache.backends.base import BaseCache
from django.core.signals import setting_changed
from django.dispatch import receiver

from duetime import JobContext

_idle: list[dict[str, BaseCache]] = []


def lend_caches(job: JobContext) -> Iterator[None]:
    idle = _idle
    try:
        lent = idle.pop()
    except IndexError:
        lent = {}
    for alias in caches:
        if alias in lent:
            caches[alias] = lent[alias]
        else:
            with suppress(AttributeError):  # all jobs would share one from the lifespan
                del caches[alias]
    try:
        yield
    finally:
        opened = vars(caches)["_connections"]
        idle.append({alias: getattr(opened, alias) for alias in caches if hasattr(opened, alias)})


@receiver(setting_changed)
def _forget_backends(setting: str, **_signal: Any) -> None:
    global _idle
    if setting == "CACHES":
        _idle = []
