"""Raising in a test what has failed a job for good."""

from collections.abc import Iterator
from contextlib import contextmanager

from duetime._app import App
from duetime._client.context import JobContext
from duetime._model.errors import JobFailed


class Failures:
    """It asks the server, since some jobs fail there, without raising anything."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._raised: dict[str, Exception] = {}
        self._seen: set[tuple[str, int]] = set()

    @contextmanager
    def keep_error(self, job: JobContext) -> Iterator[None]:
        """A layer around each job."""
        self._raised.pop(job.job_id, None)
        try:
            yield
        except Exception as error:
            self._raised[job.job_id] = error
            raise

    async def raise_the_next(self) -> None:
        for info in sorted(await self._app.jobs.list("failed"), key=lambda info: info.id):
            if (failure := (info.id, len(info.errors))) not in self._seen:
                self._seen.add(failure)
                error = self._raised.pop(info.id, None)
                if error is None or type(error).__name__ != info.errors[-1].type:
                    raise _Failed(JobFailed(info))
                error.add_note(f"It has failed job {info.id} of {info.task} for good.")
                raise _Failed(error)


class _Failed(Exception):
    """Carries the error out of the harness's loop, which would change some kinds."""


@contextmanager
def as_raised() -> Iterator[None]:
    try:
        yield
    except _Failed as failed:
        error = failed.args[0]
    else:
        return
    raise error
