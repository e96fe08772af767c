"""The harness, as a test sees it."""

import asyncio
import secrets
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Self

from duetime._app import App
from duetime._client.listing import Listing
from duetime._client.task import AnyTask
from duetime._client.tasks import import_includes
from duetime._model.durations import Duration, duration_millis
from duetime._model.errors import DuetimeError, InvalidInput, brief
from duetime._model.instants import Instant, format_instant, instant_millis, to_datetime
from duetime._model.names import check_flag
from duetime._model.options import Retention
from duetime._model.records import JobInfo
from duetime.testing._failures import Failures, as_raised
from duetime.testing._server import server_url
from duetime.testing._stepper import Stepper

_KEEP_ALL = Retention(finished="36500d", failed="36500d")


class Harness:
    """An app on a private server, in a fresh namespace, with its clock stopped.

    Jobs run in this process, one at a time, and only during `drain` and `advance`.
    """

    def __init__(
        self,
        app: App,
        now: Instant | None = None,
        *,
        raise_errors: bool = False,
        inline: bool = False,
    ) -> None:
        if not isinstance(app, App):
            raise InvalidInput(f"app: give a duetime App, not {brief(app)}.")
        self._app, self._is_inline = app, check_flag(inline, "inline")
        self._raises_errors = check_flag(raise_errors, "raise_errors")
        self._start = instant_millis(datetime.now(UTC) if now is None else now, "now")
        self._stepper: Stepper | None = None
        self._exits: list[ExitStack] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if not self._exits:  # the fixture's harness is open already
                self._open(stack)
            self._exits.append(stack.pop_all())
        return self

    def __exit__(self, *_exception: object) -> None:
        self._exits.pop().close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_exception: object) -> None:
        await self._app.aclose()
        await asyncio.to_thread(self.__exit__)

    @property
    def now(self) -> datetime:
        """The time on the harness's clock. `datetime.now()` is not affected."""
        return to_datetime(self._stepper.now if self._stepper else self._start)

    def drain(self) -> None:
        """Run what is due now, and whatever that makes due, without moving the clock."""
        self.advance(0)

    async def adrain(self) -> None:
        """The async twin of `drain`."""
        await self.aadvance(0)

    def advance(self, duration: Duration) -> None:
        """Move the clock on, stopping at each due time to run what has come due."""
        self.advance_to(self._after(duration))

    async def aadvance(self, duration: Duration) -> None:
        """The async twin of `advance`."""
        await self.aadvance_to(self._after(duration))

    def advance_to(self, instant: Instant) -> None:
        """Like `advance`, up to an instant."""
        stepping = (stepper := self._open_stepper()).step_to(self._check_ahead(instant))
        try:
            with as_raised():
                stepper.wait_for(stepping)
        finally:
            stepping.cancel()  # after Ctrl-C or a test's timeout

    async def aadvance_to(self, instant: Instant) -> None:
        """The async twin of `advance_to`."""
        if self._is_inline:  # the jobs need this thread
            return self.advance_to(instant)
        with as_raised():
            return await asyncio.wrap_future(
                self._open_stepper().step_to(self._check_ahead(instant))
            )

    def enqueued(self, task: AnyTask | str | None = None) -> list[JobInfo]:
        """Every job so far, ended or not, oldest first. With `task`, only that task's."""
        return _oldest_first(self._jobs(task))

    async def aenqueued(self, task: AnyTask | str | None = None) -> list[JobInfo]:
        """The async twin of `enqueued`."""
        return _oldest_first(await self._jobs(task))

    def _open(self, stack: ExitStack) -> None:
        import_includes(core := self._app._core)
        store = core.store.redirected(server_url(), f"test-{secrets.token_hex(8)}")
        store.options = store.options._replace(replicas=0)  # the private server has none
        stack.callback(store.close)
        # By default, advancing a day would trim the results that the test is about to read.
        retention = _KEEP_ALL if core.retention == Retention() else core.retention
        stack.enter_context(core.under_harness(store, retention))
        failures = Failures(self._app) if self._raises_errors else None
        self._stepper = Stepper(core, self._start, failures, self._is_inline)
        if failures:
            stack.enter_context(core.registry.around_all(failures.keep_error))
        if self._is_inline:
            stack.enter_context(core.registry.around_all(self._stepper.pass_on_interrupt))
        self._stepper.start()
        stack.callback(self._stepper.finish)

    def _open_stepper(self) -> Stepper:
        if not (self._exits and self._stepper):
            raise DuetimeError("This harness is not open. Use it in `with harness(app) as t:`.")
        return self._stepper

    def _after(self, duration: Duration) -> datetime:
        return to_datetime(self._open_stepper().now + duration_millis(duration, "duration"))

    def _check_ahead(self, instant: Instant) -> int:
        millis = instant_millis(instant, "instant")
        if millis < self._open_stepper().now:
            raise InvalidInput(
                f"instant: the clock is at {format_instant(self.now)}, and cannot go back."
            )
        return millis

    def _jobs(self, task: AnyTask | str | None) -> Listing[JobInfo]:
        self._open_stepper()  # or the app's own server would be asked
        name = task if task is None or isinstance(task, str) else task.name
        return self._app.jobs.list(task=name)


def harness(
    app: App, now: Instant | None = None, *, raise_errors: bool = False, inline: bool = False
) -> Harness:
    """A `Harness` to enter with `with` or `async with`. Its clock starts at `now`, or the present.

    While it is open, every use of `app` goes to the private server. With `raise_errors`, a job that
    fails for good raises in the test. With `inline`, plain `def` jobs run in the test's own thread.
    """
    return Harness(app, now, raise_errors=raise_errors, inline=inline)


def _oldest_first(jobs: Iterable[JobInfo]) -> list[JobInfo]:
    return sorted(jobs, key=lambda job: job.id)
