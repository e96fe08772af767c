"""For type checkers. Each line that ends in `# error` must be one, and no other."""

from typing import assert_type

from duetime import App, Call, Job, Tasks, current
from duetime.testing import harness

app = App()


@app.task
def bare(number: int, *, label: str = "") -> str:
    return label * number


@app.task
async def bare_async(number: int) -> bytes:
    return bytes(number)


@app.task(retries=1)
def called(number: int) -> list[int]:
    return [number]


@app.task(retries=1)
async def called_async(number: int) -> float:
    return number / 2


tasks = Tasks()


@tasks.task(redact=["token"], aliases=["old"], give_up_after="1m")
def shared(token: str) -> int:
    return len(token)


@app.on_enqueue
def add_user(call: Call[object]) -> None:
    call.meta["user"] = call.task


async def results() -> None:
    assert_type(shared.using(retries=1, timeout="1s").enqueue("a").result(), int)
    assert_type(bare.enqueue(1, label="x").result(), str)
    assert_type(bare_async.enqueue(1).result(), bytes)
    assert_type(called.using(delay="5s").enqueue(1).result(), list[int])
    assert_type(called_async.using(delay="5s").bind(1).enqueue().result(), float)
    assert_type(await (await bare.using(key=1).aenqueue(1)).aresult(), str)
    assert_type(await called_async.aenqueue(1), Job[float])
    assert_type(bare_async.bind(1), Call[bytes])
    assert_type(app.enqueue_many([bare.bind(1)]), list[Job[str]])
    assert_type(called(1), list[int])
    assert_type(await bare_async(1), bytes)
    with harness(app) as t:
        assert_type(t.enqueued(bare)[0].attempts, int)


async def fetch(number: int) -> bytes:
    return bytes(number)


async def steps() -> None:
    assert_type(current().step("a", bare, 1, label="x"), str)
    assert_type(await current().astep("a", fetch, 1), bytes)
    assert_type(await current().astep("a", bare, 1), str)
    current().step("a", bare, "1")  # error


async def mistakes() -> None:
    shared.enqueue(1)  # error
    shared.using(give_up_after="1s").enqueue(1)  # error
    shared.using(process=True)  # error
    bare.enqueue()  # error
    bare.enqueue(1, lable="x")  # error
    bare.using(dealy="5s")  # error
    bare.using(priority="high")  # error
    app.task(retries="3")  # error
    bare.enqueue("1")  # error
    bare.bind("1")  # error
    await bare.aenqueue("1")  # error
    bare.using(delay=1).enqueue("1")  # error
    bare.using(delay=1).bind("1")  # error
    await bare.using(delay=1).aenqueue("1")  # error
    bare_async.enqueue("1")  # error
    bare_async.bind("1")  # error
    await bare_async.aenqueue("1")  # error
    bare_async.using(delay=1).enqueue("1")  # error
    bare_async.using(delay=1).bind("1")  # error
    await bare_async.using(delay=1).aenqueue("1")  # error
    called.enqueue("1")  # error
    called.bind("1")  # error
    await called.aenqueue("1")  # error
    called.using(delay=1).enqueue("1")  # error
    called.using(delay=1).bind("1")  # error
    await called.using(delay=1).aenqueue("1")  # error
    called_async.enqueue("1")  # error
    called_async.bind("1")  # error
    await called_async.aenqueue("1")  # error
    called_async.using(delay=1).enqueue("1")  # error
    called_async.using(delay=1).bind("1")  # error
    await called_async.using(delay=1).aenqueue("1")  # error
