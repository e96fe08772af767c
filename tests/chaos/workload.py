"""The app that the workers run. Each attempt notes its start and end in a ledger."""

import asyncio
import fcntl
import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import cache

from chaos.sabotages import SABOTAGES
from chaos.versions import First, Second
from duetime import App, Limit, Retention, Run, current
from support.processes import kill_my_container

CONCURRENCY_LIMIT, RATE_LIMIT, TENANT_LIMIT = 3, 40, 2
SIGNALS = 3
VERSION = First if os.environ.get("CHAOS_VERSION") == "1" else Second

if clock_error := float(os.environ.get("CHAOS_CLOCK_ERROR", 0)):
    time.time = lambda: time.clock_gettime(time.CLOCK_REALTIME) + clock_error
if sabotage := os.environ.get("CHAOS_SABOTAGE"):
    SABOTAGES[sabotage].apply()


app = App(retention=Retention(bytes=2**32), request_timeout="4s", defaults={"backoff": "20ms"})


@cache
def _ledger():
    path = os.path.join(os.environ["CHAOS_LEDGERS"], f"{os.environ['CHAOS_WORKER']}-{os.getpid()}")
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def note(event, label):
    job, now = current(), time.clock_gettime(time.CLOCK_REALTIME)
    os.write(_ledger(), f"{event} {job.job_id} {job.attempt} {label} {now}\n".encode())
    return f"{os.getpid()}/{job.attempt}"


async def work(label, seconds=0, failures=0):
    note("start", label)
    if seconds:
        await asyncio.sleep(seconds)
    if current().attempt <= failures:
        note("raise", label)
        raise RuntimeError("planned")
    return note("end", label)


plain = app.task(name="plain")(work)
limited = app.task(name="limited", limit=Limit(concurrency=CONCURRENCY_LIMIT))(work)
rated = app.task(name="rated", limit=Limit(rate=f"{RATE_LIMIT}/s"))(work)
both_limits = [Limit(concurrency=CONCURRENCY_LIMIT), Limit(concurrency=TENANT_LIMIT, per="tenant")]


async def work_for(label, seconds=0, failures=0, tenant=None):
    return await work(label, seconds, failures)


app.task(name="ordered", ordered_by="tenant")(work_for)
app.task(name="shared", limit=both_limits)(work_for)


async def take_step():
    await asyncio.sleep(0.01)
    return time.clock_gettime(time.CLOCK_REALTIME)


@app.task(name="workflow")
async def workflow(label, seconds=0):
    """Its short timeouts race with its signals. It notes each outcome, replayed ones too."""
    job, received = current(), []
    while len(received) < SIGNALS:
        number = len(received)
        note("stored", f"{number}/{await job.astep('work', take_step)}")
        for timeout in (0.03, 0.06, None):
            with suppress(TimeoutError):
                received.append(await job.areceive("go", timeout))
                break
    await job.asleep("rest", 0.01)
    return received


@app.task(name="versioned")
async def versioned(request: VERSION):
    return await work(f"{request.label}/{getattr(request, 'is_new', False)}")


@app.task(name="threaded")
def threaded(label, seconds=0):
    note("start", label)
    time.sleep(seconds)
    return note("end", label)


def start_subprocess(label):
    """The first attempt's subprocess holds a lock on the job, and never ends by itself."""
    note("start", label)
    with open(os.path.join(os.environ["CHAOS_LOCKS"], current().job_id), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap", label)
        if current().attempt > 1:
            return None
        process = subprocess.Popen(["sleep", "30"], pass_fds=[lock.fileno()])
    note("raise", label)
    return process


@app.task(name="spawning", timeout="1s", retries=20)
async def spawning(label, seconds=0):
    if start_subprocess(label):
        await asyncio.Event().wait()
    return note("end", label)


@app.task(name="spawning_apart", timeout="1s", retries=20, process=True)
def spawning_apart(label, seconds=0):
    if process := start_subprocess(label):
        raise RuntimeError(f"a signal has ended it: {process.wait()}")
    return note("end", label)


app.task(name="apart", process=True)(threaded._function)


@app.task(name="poison")
async def poison(label):
    note("start", label)
    if label == "container":
        kill_my_container()
    signal.raise_signal(signal.SIGKILL)


async def run_window(run: Run):
    end = round(run.window_end.timestamp() * 1000)
    return await work(f"{run.group_id or 'live'}:{run.rule_id}:{end}", 0.002)


app.rule(name="tick", every="500ms")(run_window)
app.rule(name="tock", every="1s", after="tick")(run_window)
app.rule(name="hourly", every="1h", live=False)(run_window)
app.rule(name="cron", cron="0 */2 * * *", live=False)(run_window)
