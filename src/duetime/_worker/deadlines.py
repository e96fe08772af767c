"""The timeouts of running jobs, in memory that the supervisor can always read."""

import mmap
import os

_DOUBLE = 8


class DeadlineBoard:
    """A place for each job: when its event loop should next have dealt with it, or 0."""

    def __init__(self, places: int, descriptor: int = -1) -> None:
        if descriptor >= 0:
            os.ftruncate(descriptor, places * _DOUBLE)
        self._times = memoryview(mmap.mmap(descriptor, places * _DOUBLE)).cast("d")
        self._free = list(range(places))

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
        """On the monotonic clock, which processes of one machine share."""
        return min(filter(None, self._times), default=None)
