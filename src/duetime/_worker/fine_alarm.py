"""An alarm that keeps to microseconds. The loop's own timers count whole milliseconds."""

import ctypes
import os
import sys
import time
from collections.abc import Callable

from duetime._store.alarm import Alarm

_ABSOLUTE = 1  # TFD_TIMER_ABSTIME


class _TimerFileAlarm(Alarm):
    """Linux's timerfd. Python has it only from 3.13 on, so the C library is called."""

    def __init__(self, on_time: Callable[[], None]) -> None:
        super().__init__(on_time)
        libc = ctypes.PyDLL(None, use_errno=True)  # these calls are too short to let the GIL go
        self._file: int = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
        if self._file < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._set_time = libc.timerfd_settime
        self._setting = (ctypes.c_long * 4)()  # an interval and a time, in seconds and nanoseconds
        self._loop.add_reader(self._file, self._read)

    def close(self) -> None:
        super().close()
        self._loop.remove_reader(self._file)
        os.close(self._file)

    def _start_timer(self, due_at: float) -> None:
        self._setting[2], self._setting[3] = divmod(int(due_at * 1e9) + 1, 10**9)
        self._set_time(self._file, _ABSOLUTE, self._setting, None)

    def _read(self) -> None:
        try:
            os.read(self._file, 8)
        except BlockingIOError:  # it has been set again since it went off
            return
        self._go_off()


FineAlarm = _TimerFileAlarm if sys.platform == "linux" else Alarm
