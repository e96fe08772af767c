"""More tasks for sample's app. With $PROCESS set, each has process=True."""

import asyncio
import functools
import inspect
import multiprocessing
import os
import time

import psutil
import starters
from sample import app, crash, grow, ledger

from duetime import Limit, current
from support.processes import is_running, kill_my_container

if ledger.is_open("broken"):
    raise ImportError("a bad deploy")

HAS_POOL = bool(os.environ.get("POOL"))
background = []
task = functools.partial(app.task, process=bool(os.environ.get("PROCESS")))


def survivors(label):
    return [e.pid for e in ledger.entries("lingers") if e.label == label and is_running(e.pid)]


def declare(start):
    """The second attempt returns whatever still runs of the first."""

    def plain(label):
        ledger.note("start", label)
        return start(label) if current().attempt == 1 else survivors(label)

    async def awaiting(label):
        ledger.note("start", label)
        return await start(label) if current().attempt == 1 else survivors(label)

    function = awaiting if inspect.iscoroutinefunction(start) else plain
    task(name=start.__name__, limit=Limit(concurrency=1))(function)
    task(name=f"{start.__name__}.timed", limit=Limit(concurrency=1), timeout="2s")(function)


for start in starters.ALL:
    declare(start)


@task
async def give_up_a_call(label):
    if current().attempt == 1:
        await asyncio.wait_for(starters.to_thread(label), 0.2)
    return survivors(label)


@task
async def kill_the_container(label):
    ledger.note("start", label)
    await asyncio.sleep(0.3)  # the jobs claimed with it are running by now
    kill_my_container()


@task(retries=0)
async def take_a_while():
    await asyncio.sleep(1)
    return True


@task
async def block_until_gate(label):
    await asyncio.sleep(0)
    ledger.note("start", label)
    while not ledger.is_open("unblock"):
        time.sleep(0.01)
    return os.getpid()


@task
async def block_in_a_subtask(label):
    return await asyncio.create_task(block_until_gate(label))


@task
async def block_after_returning(label):
    async def later():
        await asyncio.sleep(0)
        await block_until_gate(label)

    background.append(asyncio.create_task(later()))


@task(retries=0)
async def block_after_turns(label, turns):
    for _ in range(turns):
        await asyncio.sleep(0)
    await block_until_gate(label)


@task(retries=0)
async def block_for(seconds):
    time.sleep(seconds)


task(name="unruly.block_within_timeout", timeout="1s", retries=0)(block_for._function)
app.task(name="unruly.hang_apart", timeout="1s", retries=0, process=HAS_POOL)(starters.linger)
app.task(name="unruly.wait_apart", process=HAS_POOL)(starters.linger)


@task
def compute(label):
    ledger.note("start", label)
    while not ledger.is_open():
        sum(each * each for each in range(200_000))


@task
def use_pools(times):
    for _ in range(times):
        with multiprocessing.get_context("fork").Pool(2):
            pass


@task
def say(text):
    print(text)
    time.sleep(120)


@task
def leave_orphans():
    os.system("true & sleep 0.1 &")


@task
def count_children_of_init():
    return len(psutil.Process(1).children())


task(name="unruly.crash")(crash._function)
task(name="unruly.grow")(grow._function)
