"""Values as programs have them: subclasses, numpy's scalars, and pydantic's types."""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from http import HTTPStatus
from types import MappingProxyType
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec
import numpy
import pydantic
import pytest
from django.db.models import TextChoices
from django.utils.datastructures import MultiValueDict
from django.utils.functional import lazystr
from django.utils.safestring import SafeString, mark_safe
from pydantic import AwareDatetime, BaseModel, Field, HttpUrl, PositiveInt, SecretStr

from duetime import InvalidInput, JobFailed
from duetime._model.codec import Codec
from duetime._model.fidelity import Unfit

AN_ID, DAY = UUID(int=7), date(2027, 1, 4)
NOON = datetime(2027, 1, 4, 12, tzinfo=timezone(timedelta(hours=1)))


class Size(TextChoices):
    SMALL = "s"


class FrozenTime(datetime):
    pass


@dataclasses.dataclass
class Note:
    text: str
    more: Any = None


class SignedNote(Note):
    pass


@dataclasses.dataclass
class Link:
    url: HttpUrl
    clicks: PositiveInt


class Cat(BaseModel):
    name: str = ""
    age: int = 0


class Dog(BaseModel):
    name: str = ""
    age: int = 0


class Puppy(Dog):
    pass


class Card(BaseModel):
    kind: Literal["card"] = "card"


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    amount: Decimal


class Login(BaseModel, extra="forbid"):
    user: str
    password: SecretStr
    more: dict[str, Any] = {}


def reordered():
    ordered = OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


AS_THE_BASE = [
    (str, mark_safe("<b>"), "<b>"),
    (str, Size.SMALL, "s"),
    (str, lazystr("text"), "text"),
    (Any, [mark_safe("<b>"), Size.SMALL], ["<b>", "s"]),
    (dict[str, str], {mark_safe("a"): lazystr("b")}, {"a": "b"}),
    (int, HTTPStatus.OK, 200),
    (dict[str, list[int]], defaultdict(list, a=[1]), {"a": [1]}),
    (dict[str, int], Counter("aab"), {"a": 2, "b": 1}),
    (Any, reordered(), {"b": 2, "a": 1}),
    (Mapping[str, int], MappingProxyType({"a": 1}), {"a": 1}),
    (Sequence[int], range(2), [0, 1]),
    (float, numpy.mean([1, 2]), 1.5),
    (float, numpy.sum([1, 2]), 3.0),
    (int, numpy.sum([1, 2]), 3),
    (bool, numpy.all([1]), True),
    (Any, {"mean": numpy.float32(0.5), "day": numpy.datetime64(DAY)}, {"mean": 0.5, "day": DAY}),
    (datetime, FrozenTime(2027, 1, 4, tzinfo=UTC), datetime(2027, 1, 4, tzinfo=UTC)),
    (Note, SignedNote(mark_safe("a"), Decimal(1)), Note("a", Decimal(1))),
]
AS_THEY_ARE = [
    (Counter[str], Counter("aab")),
    (OrderedDict[str, date], OrderedDict(a=DAY)),
    (deque[UUID], deque([AN_ID])),
    (SafeString, mark_safe("<b>")),
    (Size, Size.SMALL),
    (HttpUrl, HttpUrl("https://a.example/")),
    (list[HttpUrl] | None, [HttpUrl("https://a.example/")]),
    (PositiveInt, 1),
    (SecretStr, SecretStr("sesame")),
    (Any, {"key": SecretStr("sesame"), "salt": pydantic.SecretBytes(b"\xff")}),
    (pydantic.Secret[date], pydantic.Secret[date](DAY)),
    (Login, Login(user="ada", password="sesame", more={"since": DAY})),
    (Link, Link(HttpUrl("https://a.example/"), 1)),
    (Cat | Dog, Dog(name="Rex")),
    (Dog | Puppy, Puppy()),
    (list[Dog | Puppy], [Puppy(), Dog()]),
    (list[Cat | Dog], [Dog(name="Rex"), Cat(age=2)]),
    (Annotated[Card | Cash, Field(discriminator="kind")], Cash(amount=1)),
    (dict[str, Card | Cash], {"a": Card(), "b": Cash(amount=1)}),
]


def round_trip(app, annotation, value):
    received = []

    def echo(value):
        received.append(value)
        return sent

    sent, echo.__annotations__ = value, {"value": annotation, "return": annotation}
    job = app.task(echo).enqueue(value)
    app.worker().run(until_idle=True)
    return [*received, job.result(0)]


@pytest.mark.parametrize(("annotation", "sent", "plain"), AS_THE_BASE, ids=range(len(AS_THE_BASE)))
def test_a_subclass_arrives_and_returns_as_the_annotated_type(app, annotation, sent, plain):
    for arrived in round_trip(app, annotation, sent):
        assert (type(arrived), repr(arrived)) == (type(plain), repr(plain))


@pytest.mark.parametrize(("annotation", "sent"), AS_THEY_ARE, ids=range(len(AS_THEY_ARE)))
def test_an_exact_type_is_kept(app, annotation, sent):
    for arrived in round_trip(app, annotation, sent):
        assert (arrived, type(arrived), repr(arrived)) == (sent, type(sent), repr(sent))


def test_an_aware_datetime_keeps_its_offset(app):
    assert [each.isoformat() for each in round_trip(app, AwareDatetime, NOON)] == [
        NOON.isoformat()
    ] * 2


@pytest.mark.parametrize("members", [[Dog(name="Rex"), Cat(age=2)], [Cat(age=2)]])
def test_the_members_of_a_union_keep_which_fields_were_set(members):
    codec = Codec(list[Cat | Dog])
    arrived = codec.decode(codec.encode(members))
    assert [m.model_fields_set for m in arrived] == [m.model_fields_set for m in members]


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (PositiveInt, -1, "greater than 0"),
        (list[PositiveInt], [1, -1], "1: Input should be greater than 0"),
        (Annotated[str, Field(max_length=2)], "abc", "at most 2"),
        (Link, Link(HttpUrl("https://a.example/"), 0), "clicks"),
        (AwareDatetime, datetime(2027, 1, 4), "timezone"),
        (HttpUrl, "https://a.example/", "pass it as HttpUrl"),
        (Note | SignedNote, SignedNote("a"), "which its union has too"),
        (str | Size, Size.SMALL, "which its union has too"),
        (Annotated[int, msgspec.Meta(gt=0), Field(description="a count")], -1, ">= 1"),
        (SafeString, "<b>", "pass it as SafeString"),
        (dict, MultiValueDict({"a": [1, 2]}), "would arrive as"),
        (Any, numpy.zeros(2), "tolist"),
        (Any, numpy.datetime64(1, "ns"), "cannot travel"),
        (
            Note,
            dataclasses.make_dataclass("More", [("a", int, 1)], bases=(Note,))("a"),
            "would lose",
        ),
    ],
)
def test_what_breaks_its_annotation_or_would_lose_something_is_refused(annotation, value, cause):
    with pytest.raises(Unfit, match=cause):
        Codec(annotation).encode(value)


def test_by_name_values_keep_their_types_or_become_the_annotated_ones(app, make_app):
    @app.task(name="t")
    def describe(
        bare, text: str, day: date, days: list[date], count: PositiveInt, pay: Card | Cash
    ):
        return repr((bare, text, day, days, count, pay))

    given = [{"id": AN_ID}, AN_ID, DAY, [DAY, "2027-01-04"], 1, {"kind": "cash", "amount": "1"}]
    caller = make_app()
    good, bad = caller.enqueue("t", given), caller.enqueue("t", [*given[:4], -1, given[5]])
    app.worker().run(until_idle=True)
    assert good.result(0) == repr(({"id": AN_ID}, str(AN_ID), DAY, [DAY] * 2, 1, Cash(amount=1)))
    with pytest.raises(JobFailed, match="'count': Input should be greater than 0"):
        bad.result(0)


CHECKED = """
from __future__ import annotations
from typing import TYPE_CHECKING
from duetime import Tasks

if TYPE_CHECKING:
    import collections.abc
    from datetime import date
    from _typeshed import StrPath
    from duetime import Run
    Days = collections.abc.Sequence[date]

tasks = Tasks()

@tasks.task(name="kinds")
def kinds(day: date, days: Days, later: Later | None = None) -> str:
    return repr((day, days, later))

@tasks.task(name="stub")
def stub(path: StrPath) -> str:
    return path

@tasks.rule(name="rule", every="1d", live=False)
def rule(window: Run, since: date | None = None) -> str:
    return repr(since)

import dataclasses

@dataclasses.dataclass
class Later:
    n: int
"""


def test_names_that_only_a_type_checker_imports_are_resolved_or_refused(app, make_app, module):
    checked = module("checked", CHECKED)
    app.include(checked.tasks)
    caller = make_app()
    resolved = caller.enqueue("kinds", ["2027-01-04", ["2027-01-04"], {"n": 1}])
    unread, typed = caller.enqueue("stub", ["a"]), checked.stub.enqueue("a")
    run = app.rules.put("r", task="rule", every="1d", params={"since": "2027-01-04"}).run_now()
    app.worker().run(until_idle=True)
    assert resolved.result(0) == repr((DAY, [DAY], checked.Later(1)))
    assert (typed.result(0), run.result(0)) == ("a", repr(DAY))
    with pytest.raises(JobFailed, match=r"cannot be read at run time.*_typeshed"):
        unread.result(0)
    with pytest.raises(InvalidInput, match="'day'"):
        checked.kinds.enqueue("2027-01-04", [])


def test_forward_references_on_python_3_14(newest_python, spawn, tmp_path):
    run = """
from duetime import App
(app := App()).include(tasks)
job = app.enqueue("kinds", ["2027-01-04", [], {"n": 1}])
app.worker().run(until_idle=True)
print(sys.version_info[:2] >= (3, 14), job.result(0))
"""
    script = tmp_path / "lazy.py"
    script.write_text(CHECKED.replace("from __future__ import annotations", "import sys") + run)
    process = spawn(newest_python, script)
    assert (process.wait(), process.output) == (0, f"True ({DAY!r}, [], Later(n=1))\n")


def test_a_default_of_none_may_be_passed(app):
    def greet(name: str = None, count: PositiveInt = None, counts: Counter[str] = None):  # noqa: RUF013
        return name

    task = app.task(greet)
    jobs = [task.enqueue(None, None, None), task.enqueue("ada", 1, Counter("a"))]
    app.worker().run(until_idle=True)
    assert [job.result(0) for job in jobs] == [None, "ada"]
