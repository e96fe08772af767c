"""The Lua as a program: its shape, how it gets into a server, and what it shares with Python."""

import re
import time
from graphlib import TopologicalSorter
from pathlib import Path

import msgspec
import pytest
from msgspec.msgpack import decode
from redis import ResponseError

import duetime._store
from duetime import DuetimeError
from duetime._model.limits import StoredLimit
from duetime._model.stats import OUTCOMES
from duetime._store import stats
from duetime._store.delivery import Delivery, Sender
from duetime._store.doctor import SERVER_COMMANDS
from duetime._store.exchange import ExchangeReply, ExchangeRequest
from duetime._store.functions import LIBRARIES_KEPT
from duetime._store.library import Access, Library, library, read_modules
from duetime._store.requests import Request, Script
from duetime._store.stored import Extras, History, Record, State, StoredRun, pack
from support.by_hand import HandWorker
from support.sabotage import planted

LAYERS = ["runtime", "jobs", "flow", "rules", "workers", "migrations", "commands", "main"]
MODULES = {path[:-4].replace("/", "."): text for path, text in read_modules().items()}


def required_by(module):
    return set(re.findall(r'require\("([\w.]+)"\)', MODULES[module])) - {"line_numbers"}


def line_of(path, text):
    return read_modules()[path].partition(text)[0].count("\n") + 1


def test_each_module_requires_only_its_own_layer_and_those_below():
    for module in MODULES:
        for other in required_by(module):
            assert other in MODULES and not other.startswith("commands"), (module, other)
            layers = [LAYERS.index(each.partition(".")[0]) for each in (other, module)]
            assert layers == sorted(layers), (module, other)


def test_no_modules_require_each_other_in_a_circle():
    order = TopologicalSorter({module: required_by(module) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)


def test_python_calls_every_command_and_no_other():
    source = "".join(path.read_text() for path in Path(duetime._store.__file__).parent.glob("*.py"))
    called = re.findall(r'= (?:Change|Command\[.*\])\(\s*"(\w+)"', source)
    assert sorted(set(called)) == sorted(
        name[9:] for name in MODULES if name.startswith("commands.")
    )


def test_the_permission_check_knows_every_server_command():
    used = re.findall(r'\b(?:call|scan|for_each)\(\s*"([A-Z]+)"', "".join(MODULES.values()))
    assert sorted({*used, "BZPOPMIN"}) == SERVER_COMMANDS


def evaluate(server, expression, *arguments):
    """The value of a Lua expression, which may `require` any module."""
    main = f"return function(_, args) return cmsgpack.pack({expression}) end"
    script = Library(read_modules() | {"main.lua": main}).entries[Access.READ].script
    return decode(server.client.eval(script, 0, *arguments))


def test_lua_reads_a_job_as_python_writes_it(server):
    limit, run = (
        StoredLimit("n", "v", 1, 2, 3, ["m", "w", 4, 5, 6]),
        StoredRun("r", 4, 5, "g", "00001", "UTC", True),
    )
    record = Record(2**40, Extras(limit=limit, run=run), 7, "q", "t", msgspec.Raw(b"\xc0"))
    state = State("failed", 8, 9, 10, History(11, 12), msgspec.Raw(b"\xc0"))
    job = '(function(job) job.record = nil return job end)(require("jobs.records").parse("1", %s))'
    parsed = evaluate(server, job % "unpack(args)", pack(record), pack(state))
    assert (parsed["limit"], parsed["run"]) == (limit._asdict(), run._asdict())
    for stored, names in [
        (record, "priority queue task"),
        (state, "location attempts started finished"),
    ]:
        assert {n: parsed[n] for n in names.split()} == {
            n: getattr(stored, n) for n in names.split()
        }
    assert evaluate(server, job % "unpack(args)", pack(record))["history"]["due"] == record.due
    written = 'require("jobs.records").stored_run(cmsgpack.unpack(args[1]))'
    assert evaluate(server, written, pack(run._asdict())) == list(run)


def test_both_sides_name_the_values_of_an_exchange_alike():
    def names(pattern):
        return tuple(re.findall(r"\w+", re.search(pattern, MODULES["commands.exchange"])[1]))

    assert names(r"local ([\w, ]*)=\s*unpack\(request") == ExchangeRequest.__struct_fields__
    packed_first = names(r"REPLY_HEAD\s*\.\. cmsgpack.pack\((.*), jobs.ids\)")
    assert (*packed_first, "ids", "records", "notices") == ExchangeReply.__struct_fields__


def test_both_sides_lay_out_statistics_alike(server):
    names = ("OUTCOMES", "TALLY_SIZE", "PERIOD_SIZE", "RINGS")
    values = ", ".join(f'require("jobs.stats").{name}' for name in names)
    assert evaluate(server, f"{{ {values} }}") == [
        {name: at for at, name in enumerate(OUTCOMES, 1)},
        stats.TALLY_SIZE,
        stats.DURATION,
        [dict(zip(("length", "size", "first"), r, strict=True)) for r in stats.RINGS.values()],
    ]


def test_a_lua_error_names_its_file_and_line(app):
    path, text = "flow/unique.lua", "  if not entry then return nil end"
    with planted((path, text, "  entry = entry.typo")), pytest.raises(DuetimeError) as error:
        app.enqueue("t", key="k")
    assert f"at {path}:{line_of(path, text)}: attempt to index" in str(error.value)


def test_so_does_an_error_of_a_server_command(app, server, stored):
    server.client.set(stored.prefix + "unique", "not a hash")
    line = line_of("flow/unique.lua", '"HGET", tx.keys.unique')
    with pytest.raises(DuetimeError, match=rf"flow/unique.lua:{line}: .*WRONGTYPE"):
        app.enqueue("t", key="k")
    server.client.delete(stored.prefix + "unique")


def calls_of(server):
    counts = server.client.info("commandstats")
    return {name for name in ("fcall", "evalsha") if counts.get(f"cmdstat_{name}", {}).get("calls")}


def libraries_of(server):
    return [each[1].decode() for each in server.client.execute_command("FUNCTION", "LIST")]


def run_a_job(app):
    job = app.enqueue("t")
    worker = HandWorker(app)
    worker.exchange(complete=list(worker.exchange()))
    assert job.info().status == "complete"


@pytest.mark.own_server
def test_the_library_is_loaded_once_as_functions(make_app, server):
    for _ in range(3):
        run_a_job(make_app())
    assert (calls_of(server), libraries_of(server)) == ({"fcall"}, [library().name])
    assert server.client.info("commandstats")["cmdstat_function|load"]["calls"] == 1


@pytest.mark.own_server("--rename-command", "FCALL", "", "--rename-command", "FUNCTION", "")
def test_a_server_without_functions_gets_scripts(app, server):
    run_a_job(app)
    assert calls_of(server) == {"evalsha"}


def test_redis_6_gets_scripts_too_and_its_answer_to_those_says_that_it_is_too_old(app):
    store = app._core.store
    request = Request(Script("read_task", Access.READ, False, False), (), {})
    delivery = Delivery(request, store.target, Sender(), time.monotonic())
    store.run(delivery.prepare_resend(ResponseError("unknown command `FCALL`, with args")))
    assert b"EVALSHA" in delivery.command()
    with pytest.raises(DuetimeError, match="too old"):
        store.run(
            delivery.prepare_resend(ResponseError("user_script:1: unexpected symbol near '#'"))
        )


@pytest.mark.own_server
def test_a_user_who_may_not_load_functions_gets_scripts(app, server):
    server.client.execute_command("ACL", "SETUSER", "default", "-function|load")
    run_a_job(app)
    assert ("evalsha" in calls_of(server), libraries_of(server)) == (True, [])


@pytest.mark.own_server
def test_a_full_server_that_lacks_the_library_is_still_drained(make_app, server):
    job = make_app().enqueue("t")
    server.client.function_flush()
    server.client.config_set("maxmemory", 1)
    worker = HandWorker(make_app())
    assert list(worker.exchange()) == [job.id]
    server.client.config_set("maxmemory", 0)


@pytest.mark.own_server
def test_libraries_of_other_releases_do_not_pile_up(make_app, server):
    server.client.function_load("#!lua name=other\nredis.register_function('f', function() end)")
    for release in range(LIBRARIES_KEPT + 3):
        with planted(("main.lua", "The top", f"Release {release}")):
            run_a_job(make_app())
            assert library().name in libraries_of(server)
    assert (len(libraries_of(server)), "other" in libraries_of(server)) == (
        LIBRARIES_KEPT + 1,
        True,
    )
