import asyncio
import inspect
import subprocess
import sys

import pytest

import duetime
from duetime import App, DuetimeError, InvalidInput, Retention, ServerUnavailable, _exports


def test_all_lists_the_public_names():
    assert {name for name in vars(_exports) if name.isidentifier() and name[0] != "_"} == set(
        duetime.__all__
    )


def test_declaring_needs_no_server_and_the_first_call_says_how_to_get_one():
    app = App()

    @app.task
    def add(a: int, b: int) -> int:
        """Adds."""
        return a + b

    @app.task(retries=1)
    async def double(a: int) -> int:
        return 2 * a

    assert (add(1, 2), asyncio.run(double(2))) == (3, 4)
    assert (add.name, add.__doc__) == ("test_declaring.add", "Adds.")
    assert list(inspect.signature(add).parameters) == ["a", "b"]
    with pytest.raises(ServerUnavailable, match=r"duetime dev.*DUETIME_URL"):
        add.enqueue(1, 2)


def test_two_tasks_or_rules_with_one_name_are_refused():
    app = App()
    app.task(name="same")(lambda: 1)
    app.rule(every="1h", id="7", name="rule")(lambda: 1)
    with pytest.raises(InvalidInput, match="already a task 'same'"):
        app.task(name="same")(lambda: 2)
    with pytest.raises(InvalidInput, match="already a rule '7'"):
        app.rule(every="1h", id="7", name="other")(lambda: 2)


@pytest.mark.parametrize(
    "how", [["shop/tasks.py"], ["-m", "shop.tasks"], ["-c", "import shop.tasks"]]
)
def test_a_task_has_one_name_however_its_file_is_run(tmp_path, how):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    code = "import duetime\n@duetime.App().task\ndef ship(): pass\nprint(ship.name)"
    (tmp_path / "shop/tasks.py").write_text(code)
    assert subprocess.check_output([sys.executable, *how], text=True) == "shop.tasks.ship\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retrys": 1}, "Did you mean 'retries'"),
        ({"retries": -1}, "retries"),
        ({"priority": 101}, "-100 to 100"),
        ({"priority": True}, "priority"),
        ({"queue": "a\nb"}, "printable"),
        ({"queue": ""}, "queue"),
        ({"backoff": "slowly"}, "backoff"),
        ({"retry_on": "ValueError"}, "exception class"),
        ({"expires": -1}, "expires"),
        ({"delay": 1}, "not an option of a task"),
    ],
)
def test_bad_task_options_are_refused_where_they_are_given(options, message):
    with pytest.raises(InvalidInput, match=message):
        App().task(**options)
    with pytest.raises(InvalidInput, match=message):
        App(defaults=options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: App(namespace="a{b}"), "namespace"),
        (lambda: App("localhost:6379"), "must start with redis://"),
        (lambda: App("redis://localhost/zero"), "host:port/database"),
        (lambda: App("redis://localhost/0?nonsense=1"), "option"),
        (lambda: App("unix://app:pa/ss@/tmp/socket"), "percent-encode"),
        (lambda: App(defaults=["retries"]), "defaults"),
        (lambda: App().enqueue_many(7), "list of calls"),
        (lambda: App(request_timeout=0), "request_timeout"),
        (lambda: Retention(finished="ages"), "finished"),
        (lambda: App().worker(concurrency=0), "concurrency"),
        (lambda: App().worker(queues="rides"), "list of names"),
        (lambda: App().task("send"), "by keyword"),
        (lambda: App().task(lambda: (yield)), "generator"),
        (lambda: App().rule(every="50ms")(lambda: 1), "at least 100ms"),
        (lambda: App().rule(every="1h")(lambda run, other: 1), "takes a Run"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(InvalidInput, match=message):
        make()


def test_current_outside_a_task_says_so():
    with pytest.raises(DuetimeError, match="only inside a task"):
        duetime.current()
