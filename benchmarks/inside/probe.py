"""What a job's body calls. Samples stay in memory until the last job has started."""

import asyncio
import json
import os
import threading
import time
from pathlib import Path

TAG = "user-12345"  # every job's arguments are a number and this
WARM_UP = -1
COMPUTING_SECONDS = 0.05
STEPS = 10

_starts: dict[int, float] = {}
_raises: dict[int, float] = {}
_writing = threading.Lock()
_expected = 0
_cpu_at_first = 0.0
_folder = Path()


def arm(folder: Path, expected: int) -> None:
    global _folder, _expected
    _folder, _expected = folder, expected


def expected() -> int:
    return _expected


def step_numbers(workflow: int) -> range:
    return range(workflow * STEPS, (workflow + 1) * STEPS)


def hit(number: int) -> None:
    global _cpu_at_first
    now = time.time()
    if number == WARM_UP:
        (_folder / "ready").touch()
        return
    if not _starts:
        _cpu_at_first = time.process_time()
    _starts.setdefault(number, now)
    if len(_starts) == _expected:
        samples = {"starts": _starts, "raises": _raises, "cpu": time.process_time() - _cpu_at_first}
        with _writing:
            (_folder / "partial").write_text(json.dumps(samples))
            (_folder / "partial").rename(_folder / "samples.json")


def should_fail(number: int) -> bool:
    """True for a flaky job's first attempt, which must then raise at once."""
    if number in _raises:
        hit(number)
        return False
    _raises[number] = time.time()
    return True


def next_in_chain(number: int) -> int | None:
    hit(number)
    return number + 1 if number + 1 < _expected else None


async def async_noop(number: int, tag: str) -> None:
    hit(number)


def sync_noop(number: int, tag: str) -> None:
    hit(number)


def _io_seconds(number: int) -> float:
    """From 5 to 35 ms, so that jobs end one by one."""
    return (5 + number * 17 % 31) / 1000


async def async_io(number: int, tag: str) -> None:
    hit(number)
    await asyncio.sleep(_io_seconds(number))


def sync_io(number: int, tag: str) -> None:
    hit(number)
    time.sleep(_io_seconds(number))


def note_in_file(number: int, tag: str) -> None:
    """For jobs in several processes, which share no memory."""
    if number == WARM_UP:
        return hit(number)
    with (_folder / "starts").open("a") as file:
        print(time.time(), file=file)
    return None


def compute(number: int, tag: str) -> None:
    """Keeps a core busy."""
    note_in_file(number, tag)
    until = time.thread_time() + COMPUTING_SECONDS
    while time.thread_time() < until:
        sum(range(1000))


async def hold(number: int, tag: str) -> None:
    """Notes each of its starts in a file, and never ends."""
    with (_folder / "holds").open("a") as file:
        print(time.time(), os.getpid(), file=file)
    await asyncio.Event().wait()


async def async_flaky(number: int, tag: str) -> None:
    sync_flaky(number, tag)


def sync_flaky(number: int, tag: str) -> None:
    if should_fail(number):
        raise RuntimeError
