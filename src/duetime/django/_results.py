"""Jobs, as `django.tasks` describes them."""

import builtins
import re
from datetime import datetime
from typing import Any, TypeAlias

from django.conf import settings
from django.tasks.base import Task, TaskError, TaskResult, TaskResultStatus
from django.utils import timezone

from duetime import JobError, JobInfo, JobStatus

DjangoTask: TypeAlias = "Task[..., Any]"
Result: TypeAlias = "TaskResult[..., Any]"

_BACKEND, _ENQUEUED_AT, _RUN_AFTER = "django.backend", "django.enqueued_at", "django.run_after"
_STATUSES = {
    JobStatus.SCHEDULED: TaskResultStatus.READY,
    JobStatus.READY: TaskResultStatus.READY,
    JobStatus.WAITING: TaskResultStatus.READY,
    JobStatus.RUNNING: TaskResultStatus.RUNNING,
    JobStatus.COMPLETE: TaskResultStatus.SUCCESSFUL,
    JobStatus.FAILED: TaskResultStatus.FAILED,
    JobStatus.CANCELLED: TaskResultStatus.FAILED,
    JobStatus.EXPIRED: TaskResultStatus.FAILED,
}


def aware(moment: datetime | None) -> datetime | None:
    """Without USE_TZ, Django's times are naive, in TIME_ZONE."""
    if moment and timezone.is_naive(moment):
        return timezone.make_aware(moment, timezone.get_default_timezone())
    return moment


def meta_of(result: Result) -> dict[str, str]:
    """What Django wants back, and a job does not record by itself."""
    times = {_ENQUEUED_AT: aware(result.enqueued_at), _RUN_AFTER: aware(result.task.run_after)}
    return {_BACKEND: result.backend} | {
        name: moment.isoformat() for name, moment in times.items() if moment
    }


def result_of(task: DjangoTask, info: JobInfo) -> Result:
    backend = info.meta.get(_BACKEND, task.backend)
    enqueued_at, run_after = (
        _as_django_has_it(datetime.fromisoformat(info.meta[name])) if name in info.meta else None
        for name in (_ENQUEUED_AT, _RUN_AFTER)
    )
    # Django counts attempts by these. A job records only the worker that has it now.
    worker_ids = ["unknown"] * info.attempts
    if info.worker_id and worker_ids:
        worker_ids[-1] = info.worker_id
    return TaskResult(
        task=task.using(
            priority=info.priority, queue_name=info.queue, run_after=run_after, backend=backend
        ),
        id=info.id,
        status=_STATUSES[info.status],
        enqueued_at=enqueued_at,
        started_at=_as_django_has_it(info.started_at),
        last_attempted_at=_as_django_has_it(info.started_at),
        finished_at=_as_django_has_it(info.finished_at),
        args=info.args,
        kwargs=info.kwargs,
        backend=backend,
        errors=[error_of(error) for error in info.errors],
        worker_ids=worker_ids,
    )


def error_of(error: JobError) -> TaskError:
    """A job records the bare name of the class. The traceback's last mention has its module."""
    mention = rf"^(?:  \| )?([\w.]+\.{re.escape(error.type)})(?::|$)"
    if paths := re.findall(mention, error.traceback, re.MULTILINE):
        path = paths[-1]
    elif hasattr(builtins, error.type):
        path = f"builtins.{error.type}"
    else:  # the task raised nothing, as when its worker was lost
        path = "duetime.JobFailed"
    traceback = error.traceback or f"{error.type}: {error.message}"
    return TaskError(exception_class_path=path, traceback=traceback)


def amend(result: Result, **fields: object) -> Result:
    """A result is frozen for its readers. Django's own backends fill it in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def _as_django_has_it(moment: datetime | None) -> datetime | None:
    if moment and not settings.USE_TZ:
        return timezone.make_naive(moment, timezone.get_default_timezone())
    return moment
