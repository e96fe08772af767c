"""What follows when a step or a wait raises."""

import asyncio
from pathlib import Path

import pytest
from pydantic import SecretStr

from duetime import App, JobFailed, Retry, Snooze, current


@pytest.fixture
def app():
    return App()


@pytest.fixture
def t(app, duetime_harness):
    return duetime_harness(app)


@pytest.fixture
def calls():
    return []


@pytest.fixture
def act(calls):
    def act(name, error=None):
        calls.append(name)
        if error and calls.count(name) == 1:
            raise error

    return act


class Declined(Exception):
    def __init__(self, code):
        super().__init__(f"declined with {code}")
        self.code, self.socket = code, object()


@pytest.mark.parametrize("then", ["waits in the handler", "waits later", "fails later"])
def test_an_error_that_the_task_has_got_past_is_not_run_again(app, t, calls, then):
    def charge():
        calls.append("charge")
        raise Declined(51)

    @app.task
    def order() -> str:
        job = current()
        try:
            job.step("charge", charge)
        except Declined as error:
            outcome = f"{error.code}: {error}"
            if then == "waits in the handler":
                job.sleep("pause", 1)
        if then == "fails later" and job.attempt == 1:
            raise ConnectionError
        job.sleep("pause", 1)
        return outcome

    job = order.enqueue()
    t.advance("1m")
    assert (job.result(0), calls) == ("51: declined with 51", ["charge"])
    assert job.info().steps[0].outcome == "error"


def test_a_finally_takes_its_step_only_at_the_real_end(app, t, calls):
    @app.task
    async def hold():
        try:
            await current().areceive("done")
        finally:
            await current().astep("release", calls.append, "release")

    job = hold.enqueue()
    t.drain()
    assert calls == [] and job.signal("done")
    t.drain()
    assert (job.info().status, calls) == ("complete", ["release"])


def test_what_a_step_has_undone_is_not_built_on_by_a_retry(app, t, calls, act):
    @app.task
    def order():
        current().step("reserve", act, "reserve")
        try:
            current().step("ship", act, "ship", ConnectionError("503"))
        except ConnectionError:
            current().step("release", act, "release", OSError("not now"))
            raise

    job = order.enqueue()
    t.advance("1m")
    assert (job.info().status, job.info().attempts) == ("failed", 2)
    job.retry()
    t.advance("1m")
    assert (job.info().status, calls) == ("failed", ["reserve", "ship", "release", "release"])


def test_a_task_can_undo_at_its_last_attempt_only(app, t, calls):
    @app.task(retries=2)
    def order():
        try:
            current().step("ship", lambda: calls.append("ship") or 1 / 0)
        finally:
            if current().is_last_attempt:
                current().step("release", calls.append, "release")

    job = order.enqueue()
    t.advance("1m")
    assert (job.info().status, calls) == ("failed", ["ship", "ship", "ship", "release"])


@pytest.mark.parametrize("error", [Retry(), Snooze(1)])
def test_a_finally_waits_while_the_task_asks_to_run_again(app, t, calls, act, error):
    @app.task
    def order():
        try:
            current().step("ship", act, "ship", error)
        finally:
            current().step("tidy", act, "tidy")

    job = order.enqueue()
    t.advance("1m")
    assert (job.info().status, calls) == ("complete", ["ship", "ship", "tidy"])


def test_a_step_that_fails_beside_others_is_retried(app, t, calls, act):
    @app.task
    async def both():
        errors = {"a": ConnectionError(), "b": None}
        await asyncio.gather(*(current().astep("act", act, *each) for each in errors.items()))

    job = both.enqueue()
    t.advance("1m")
    assert (job.info().status, sorted(calls)) == ("complete", ["a", "a", "b"])


def test_a_timeout_that_is_not_caught_fails_the_job_until_it_is_retried(app, t):
    job = app.task(name="t")(lambda: current().receive("paid", "1m")).enqueue()
    t.advance("1h")
    assert (job.info().status, job.info().attempts) == ("failed", 1)
    job.retry()
    t.drain()
    assert job.signal("paid", 7)
    t.drain()
    assert job.result(0) == 7


def test_groups_and_file_names_come_back_as_they_were(app, t, calls, act):
    missing, seen = FileNotFoundError(2, "No such file", str(Path("a"))), []

    @app.task
    def read():
        try:
            current().step("read", act, "read", ExceptionGroup("both", [missing, KeyError(1)]))
        except ExceptionGroup as group:
            seen.append([group.message, *map(str, group.exceptions)])
        current().sleep("pause", 1)

    read.enqueue()
    t.advance(1)
    assert (seen, calls) == ([["both", str(missing), "1"]] * 2, ["read"])


@pytest.mark.parametrize("waits", [False, True])
def test_a_secret_that_a_step_returns_stays_out_of_errors(app, t, waits):
    def log_in() -> SecretStr:
        return SecretStr("sekrit-99")

    @app.task(retries=0)
    def call():
        token = current().step("log in", log_in)
        if waits:
            current().sleep("pause", 1)
        raise ValueError(f"refused {token.get_secret_value()}")

    job = call.enqueue()
    t.advance(1)
    assert "refused" in (text := str(job.info().errors)) and "sekrit" not in text


def test_signals_count_for_the_size_of_a_job(app, t):
    job = app.task(name="t")(lambda: [current().receive("n") for _ in range(200)]).enqueue()
    for _ in range(14):
        for _ in range(10):
            job.signal("n", bytes(65_000))
        t.drain()
    with pytest.raises(JobFailed, match="8 MiB in all"):
        job.result(0)


def test_run_now_takes_a_job_past_a_wait_that_its_code_no_longer_has(app, t):
    names = ["paid"]
    job = app.task(name="t")(lambda: current().receive(names[-1])).enqueue()
    t.drain()
    names.append("payment")
    assert job.signal("payment", 7) and job.run_now()
    t.drain()
    assert job.result(0) == 7
