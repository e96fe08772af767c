"""The app that worker processes run in tests."""

import asyncio
import ctypes
import logging
import os
import signal
import subprocess
import time

from duetime import App, Retention, Run, current
from support.ledger import Ledger

app = App(
    retention=Retention(finished=os.environ.get("RETENTION", "1h")),
    request_timeout=os.environ.get("REQUEST_TIMEOUT", "5s"),
)
ledger = Ledger(os.environ["LEDGER"])


@app.task
async def mark(label):
    ledger.note("start", label)
    return label


@app.task
async def nothing():
    pass


@app.task(retries=0)
async def gated(label, gate="gate"):
    """Runs until the test opens the gate."""
    ledger.note("start", label)
    try:
        while not ledger.is_open(gate):
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        ledger.note("cancelled", label)
        raise
    ledger.note("end", label)
    return os.getpid()


@app.task(retries=0)
def gated_in_thread(label, gate="gate"):
    ledger.note("start", label)
    while not ledger.is_open(gate):
        time.sleep(0.01)
    return os.getpid()


@app.task
async def fail_after_gate(label):
    ledger.note("start", label)
    while not ledger.is_open():
        await asyncio.sleep(0.01)
    if current().attempt == 1:
        raise RuntimeError("too late")
    return os.getpid()


@app.task
async def block_loop(label, seconds):
    ledger.note("start", label)
    time.sleep(seconds)
    return label


@app.task
async def hold_gil(label, seconds):
    ledger.note("start", label)
    ctypes.PyDLL(None).sleep(seconds)
    return label


@app.task
async def crash(label):
    ledger.note("start", label)
    await asyncio.sleep(0)  # the jobs claimed with it have started by now
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(retries=0)
async def cancel_all():
    await asyncio.sleep(0)
    for task in asyncio.all_tasks():
        task.cancel()


@app.task(timeout="1s", retries=0)
async def patient():
    for _ in range(3):
        await asyncio.sleep(0)


@app.task(retries=0)
def wait_in_a_shell():
    gate = ledger.path.with_name("gate")
    shell = subprocess.Popen(f"while [ ! -e {gate} ]; do sleep 0.02; done", shell=True)
    ledger.note("start", "shell")
    assert shell.wait() == 0


def declare_rule(rule_id, every):
    @app.rule(every=every, id=rule_id, name=f"rule.{rule_id}")
    async def run_window(run: Run):
        label = [rule_id, run.window_end.isoformat()]
        ledger.note("start", label)
        await asyncio.sleep(float(os.environ.get("RUN_SECONDS", 0)))
        ledger.note("end", label)


declare_rule("1", "12h")
declare_rule("2", "12h")
declare_rule("daily", "1d")


@app.rule(every="1d", id="broken", retries=0)
def broken():
    raise ValueError("[bold]no data[/bold]")


@app.task(timeout="1s", retries=0)
def hang(label):
    ledger.note("start", label)
    time.sleep(3600)


@app.task(timeout="200ms", retries=1)
def hang_once(label):
    ledger.note("start", label)
    time.sleep(3600 if current().attempt == 1 else 0)


@app.task(timeout="200ms", retries=0)
async def hang_the_loop(label):
    ledger.note("start", label)
    await asyncio.sleep(0)
    time.sleep(3600)


@app.task(timeout="200ms", retries=0)
async def hang_with_the_gil():
    ctypes.PyDLL(None).sleep(3600)


ballast = []


@app.task
async def grow(megabytes):
    ballast.append(b"x" * (megabytes * 10**6))
    return os.getpid()


@app.task
def chatter(text):
    logging.getLogger("shop").info("said %s", text)


@app.task
async def workflow():
    async def gated():
        ledger.note("step", "gated")
        while not ledger.is_open():
            await asyncio.sleep(0.01)

    await current().astep("first", ledger.note, "step", "first")
    await current().astep("gated", gated)
    return await current().areceive("go")
