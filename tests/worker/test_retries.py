import asyncio
import logging
import sys
import threading
from datetime import timedelta

import pytest

from duetime import Abort, JobFailed, Retry, Snooze, current
from support.waiting import wait_until


def raising(app, error, **options):
    def fail():
        raise error

    return app.task(**options)(fail)


def waits_between_attempts(job, clock, count):
    waits = []
    for attempts in range(1, count + 1):
        info = wait_until(lambda n=attempts: len((info := job.info()).errors) >= n and info)
        if len(info.errors) > attempts or (wait := (info.due_at - clock.now).total_seconds()) == 0:
            waits.append(0)
        else:
            waits.append(wait)
            clock.set(info.due_at)
    return waits


def test_by_default_the_first_retry_is_at_once_and_then_waits_double(app, working, clock):
    job = raising(app, ValueError("boom")).enqueue()
    with working(app):
        waits = waits_between_attempts(job, clock, 3)
        with pytest.raises(JobFailed, match="ValueError: boom") as failure:
            job.result(30)
    assert waits == [0, pytest.approx(1, rel=0.16), pytest.approx(2, rel=0.16)]
    info = failure.value.info
    assert (info.status, info.attempts) == ("failed", 4)
    assert [(error.type, error.message) for error in info.errors] == [("ValueError", "boom")] * 4
    assert "raise error" in info.errors[0].traceback


@pytest.mark.parametrize(
    ("error", "options", "expected"),
    [
        (ValueError(), {"backoff": "1m"}, [60, 60]),
        (ValueError(), {"backoff": lambda attempt: f"{attempt}h"}, [3600, 7200]),
        (Retry(delay="2s"), {"retry_on": KeyError}, [2, 2]),
    ],
)
def test_chosen_waits(app, working, clock, error, options, expected):
    job = raising(app, error, **options).enqueue()
    with working(app):
        assert waits_between_attempts(job, clock, 2) == expected


@pytest.mark.parametrize(
    ("error", "options", "attempts"),
    [
        (ValueError(), {"retries": 0}, 1),
        (ValueError(), {"retries": 5, "backoff": 0}, 6),
        (ValueError(), {"retries": 2, "backoff": "20ms"}, 3),
        (ValueError(), {"retries": 1, "backoff": lambda attempt: 1 / 0}, 2),
        (ValueError(), {"retry_on": (KeyError, OSError)}, 1),
        (KeyError(), {"retry_on": LookupError, "backoff": 0}, 4),
        (Retry(delay=0), {"retries": 2}, 3),
        (Abort("no such order"), {}, 1),
    ],
)
def test_attempts_until_a_job_fails_for_good(app, error, options, attempts):
    job = raising(app, error, **options).enqueue()
    app.worker().run(until_idle=True)
    info = job.info()
    assert (info.status, info.attempts, len(info.errors)) == ("failed", attempts, attempts)


def test_each_attempt_knows_its_number_and_gets_fresh_arguments(app):
    seen = []

    @app.task(retries=2, backoff=0)
    async def flaky(items: list[int]):
        seen.append((current().attempt, current().is_last_attempt, items.pop()))
        raise RuntimeError

    job = flaky.enqueue([7])
    app.worker().run(until_idle=True)
    assert seen == [(1, False, 7), (2, False, 7), (3, True, 7)]
    job.retry()
    app.worker().run(until_idle=True)
    assert seen[3:] == [(4, False, 7), (5, False, 7), (6, True, 7)]


def test_a_long_history_keeps_its_first_and_newest_errors(app):
    @app.task(retries=69, backoff=0)
    async def hopeless():
        raise RuntimeError(current().attempt)

    job = hopeless.enqueue()
    app.worker().run(until_idle=True)
    assert [int(error.message) for error in job.info().errors] == [1, *range(22, 71)]


def test_snoozing_uses_no_attempt(app, clock):
    wake_at = clock.now + timedelta(hours=1)
    snoozes = [Snooze(at=wake_at), Snooze(delay="1m")]

    @app.task(retries=0)
    def patient():
        if snoozes:
            raise snoozes.pop()
        return current().attempt

    job = patient.enqueue()
    for due in (clock.now + timedelta(minutes=1), wake_at):
        app.worker().run(until_idle=True)
        info = job.info()
        assert (info.status, info.due_at, info.attempts, info.errors) == ("scheduled", due, 0, [])
        clock.set(due)
    app.worker().run(until_idle=True)
    assert job.result(0) == 1


@pytest.mark.parametrize(
    "kind", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit, BaseException]
)
def test_nothing_that_a_task_raises_harms_the_worker(app, kind):
    @app.task(retries=1)
    async def in_loop():
        raise kind

    jobs = [in_loop.enqueue(), raising(app, kind(), retries=1).enqueue()]
    healthy = app.task(name="healthy")(lambda: "fine").enqueue()
    app.worker(concurrency=1).run(until_idle=True)
    assert [[error.type for error in job.info().errors] for job in jobs] == [
        [kind.__name__] * 2
    ] * 2
    assert healthy.result(0) == "fine"


def test_an_exit_in_a_task_that_a_job_started_fails_only_that_job(app):
    async def leave():
        sys.exit(3)

    @app.task(retries=0)
    async def parent():
        await asyncio.create_task(leave())

    job, healthy = parent.enqueue(), app.task(name="healthy")(lambda: "fine").enqueue()
    app.worker(concurrency=1).run(until_idle=True)
    assert (job.info().errors[0].type, healthy.result(0)) == ("SystemExit", "fine")


def test_an_exception_that_cannot_be_shown_is_recorded_and_retried(app):
    class Awkward(Exception):
        def __init__(self):
            self.lock = threading.Lock()

        def __str__(self):
            raise RuntimeError("no text")

    job = raising(app, Awkward(), backoff=0).enqueue()
    app.worker().run(until_idle=True)
    errors = job.info().errors
    assert [error.type for error in errors] == ["Awkward"] * 4
    assert "raise error" in errors[0].traceback


@pytest.mark.parametrize(
    ("message", "recorded"),
    [
        (b"\xff\x00\x89", r"b'\xff\x00\x89'"),
        ("a\x00b", "a\x00b"),
        ("żółw🐢", "żółw🐢"),
        ("\ud83d", r"\ud83d"),
        ("a\nERROR forged\x1b[2J", "a\nERROR forged\x1b[2J"),
    ],
    ids=ascii,
)
def test_any_message_is_recorded_and_stays_text_in_the_log(app, caplog, message, recorded):
    job = raising(app, ValueError(message), retries=0).enqueue()
    app.worker().run(until_idle=True)
    assert job.info().errors[0].message == recorded
    [line] = [r.getMessage() for r in caplog.records if r.levelno == logging.ERROR]
    first, *others = line.split("\n")
    assert job.id in first
    assert all(text.isprintable() for text in (first, *others))
    assert all(text.startswith("    ") for text in others)


def test_a_huge_message_is_cut(app):
    job = raising(app, ValueError("x" * 10**7), retries=0).enqueue()
    app.worker().run(until_idle=True)
    [error] = job.info().errors
    assert 1000 < len(error.message) + len(error.traceback) < 20_000


@pytest.mark.parametrize(
    ("raised", "status", "types"),
    [
        ([Abort("no such order")], "failed", ["Abort"]),
        ([Snooze("1h")], "scheduled", []),
        ([ConnectionError()], "failed", ["ConnectionError"] * 2),
        ([KeyError()], "failed", ["KeyError"]),
        ([Retry()], "failed", ["Retry"] * 2),
        ([ExceptionGroup("inner", [Snooze("1h")])], "scheduled", []),
        ([Snooze("1h"), Snooze("1h")], "scheduled", []),
        ([ConnectionError(), ConnectionResetError()], "failed", ["ExceptionGroup"] * 2),
        ([ConnectionError(), Abort()], "failed", ["ExceptionGroup"]),
        ([ConnectionError(), KeyError()], "failed", ["ExceptionGroup"]),
    ],
)
def test_what_is_raised_in_a_task_group_counts_as_itself(app, raised, status, types):
    async def fail(error):
        raise error

    @app.task(retries=1, retry_on=ConnectionError)
    async def fan_out():
        async with asyncio.TaskGroup() as group:
            for error in raised:
                group.create_task(fail(error))

    job = fan_out.enqueue()
    app.worker().run(until_idle=True)
    assert (job.info().status, [error.type for error in job.info().errors]) == (status, types)
