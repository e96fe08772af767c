"""What a worker has room for. Some kinds of job get only a share of it."""

from collections.abc import Iterable
from time import monotonic

from duetime._store.exchange import ALL_TURNS, QUARANTINED_AFTER, TAKES_TURNS_AFTER, Room
from duetime._store.stored import Extras, State
from duetime._worker.options import WorkerOptions

_LEAST_BYTES, _BYTES_PER_SLOT = 64 * 2**20, 2**20  # of large arguments


class Slots:
    """`reserved` ones are still filled by a process that this one has replaced.

    Of a supervisor's processes, one has the turns for suspects.
    """

    def __init__(self, options: WorkerOptions, has_turns: bool) -> None:
        self._count = count = options.concurrency
        self._quiet_seconds = options.lease
        self._most_backfill, self._most_aged = max(count // 2, 1), max(count // 16, 1)
        self._all_turns = ALL_TURNS if has_turns else 0
        self._all_bytes = max(_LEAST_BYTES, count * _BYTES_PER_SLOT)
        self._quiet_until = 0.0
        self.reserved = 0
        # What each job holds, by its id.
        self.backfill: dict[str, int] = {}
        self._aged: dict[str, int] = {}
        self._turns: dict[str, int] = {}
        self._bytes: dict[str, int] = {}
        self.suspects: dict[str, str] = {}  # their tasks
        self._shares = (self.backfill, self._aged, self._turns, self._bytes, self.suspects)

    @property
    def has_shares_out(self) -> bool:
        return any(self._shares)

    def room(self, taken: int) -> Room:
        free = max(self._count - taken - self.reserved, 0)
        turns, size = self._all_turns, self._all_bytes
        if self._turns:
            turns -= sum(self._turns.values())
            if ALL_TURNS in self._turns.values() and monotonic() < self._quiet_until:
                free = 0
        if self._bytes:
            size -= sum(self._bytes.values())
        backfill, aged = self._most_backfill - len(self.backfill), self._most_aged - len(self._aged)
        return Room(free, backfill, aged, turns, size)

    def note_aged(self, job_ids: Iterable[str]) -> None:
        self._aged.update(dict.fromkeys(job_ids, 1))

    def note_extras(self, job_id: str, extras: Extras) -> None:
        if extras.run and extras.run.group_id:
            self.backfill[job_id] = 1
        if extras.size:
            self._bytes[job_id] = extras.size

    def note_past(self, job_id: str, task: str, past: State | None) -> None:
        if not (history := past.history if past else None):
            return
        if history.is_suspect or history.crashes >= TAKES_TURNS_AFTER:
            self.suspects[job_id] = task
        if history.crashes >= QUARANTINED_AFTER:
            # No new job joins it at first, since one of those could take it down.
            self._turns[job_id], self._quiet_until = ALL_TURNS, monotonic() + self._quiet_seconds
        elif history.crashes >= TAKES_TURNS_AFTER:
            self._turns[job_id] = 1

    def give_back(self, job_ids: Iterable[str]) -> None:
        """These jobs no longer hold a share."""
        for shares in self._shares:
            for job_id in job_ids if shares else ():
                shares.pop(job_id, None)
