import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from duetime import DuetimeError, InvalidInput, JobFailed

WARSAW = datetime(2027, 1, 4, 0, 30, tzinfo=ZoneInfo("Europe/Warsaw"))
AN_ID = UUID(int=7)


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Stop:
    at: datetime
    fare: Decimal
    tags: set[str] = field(default_factory=set)


@dataclass
class NightStop(Stop):
    surcharge: int = 0


class Point(msgspec.Struct):
    x: float


class Pair(NamedTuple):
    left: int
    right: UUID


class Row(TypedDict):
    day: date


class Order(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)
    total: Decimal
    receipt: bytes = b"\xff"


class Strict(pydantic.BaseModel, strict=True):
    order: Order
    placed_at: datetime = pydantic.Field(alias="placedAt")
    link: pydantic.HttpUrl


def echo_task(app, annotation, received=None):
    def echo(value):
        if received is not None:
            received.append(value)
        return value

    if annotation is not None:
        echo.__annotations__ = {"value": annotation, "return": annotation}
    return app.task(echo)


FAITHFUL = [
    (datetime, WARSAW),
    (datetime, datetime(2027, 1, 4, 9)),
    (date, date(2027, 1, 4)),
    (time, time(9, 30)),
    (timedelta, timedelta(days=1, microseconds=5)),
    (Decimal, Decimal("0.10")),
    (UUID, AN_ID),
    (dict[int, str], {1: "a"}),
    (str, "2027-01-04"),
    (str, "a\x00b żółw🐢"),
    (bytes, b"\xff\x00\x89"),
    (float, math.inf),
    (float, -math.inf),
    (int, 2**63),
    (Path, Path("reports/a.csv")),
    (Colour, Colour.RED),
    (Literal["a", "b"], "b"),
    (Point, Point(1.5)),
    (Pair, Pair(1, AN_ID)),
    (Row, {"day": date(2027, 1, 4)}),
    (tuple[int, ...], (1, 2)),
    (frozenset[int], frozenset({-1, -2, 8, 16})),
    (list[Stop], [Stop(WARSAW, Decimal("0.10"), {"x", "y"})]),
    (dict[str, list[UUID | None]], {"ids": [AN_ID, None]}),
    (Order, Order(total=Decimal("9.90"))),
    (list[Order], [Order(total=Decimal("1"))]),
    (Strict, Strict(order=Order(total=Decimal(1)), placedAt=WARSAW, link="https://a.example/")),
    (Point | Order, Order(total=Decimal("1"))),
    (UUID | str, "no uuid"),
    (str | bytes, "text"),
    ("Decimal", Decimal("0.10")),
    (None, {"when": datetime(2027, 1, 4, tzinfo=UTC), 1: [b"\xff", "2027-01-04", None, 1.0]}),
    (None, "x" * 100_000),
    ("Undefined", AN_ID),
    (None, AN_ID),
    (None, {"nested": [Decimal("0.10")], AN_ID: date(2027, 1, 4)}),
    (None, [time(9, 30), timedelta(days=-1), datetime(2027, 1, 4, 9), WARSAW]),
    (dict, {"day": date(2027, 1, 4)}),
    (dict[UUID, Any], {AN_ID: Decimal(1)}),
]


@pytest.mark.parametrize(("annotation", "value"), FAITHFUL, ids=range(len(FAITHFUL)))
def test_a_value_arrives_and_returns_equal_and_of_its_type(app, annotation, value):
    received = []
    echo = echo_task(app, annotation, received)
    jobs = [echo.enqueue(value), echo.enqueue(value=value)]
    app.worker().run(until_idle=True)
    for arrived in (*received, *(job.result(0) for job in jobs), jobs[0].info().args[0]):
        assert arrived == value
        assert type(arrived) is type(value)


@pytest.mark.parametrize(
    ("annotation", "sent", "arrives"),
    [
        (float, 3, 3.0),
        (None, (1, 2), [1, 2]),
        (Sequence[int], (1, 2), [1, 2]),
        (list[int], (1, 2), [1, 2]),
    ],
)
def test_the_two_conversions_that_are_allowed(app, annotation, sent, arrives):
    received = []
    echo_task(app, annotation, received).enqueue(sent)
    app.worker().run(until_idle=True)
    assert repr(received) == repr([arrives])


@pytest.mark.parametrize("annotation", [float, None])
def test_nan_stays_nan(app, annotation):
    job = echo_task(app, annotation).enqueue(math.nan)
    app.worker().run(until_idle=True)
    assert math.isnan(job.result(0))


def test_an_annotated_datetime_keeps_its_offset_even_in_a_repeated_hour(app):
    repeated = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Warsaw"))
    job = echo_task(app, list[datetime]).enqueue([WARSAW, repeated])
    app.worker().run(until_idle=True)
    assert [each.isoformat() for each in job.result(0)] == [
        WARSAW.isoformat(),
        repeated.isoformat(),
    ]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


circular = []
circular.append(circular)

UNFIT = [
    (int, "7"),
    (int, True),
    (int, 1.5),
    (int, None),
    (int, 2**70),
    (float, 2**53 + 1),
    (str, "\ud83d"),
    (str, AN_ID),
    (UUID, str(AN_ID)),
    (UUID | str, str(AN_ID)),
    (date, WARSAW),
    (list[int], [1, "2"]),
    (Annotated[int, msgspec.Meta(gt=0)], 0),
    (Stop, {"at": WARSAW, "fare": "1"}),
    (Stop, NightStop(WARSAW, Decimal(1))),
    (Order, {"total": "1"}),
    (Callable, print),
    (list[Point | Order], [Point(1)]),
    ("Undefined", Point(1)),
    (None, {1, 2}),
    (None, Colour.RED),
    (None, object()),
    (Any, Order(total=Decimal(1))),
    (None, nested(101)),
    (None, nested(100_000)),
    (None, circular),
    (bytes, bytes(8 * 2**20 + 1)),
]


@pytest.mark.parametrize(("annotation", "value"), UNFIT, ids=range(len(UNFIT)))
def test_what_would_not_arrive_as_it_is_gets_refused_by_name(app, stored, annotation, value):
    with pytest.raises(InvalidInput, match="argument 'value'"):
        echo_task(app, annotation).enqueue(value)
    assert stored.names() == set()


def test_a_call_like_one_that_passed_is_still_checked(app):
    @app.task
    def greet(name: str, times: int): ...

    greet.bind("a", 1)
    for args, culprit in [
        (("\ud83d", 1), "name"),
        (("a", 2**70), "times"),
        (("a" * 2**24, 1), "name"),
    ]:
        with pytest.raises(InvalidInput, match=culprit):
            greet.bind(*args)


def test_every_kind_of_parameter(app):
    @app.task
    def shapes(a: int, /, self: UUID, *rest: Decimal, flag: bool = False, **days: date) -> str:
        return repr((a, self, rest, flag, days))

    calls = [
        ((1, AN_ID), {}),
        ((1,), {"self": AN_ID, "flag": True}),
        ((1, AN_ID, Decimal(1), Decimal(2)), {"first": date(2027, 1, 4)}),
        ((1, AN_ID, Decimal(1), Decimal(2), Decimal(3)), {}),
    ]
    jobs = [shapes.enqueue(*args, **kwargs) for args, kwargs in calls]
    app.worker().run(until_idle=True)
    assert [job.result(0) for job in jobs] == [shapes(*args, **kwargs) for args, kwargs in calls]
    with pytest.raises(InvalidInput, match="missing a required argument: 'self'"):
        shapes.enqueue(1)
    with pytest.raises(InvalidInput, match="'last'"):
        shapes.enqueue(1, AN_ID, last="friday")


def test_arguments_and_results_of_the_largest_size(app):
    echo = echo_task(app, bytes)
    values = [bytes([n]) * (8 * 2**20 - 16) for n in range(3)]
    jobs = app.enqueue_many(echo.bind(value) for value in values)
    app.worker().run(until_idle=True)
    assert [job.result(0) for job in jobs] == values


def test_a_job_by_name_is_checked_in_the_worker(app, make_app):
    @app.task(name="rides.offer")
    def offer(search: UUID, batch: int) -> str:
        return repr((search, batch))

    caller = make_app()
    good = caller.enqueue("rides.offer", args=[AN_ID, 0])
    bad = caller.enqueue("rides.offer", args=[AN_ID], kwargs={"batch": "first"})
    app.worker().run(until_idle=True)
    assert good.result(0) == repr((AN_ID, 0))
    with pytest.raises(JobFailed, match="argument 'batch'") as failure:
        bad.result(0)
    assert failure.value.info.attempts == 1
    for args in ("text", [object()], [nested(200)]):
        with pytest.raises(InvalidInput):
            caller.enqueue("rides.offer", args=args)


def test_a_job_from_before_a_deploy_fails_naming_the_new_field(make_app, clock):
    class NewOrder(Order):
        currency: str

    old, new = make_app(), make_app()
    job = echo_task(old, Order).enqueue(Order(id=AN_ID, total=Decimal("9.90")))
    echo_task(new, NewOrder)
    for _ in range(2):  # it waits an hour for a worker that it fits
        new.worker().run(until_idle=True)
        clock.advance("1h")
    info = new.jobs.get(job.id).info()
    assert (info.status, info.attempts) == ("failed", 1)
    assert "currency" in info.errors[0].message
    assert info.args == [{"id": str(AN_ID), "total": "9.90", "receipt": b"\xff"}]


@pytest.mark.parametrize(
    ("annotation", "make_result"),
    [
        (Any, lambda: open(__file__)),  # noqa: SIM115
        (Any, lambda: "\ud83d"),
        (Any, lambda: bytes(8 * 2**20 + 1)),
        (int, lambda: "seven"),
        (int, lambda: None),
    ],
)
def test_a_job_whose_result_cannot_be_stored_is_complete(app, caplog, annotation, make_result):
    make_result.__annotations__ = {"return": annotation}
    job = app.task(retries=3)(make_result).enqueue()
    child = app.task(name="child")(lambda: 1).using(after=job).enqueue()
    app.worker().run(until_idle=True)
    with pytest.raises(DuetimeError, match="is complete, but its result cannot be stored"):
        job.result(0)
    assert (job.info().status, job.info().attempts, child.result(0)) == ("complete", 1, 1)
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_a_result_that_is_not_to_be_stored_is_dropped_unread(app, caplog):
    @app.task(store_result=False)
    def make() -> int:
        return object()

    job = make.enqueue()
    app.worker().run(until_idle=True)
    assert (job.result(0), caplog.text) == (None, "")


def test_a_model_keeps_which_fields_were_set(app, make_app):
    class Patch(pydantic.BaseModel):
        name: str = ""
        email: str | None = None
        orders: list[Order] = []

    sent = Patch(name="a", orders=[Order(total=Decimal(1))])
    job = echo_task(app, Patch).enqueue(sent)
    app.worker().run(until_idle=True)
    assert job.result(0) == sent
    assert job.result(0).model_dump(exclude_unset=True) == {"name": "a", "orders": [{"total": 1}]}
    assert set(make_app().jobs.get(job.id).result(0)) == {"name", "email", "orders"}
