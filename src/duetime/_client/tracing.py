"""Traces from enqueue to run, by OpenTelemetry's conventions for messaging.

Binding a call makes its "create" span, whose context travels in the job's `meta`. Sending has a
"send" span, and each attempt a "process" span in the same trace.
"""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from duetime._client.context import JobContext
from duetime._model.control import is_no_failure
from duetime._model.redaction import hide
from duetime._store.requests import Operation

T = TypeVar("T")

_MOST_LINKS = 128


def _attributes(
    operation: str, queue: str | None = None, task: str | None = None
) -> dict[str, Any]:
    attributes = {
        "messaging.system": "duetime",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "duetime.task": task,
    }
    return {name: value for name, value in attributes.items() if value}


def _mark_failed(span: trace.Span, error: BaseException, secrets: Sequence[str] = ()) -> None:
    span.set_attribute("error.type", type(error).__qualname__)
    span.set_status(Status(StatusCode.ERROR))
    hidden = secrets and {
        "exception.message": hide(str(error), secrets),
        "exception.stacktrace": hide("".join(traceback.format_exception(error)), secrets),
    }
    span.record_exception(error, hidden or None)


@contextmanager
def _attached(creation: context.Context) -> Iterator[None]:
    """A span takes only its parent from a context, and leaves the baggage behind."""
    token = context.attach(creation)
    try:
        yield
    finally:
        context.detach(token)


class Tracing:
    def __init__(self, tracer_provider: Any) -> None:
        self._tracer = trace.get_tracer("duetime", tracer_provider=tracer_provider)
        self._provider = tracer_provider

    def flush(self) -> None:
        """For a process that ends without its exit handlers. Only the SDK's provider has spans."""
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            flush()

    def create(self, task: str, queue: str) -> tuple[dict[str, str], Link]:
        """Returns what to put into the job's meta, and a link for the span that sends it."""
        carrier: dict[str, str] = {}
        with self._tracer.start_as_current_span(
            f"create {queue}", kind=SpanKind.PRODUCER, attributes=_attributes("create", queue, task)
        ) as span:
            propagate.inject(carrier)
        return carrier, Link(span.get_span_context(), {"messaging.destination.name": queue})

    def send(self, links: Sequence[Link | None], sending: Operation[T]) -> Operation[T]:
        known = [link for link in links if link]
        queues = {str((link.attributes or {})["messaging.destination.name"]) for link in known}
        queue = queues.pop() if len(queues) == 1 else None
        span = self._tracer.start_span(
            f"send {queue}" if queue else "send",
            kind=SpanKind.CLIENT,
            attributes=_attributes("send", queue),
            links=known[:_MOST_LINKS],
        )
        try:
            sent = yield from sending
        except Exception as error:
            _mark_failed(span, error)
            raise
        else:
            if isinstance(sent, str):
                span.set_attribute("messaging.message.id", sent)
            else:
                span.set_attribute("messaging.batch.message_count", len(links))
            return sent
        finally:
            span.end()

    @contextmanager
    def process(self, job: JobContext) -> Iterator[None]:
        creation, queue = propagate.extract(job.meta), job.queue
        creator = trace.get_current_span(creation).get_span_context()
        attributes: dict[str, Any] = {
            "messaging.message.id": job.job_id,
            "duetime.attempt": job.attempt,
        }
        with (
            _attached(creation),
            self._tracer.start_as_current_span(
                f"process {queue}",
                creation,
                SpanKind.CONSUMER,
                _attributes("process", queue, job.task) | attributes,
                [Link(creator)] if creator.is_valid else [],
                record_exception=False,
                set_status_on_exception=False,
            ) as span,
        ):
            attempt, failure = job._attempt, None
            try:
                yield
            except BaseException as error:
                failure = None if is_no_failure(error) else error
                raise
            finally:
                if attempt.has_timed_out:  # however the task has ended after that
                    frames = failure.__traceback__ if failure else None
                    failure = TimeoutError("the attempt timed out").with_traceback(frames)
                if failure:
                    _mark_failed(span, failure, attempt.secrets)
