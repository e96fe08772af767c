"""Memory that a worker process writes and its supervisor reads, whatever holds the GIL."""

import mmap
import os
import tempfile
import time
from typing import IO

from duetime._model.errors import DuetimeError

_DOUBLE = 8


def board_file() -> IO[bytes]:
    """Linux has files that need no folder, and a container often has none that is writable."""
    try:
        if hasattr(os, "memfd_create"):  # macOS and conda's builds lack it
            return open(os.memfd_create("duetime-board"), "r+b")
        return tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    except OSError as error:
        raise DuetimeError(f"A worker cannot make the file that it shares: {error}") from None


class Board:
    """Times on the monotonic clock, which the processes of one machine share. 0 is none.

    The first is the watchdog's pulse. Each job has a place for when it is next to be dealt with.
    """

    def __init__(self, places: int, descriptor: int = -1) -> None:
        size = (places + 1) * _DOUBLE
        if descriptor >= 0:
            os.ftruncate(descriptor, size)
        self._times = memoryview(mmap.mmap(descriptor, size)).cast("d")
        self._free = list(range(1, places + 1))

    @property
    def last_pulse(self) -> float:
        return self._times[0]

    def pulse(self, is_watching: bool = True) -> None:
        self._times[0] = time.monotonic() if is_watching else 0

    def add(self, deadline: float) -> int | None:
        if not self._free:
            return None
        place = self._free.pop()
        self._times[place] = deadline
        return place

    def remove(self, place: int | None) -> None:
        if place is not None:
            self._times[place] = 0
            self._free.append(place)

    def earliest(self) -> float | None:
        return min(filter(None, self._times[1:]), default=None)
