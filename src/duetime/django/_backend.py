"""The backend for `django.tasks`. Each Django task is a duetime task of the same dotted name."""

import json
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from django.apps import apps
from django.core import checks
from django.tasks import task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.exceptions import InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from duetime import (
    Abort,
    InvalidInput,
    Job,
    JobError,
    JobStatus,
    NotFound,
    ServerUnavailable,
    Snooze,
    current,
)
from duetime._model.names import check_known
from duetime._worker.failures import describe
from duetime.django._project import project_app
from duetime.django._results import DjangoTask, Result, amend, aware, error_of, meta_of, result_of

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"retries", "backoff", "timeout"}

# Django makes a backend for each thread, so this is kept outside them.
_declared: dict[str, DjangoTask] = {}
_declaring = threading.Lock()


class DuetimeBackend(BaseTaskBackend):
    """Runs `django.tasks` on duetime's workers. OPTIONS are `retries`, `backoff` and `timeout`."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            check_known(self.options, _OPTIONS, "an option of the backend")
            project_app()._core.defaults.with_task_options(self.options)
        except InvalidInput as error:
            raise InvalidTaskBackend(f"TASKS[{alias!r}]: {error}") from None

    def validate_task(self, task: DjangoTask) -> None:
        """Django calls this as each task is defined, which is how workers come to know it."""
        super().validate_task(task)
        self._declare(task)

    def enqueue(
        self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "TaskResult[P, R]":
        """Store a job for the task, at once, whether or not a transaction is open."""
        self.validate_task(task)
        result = TaskResult(
            task=task,
            id="",
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=_as_json(args),
            kwargs=_as_json(kwargs),
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        job = project_app().enqueue(
            task.module_path,
            result.args,
            result.kwargs,
            queue=task.queue_name,
            priority=int(task.priority),
            at=aware(task.run_after),
            meta=meta_of(result),
        )
        task_enqueued.send(type(self), task_result=amend(result, id=job.id))
        return result

    def get_result(self, result_id: str) -> Result:
        """The result with this id, for as long as the app's retention keeps its job."""
        try:
            job = project_app().jobs.get(result_id)
            info = job.info()
            value = job.result(timeout=0) if info.status == JobStatus.COMPLETE else None
        except (NotFound, InvalidInput):
            raise TaskResultDoesNotExist(result_id) from None
        if info.task not in _declared:
            raise TaskResultDoesNotExist(result_id)
        return amend(result_of(_declared[info.task], info), _return_value=value)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        """Django's system check of this backend."""
        if apps.is_installed("duetime.django"):
            return []
        hint = 'Add "duetime.django" to INSTALLED_APPS.'
        return [checks.Error("No worker can find this project's tasks.", hint, id="duetime.E001")]

    def _declare(self, task: DjangoTask) -> None:
        def run(*args: Any, **kwargs: Any) -> Any:
            return self._run(task)

        with _declaring:
            if task.module_path not in _declared:
                # Django promises no retries, so a task written for it may not be safe to repeat.
                options: Any = {"retries": 0} | self.options
                project_app().task(run, name=task.module_path, queue=task.queue_name, **options)
                _declared[task.module_path] = task

    def _run(self, task: DjangoTask) -> Any:
        job = current()
        try:
            result = result_of(task, Job(project_app()._core, job.job_id).info())
        except ServerUnavailable:
            raise Snooze(delay="1s") from None  # the task has not begun, so this is no failure
        task_started.send(type(self), task_result=result)
        context = [TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = _as_json(task.call(*context, *result.args, **result.kwargs))
        except Snooze:
            raise
        except BaseException as error:
            if job.is_last_attempt or isinstance(error, Abort):
                result.errors.append(error_of(JobError(*describe(error))))
                self._announce_end(result, TaskResultStatus.FAILED)
            raise
        self._announce_end(amend(result, _return_value=value), TaskResultStatus.SUCCESSFUL)
        return value

    def _announce_end(self, result: Result, status: TaskResultStatus) -> None:
        # Robust, so that a broken receiver cannot make a task that has succeeded run again.
        amend(result, status=status, finished_at=timezone.now())
        task_finished.send_robust(type(self), task_result=result)


def _as_json(value: object) -> Any:
    """Django lets subclasses through, such as choices and safe strings. They go as plain values."""
    return json.loads(json.dumps(normalize_json(value)))


def declare_tasks_of_other_backends() -> None:
    """`using(backend=...)` may send any task here, long after the workers have started."""
    backend = next((each for each in task_backends.all() if isinstance(each, DuetimeBackend)), None)
    for config in apps.get_app_configs():
        if backend and (module := sys.modules.get(f"{config.name}.tasks")):
            for value in list(vars(module).values()):
                if isinstance(value, Task):
                    backend._declare(value)
