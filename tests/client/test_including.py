"""Tasks that are declared with no App, more than once, or where they should not be."""

import functools
import importlib
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager

import pytest

from duetime import App, DuetimeError, InvalidInput, Limit, Tasks, current
from duetime.testing import harness

MAIL = """
    from duetime import Limit, Tasks

    tasks = Tasks()

    @tasks.task(limit=Limit(concurrency=1))
    def send(to: str) -> str:
        return f"sent to {to}"

    urgent = send.using(priority=9)

    @tasks.rule(every="1d")
    def digest() -> None: ...
"""


def test_included_tasks_get_the_apps_defaults_and_rules(make_app):
    tasks, app = Tasks(), make_app(defaults={"queue": "shop", "retries": 0})
    early = tasks.task(name="early", priority=2)(lambda n: n + 1)
    soon = early.using(meta={"a": "b"}).using(key="k")
    with pytest.raises(DuetimeError, match=r"early is in a Tasks that no App includes"):
        soon.enqueue(1)
    app.task(name="alert")(lambda: None)
    tasks.rule(name="nightly", every="1d", deadline="1h", on_late="alert")(lambda: None)
    app.include(tasks)
    app.include(tasks)
    late = tasks.task(name="late")(lambda: 1 / 0)
    job, failing = soon.enqueue(1), app.enqueue_many([late.bind()])[0]
    assert (early(1), early.find("k")) == (2, job)
    app.worker().run(until_idle=True)
    info = job.info()
    assert (job.result(0), info.queue, info.priority, info.meta) == (2, "shop", 2, {"a": "b"})
    assert (failing.info().attempts, app.rules.get("nightly").info().on_late) == (1, "alert")


def test_a_job_enqueues_shared_tasks_through_its_own_app(make_app):
    tasks = Tasks()
    leaf = tasks.task(name="leaf")(lambda: 1)
    tasks.task(name="root")(lambda: leaf.enqueue().id)
    first, second = make_app(), App("redis://localhost:1", request_timeout="10ms")
    first.include(tasks)
    second.include(tasks)
    job = first.enqueue("root")
    first.worker().run(until_idle=True)
    assert first.jobs.get(job.result(0)).result(0) == 1


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_a_caller_that_imports_an_included_module_can_enqueue(make_app, module, is_imported_first):
    module("mail", MAIL, load=is_imported_first)
    app = make_app(include=["mail"])
    assert ("mail" in sys.modules) == is_imported_first
    job = importlib.import_module("mail").urgent.enqueue("ada")
    assert app.jobs.get(job.id).info().priority == 9


def test_a_worker_imports_the_included_modules(app, module, spawn, tmp_path):
    module("mail", MAIL, load=False)
    module("shop", "from duetime import App\napp = App(include=['mail'])", load=False)
    spawn(sys.executable, "-m", "duetime", "worker", "shop:app", cwd=tmp_path)
    assert app.enqueue("mail.send", ["ada"]).result(30) == "sent to ada"
    assert [rule.id for rule in app.rules.list()] == ["mail.digest"]
    with pytest.raises(InvalidInput, match="no module 'mial'"):
        App(include="mial").worker()


def test_a_reloaded_module_replaces_its_tasks(make_app, module):
    app = make_app(include=["mail"])
    mail = module("mail", MAIL)
    module("mail", MAIL.replace("sent", "posted").replace("=1)", "=2)"))
    job = importlib.reload(mail).send.enqueue("ada")
    app.worker().run(until_idle=True)
    assert job.result(0) == "posted to ada"
    twice = MAIL + "\n    @tasks.task\n    def send(): ..."
    with pytest.raises(InvalidInput, match=r"already a task 'other\.send'"):
        module("other", twice)


SCRIPT = """
from core import app

@app.task
def add(a: int, b: int) -> int:
    return a + b

if __name__ == "__main__":
    import jobs  # as a helper might
    job = add.enqueue(1, 2)
    print(job.result(30), jobs.add.enqueue(1, 1).result(30))
"""


def test_a_script_in_a_plain_folder_that_is_also_imported(app, spawn, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/jobs.py").write_text(SCRIPT)
    (tmp_path / "core.py").write_text("from duetime import App\napp = App()")
    there = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path)}}
    spawn(sys.executable, "-m", "duetime", "worker", "shop.jobs:app", **there)
    script = spawn(sys.executable, "shop/jobs.py", **there)
    assert (script.wait(), script.output) == (0, "3 2\n")
    assert [job.task for job in app.jobs.list(task="shop.jobs.add")] == ["shop.jobs.add"] * 2


def test_a_method_is_refused_and_a_function_in_a_class_is_not():
    app = App()
    for wrap in (lambda function: function, classmethod):
        with pytest.raises(InvalidInput, match=r"Mailer\.send is a method"):

            class Mailer:
                @app.task
                @wrap
                def send(self, to): ...

    class Chores:
        @app.task
        @staticmethod
        def sweep(room): ...

        def dust(self, room): ...

    assert [*map(str, app.task(Chores().dust)._signature.parameters.parameters)] == ["room"]
    assert Chores.sweep.bind("hall").args == ["hall"]


def test_a_process_pool_runs_a_task(module):
    mail = module("mail", MAIL)
    assert pickle.loads(pickle.dumps(mail.send)) is mail.send
    with ProcessPoolExecutor(1) as pool:
        assert [*pool.map(mail.send, ["ada"])] == ["sent to ada"]
        assert [*pool.map(App().task(name="t")(functools.partial(pow, 2)), [3])] == [8]


async def waits(attempt): ...


def by_number(job_id: int): ...


@asynccontextmanager
async def fastapis_lifespan(api):
    yield


async def undecorated_lifespan():
    yield


def two_parameters(job, more):
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: app.task(backoff=lambda: 1), "backoff: give a plain function that takes"),
        (lambda app: app.task(backoff=lambda attempt, error: 1), "missing.*'error'"),
        (lambda app: app.task(backoff=waits), "plain function"),
        (lambda app: app.task(on_failure=by_number), "Declare it as one"),
        (lambda app: app.task(on_failure=app.task(by_number))(waits), "must take the job's id"),
        (lambda app: app.task(on_failure=app.task(lambda: 1))(waits), "must take the job's id"),
        (lambda app: [app.task(waits, on_failure="h"), app.task(by_number, name="h")], "job's id"),
        (lambda app: app.middleware(two_parameters), "middleware: .*'more'"),
        (lambda app: app.on_enqueue(lambda: 1), "on_enqueue: give a plain function"),
        (lambda app: App(lifespan=fastapis_lifespan), "takes nothing"),
        (lambda app: App(lifespan=undecorated_lifespan), "@asynccontextmanager"),
        (lambda app: App(defaults={"aliases": ["a"]}), "of one task"),
        (lambda app: app.task(waits, redact=["atempt"]), "has no parameter 'atempt'"),
        (lambda app: app.task(waits, supplied="session"), "has no parameter 'session'"),
        (lambda app: [app.task(waits, name="a"), app.task(waits, aliases=["a"])], "already a task"),
        (lambda app: app.include("shop.mail"), r"App\(include="),
    ],
)
def test_what_would_break_later_is_refused_where_it_is_declared(declare, message):
    with pytest.raises(InvalidInput, match=message):
        declare(App())


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("the session", *args, **kwargs)

    return wrapper


def test_a_decorator_supplies_a_parameter(app):
    @with_session
    def load(session: object, tenant: int, row: int = 0) -> list:
        return [session, tenant, row, current().args, current().kwargs]

    with pytest.raises(InvalidInput, match="supplied="):
        app.task(load, name="plain").enqueue(7)
    task = app.task(load, supplied=["session"], limit=Limit(concurrency=1, per="tenant"))
    job = task.enqueue(7, row=1)
    app.worker().run(until_idle=True)
    assert job.result(0) == ["the session", 7, 1, [7], {"row": 1}]
    with pytest.raises(InvalidInput, match="'session'"):
        task.enqueue(7, session=1)


def test_after_a_supplied_parameter_in_the_middle_arguments_go_by_keyword(app):
    task = app.task(name="t", supplied="session")(lambda first, session=None, last=0: 1)
    assert task.bind(1, last=2).kwargs == {"last": 2}
    with pytest.raises(InvalidInput, match="too many positional"):
        task.bind(1, 2)


def test_a_reload_drops_what_the_module_no_longer_has_and_doubles_no_hook(module):
    core = module("core", "import duetime\napp, calls = duetime.App(), []")
    source = """
        from core import app, calls
        app.on_enqueue(lambda call: calls.append(call))
        send = app.task(name="send")(lambda: 1)
    """
    chores = module("chores", source + '    app.rule(name="r", every="1d")(lambda: 1)')
    module("chores", source)
    with harness(core.app):
        importlib.reload(chores).send.enqueue()
        assert (len(core.calls), [*core.app._core.registry.rules]) == (1, [])
