import asyncio
import threading

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    ConsoleSpanExporter,
    SimpleSpanProcessor,
)
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from duetime import current
from support.waiting import wait_until


@pytest.mark.parametrize("how", ["typed", "by name", "in bulk"])
def test_a_trace_goes_from_enqueue_to_each_attempt(app, how):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("shop")

    @app.task(queue="mail")
    def send():
        with tracer.start_as_current_span("smtp"):
            return 1 / (current().attempt - 1)

    app.instrument(provider)
    with tracer.start_as_current_span("request"):
        job = {
            "typed": send.enqueue,
            "by name": lambda: app.enqueue(send.name),
            "in bulk": lambda: app.enqueue_many([send.bind()])[0],
        }[how]()
    app.worker().run(until_idle=True)

    spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == [
        "create mail",
        "send mail",
        "request",
        *["smtp", "process mail"] * 2,
    ]
    assert len({span.context.trace_id for span in spans}) == 1
    create, sending, _, smtp, failed, _, completed = spans
    assert (create.kind, failed.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert smtp.parent.span_id == failed.context.span_id
    assert failed.parent.span_id == sending.links[0].context.span_id == create.context.span_id
    assert (failed.attributes["error.type"], completed.status.is_ok) == ("ZeroDivisionError", True)
    assert completed.attributes["messaging.message.id"] == job.id


def test_a_job_process_sends_its_spans_before_it_ends(app, tmp_path):
    def line_of(span):
        return f"{span.name} {span.attributes.get('error.type')} {span.context.trace_id}\n"

    @app.task(process=True, timeout="500ms", retries=0)
    def slow():
        threading.Event().wait()

    with (tmp_path / "spans").open("a") as file:
        provider = TracerProvider()
        exporter = ConsoleSpanExporter(out=file, formatter=line_of)
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=10**6))
        app.instrument(provider)
        slow.enqueue()
        app.worker().run(until_idle=True)
        provider.shutdown()
    traces = dict(line.rsplit(" ", 1) for line in (tmp_path / "spans").read_text().splitlines())
    assert traces["process default TimeoutError"] == traces["create default None"]


@pytest.fixture
def spans(app):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    app.instrument(provider)
    return exporter.get_finished_spans


def test_baggage_is_restored_in_the_task(app, spans):
    task = app.task(name="t")(lambda: baggage.get_baggage("tenant"))
    token = context.attach(baggage.set_baggage("tenant", "7"))
    job = task.enqueue()
    context.detach(token)
    without = task.enqueue()
    app.worker(concurrency=1).run(until_idle=True)
    assert (job.result(0), without.result(0)) == ("7", None)


async def hang():
    await asyncio.Event().wait()


def notice():
    wait_until(lambda: current().cancelled)


@pytest.mark.parametrize("function", [hang, notice])
def test_a_timeout_is_a_timeout_in_the_span(app, spans, function):
    app.task(function, timeout="100ms", retries=0).enqueue()
    app.worker().run(until_idle=True)
    assert spans()[-1].attributes["error.type"] == "TimeoutError"


def test_a_span_has_no_secret(app, spans):
    app.task(name="t", redact=["token"], retries=0)(lambda token: {}[token]).enqueue("tok-4821")
    app.worker().run(until_idle=True)
    assert "KeyError" in spans()[-1].to_json() and "4821'" not in spans()[-1].to_json()
