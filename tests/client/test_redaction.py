"""Secrets reach the task, and no reader."""

import json
import logging

import pytest
from pydantic import BaseModel, PositiveInt, SecretStr
from starlette.testclient import TestClient

from duetime import InvalidInput, JobLogFilter, Limit
from duetime.web import create_app

TOKEN, PASSWORD = "tok-4821", "pass'word-77"


class Login(BaseModel):
    user: str
    password: SecretStr


@pytest.fixture
def connect(app):
    @app.task(name="connect", redact=["token"], retries=0)
    def connect(host: str, token: str, login: Login, padding: str = "") -> None:
        password = login.password.get_secret_value()
        assert (token, password) == (TOKEN, PASSWORD)
        logging.getLogger("shop").warning("trying %s", token, extra={"with": [password]})
        raise ConnectionError(f"{host}?token={token} refused {password!r}")

    return connect


@pytest.mark.parametrize("how", ["typed", "keywords", "large", "by name"])
def test_no_reader_shows_a_secret(app, make_app, connect, cli, caplog, how):
    login, reader = Login(user="ada", password=PASSWORD), make_app()
    caplog.handler.addFilter(JobLogFilter())
    job = {
        "typed": lambda: connect.enqueue("db", TOKEN, login),
        "keywords": lambda: connect.enqueue("db", token=TOKEN, login=login),
        "large": lambda: connect.enqueue("db", TOKEN, login, "x" * 20_000),
        "by name": lambda: reader.enqueue(
            "connect", ["db", TOKEN, {"user": "ada", "password": PASSWORD}]
        ),
    }[how]()
    shown = [] if how == "by name" else [repr(reader.jobs.get(job.id).info())]
    app.worker().run(until_idle=True)
    info = job.info()
    values = [*info.args, *info.kwargs.values()][:3]
    assert values == [
        "db",
        "***",
        "***" if how == "by name" else {"user": "ada", "password": "***"},
    ]
    assert info.errors[0].message == 'db?token=*** refused "***"'
    with TestClient(create_app(reader, auth=None)) as web:
        shown += [web.get(path).text for path in ("/jobs", f"/jobs/{job.id}", "/api/jobs")]
    shown += [cli("job", "show", job.id).stdout, cli("job", "list", "--json").stdout, caplog.text]
    shown += [repr(info), *(json.dumps(vars(record), default=repr) for record in caplog.records)]
    assert "trying ***" in caplog.text
    assert [text for text in shown if "4821" in text or "word-77" in text] == []
    assert not any(record.exc_info for record in caplog.records)


def test_a_search_finds_a_job_by_what_is_shown_and_not_by_its_secrets(app, make_app, connect):
    app.enqueue("other")
    job = connect.enqueue("db", TOKEN, Login(user="ada", password=PASSWORD))
    for jobs in (app.jobs, make_app().jobs):
        for text in (TOKEN[:5], PASSWORD):
            page = jobs.list(search=text).page(size=1)
            assert (page.items, page.cursor, jobs.cancel(search=text)) == ([], None, 0)
        assert [[each.id for each in jobs.list(search=t)] for t in ("ada", job.id)] == [
            [job.id]
        ] * 2


def test_a_refusal_does_not_quote_a_secret(app):
    @app.task(redact="pin")
    def pay(pin: PositiveInt | list[int] = 4821, key: SecretStr | None = None): ...

    for slip in ({"pin": "4821"}, {"pin": (4821.5,)}, {"key": "4821"}, {"other": 1}):
        with pytest.raises(InvalidInput) as refusal:
            pay.enqueue(**slip)
        assert "4821" not in str(refusal.value) and not refusal.value.__cause__


def test_a_default_redacts_where_it_applies_also_a_rules_params_and_older_jobs(make_app):
    old, app = make_app(), make_app(defaults={"redact": ["token"]})
    before = old.task(name="sync")(lambda run, token: token).enqueue(0, TOKEN)
    sync = app.task(name="sync")(lambda run, token: token == TOKEN)
    plain = app.task(name="plain")(lambda key: key).enqueue(SecretStr(TOKEN))
    run = app.rules.put("r", task=sync, every="1d", params={"token": TOKEN}).run_now()
    app.worker().run(until_idle=True)
    assert (before.info().args, plain.info().args) == ([0, "***"], ["***"])
    assert old.rules.get("r").info().params == run.info().kwargs == {"token": "***"}
    assert (run.result(0), plain.result(0)) == (True, SecretStr(TOKEN))


def test_a_secret_stays_hidden_however_it_is_passed_or_used(app, make_app, caplog):
    def refuse(*secrets):
        raise ValueError([getattr(each, "get_secret_value", each.__str__)() for each in secrets])

    def gathered(*some: SecretStr, **more: SecretStr):
        refuse(*some, *more.values())

    app.task(gathered, name="gathered", retries=0)
    make_app().enqueue("gathered", [TOKEN], {"other": TOKEN + "b"})
    app.task(name="large", retries=0)(lambda key, pad: refuse(key)).enqueue(
        SecretStr(TOKEN), "x" * 20_000
    )
    options = {"limit": Limit(concurrency=1, per="token"), "backoff": lambda _: 1 / 0, "retries": 1}
    app.task(name="per", redact="token", **options)(lambda token: refuse(token)).enqueue(TOKEN)
    rows = [f"{TOKEN}-{n}" for n in range(5000)]
    app.task(name="rows", redact="rows", retries=0)(lambda rows: refuse(*rows)).enqueue(rows)
    app.worker().run(until_idle=True)
    assert app.stats.totals().failed_jobs == 4 and list(app.jobs.list(search=TOKEN)) == []
    assert "tok-" not in repr(list(make_app().jobs.list())) + caplog.text
