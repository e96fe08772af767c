"""A call of a task that is ready to send."""

from copy import copy
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from duetime._client.context import running_attempt
from duetime._client.job import Job
from duetime._model.codec import ANY
from duetime._model.options import check_meta
from duetime._model.payloads import Arguments, as_arguments, split
from duetime._store.delivery import ServerFull
from duetime._store.enqueue import JobTemplate, NewJob, can_share_a_call, enqueue_one
from duetime._store.requests import Operation

if TYPE_CHECKING:
    from duetime._client.core import Core

R = TypeVar("R")


class Call(Generic[R]):
    """A call whose arguments have been checked. Each `enqueue` makes a job of it."""

    __slots__ = (
        "_core",
        "_limit_value",
        "_meta",
        "_payload",
        "_sequence",
        "_template",
        "_trace_link",
    )

    def __init__(
        self,
        core: "Core",
        template: JobTemplate,
        payload: bytes,
        limit_value: str = "",
        sequence: str | None = None,
    ) -> None:
        self._core, self._template = core, template
        self._payload, self._limit_value, self._sequence = payload, limit_value, sequence
        self._meta: dict[str, str] | None = None  # until somebody may change it
        self._trace_link: Any = None
        if core.tracing:
            carrier, self._trace_link = core.tracing.create(self.task, self.queue)
            self._meta = carrier | self.meta

    def __repr__(self) -> str:
        return f"<Call of {self.task}>"

    @property
    def task(self) -> str:
        """The task's name."""
        return self._template.task

    @property
    def queue(self) -> str:
        """The queue that the job goes to."""
        return self._template.settings.queue

    @property
    def args(self) -> list[Any]:
        """A copy of the positional arguments."""
        return list(self._arguments()[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        """A copy of the keyword arguments."""
        return self._arguments()[1]

    @property
    def meta(self) -> dict[str, str]:
        """The job's `meta`. It may be changed."""
        if self._meta is None:
            self._meta = dict(self._template.settings.meta or ())
        return self._meta

    @meta.setter
    def meta(self, meta: dict[str, str]) -> None:
        self._meta = check_meta(meta) or {}

    def enqueue(self) -> Job[R]:
        """Send the call to the server."""
        return Job(self._core, self._core.store.run(self._send(self._new_job())))

    async def aenqueue(self) -> Job[R]:
        """The async twin of `enqueue`."""
        core, caller, job = self._core, running_attempt.get(), self._new_job()
        if not core.tracing and can_share_a_call(job, caller):
            try:
                return Job(core, await core.shared_sends.send(core.store, job))
            except ServerFull:
                if not caller:  # a job goes on, in a call of its own
                    raise
        return Job(core, await core.store.arun(self._send(job)))

    def _send(self, job: NewJob) -> Operation[str]:
        sending, tracing = enqueue_one(job, running_attempt.get()), self._core.tracing
        return tracing.send([self._trace_link], sending) if tracing else sending

    def _new_job(self) -> NewJob:
        template, hooks = self._template, self._core.registry.enqueue_hooks
        if hooks or self._meta is not None:
            call = copy(self)  # what a hook adds is for this one job
            call._meta = dict(self.meta)
            for hook in hooks:
                hook(call)
            template = template.with_meta(check_meta(call.meta))
        return template.fill(self._payload, self._limit_value, self._sequence)

    def _arguments(self) -> Arguments:
        parts, is_by_name = split(self._payload)
        if not is_by_name:
            return self._core.registry.by_name[self.task]._signature.decode(self._payload)
        return as_arguments({place: ANY.decode(data) for place, data in parts.items()})
