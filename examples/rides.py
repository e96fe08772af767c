"""Offer ride searches to drivers in timed batches, and measure how late the offers start.

duetime dev rides:app -- python rides.py
"""

import asyncio
import logging
import random
import time
from dataclasses import dataclass
from uuid import UUID

from duetime import App, Job, current

SEARCHES, SEARCHES_PER_SECOND = 3000, 500
BATCHES, BETWEEN_BATCHES = 4, "400ms"

app = App(defaults={"queue": "rides"})
logging.getLogger("duetime").setLevel(logging.ERROR)  # this demo fails attempts on purpose


@dataclass
class Offer:
    lateness: float
    attempts: int
    is_accepted: bool
    next_offer: str | None


@app.task(retries=3, expires="20s")
async def offer(search: UUID, batch: int) -> Offer:
    job = current()
    lateness = time.time() - job.due_at.timestamp()
    dice = random.Random(f"{search} {batch} {job.attempt}")

    await asyncio.sleep(0.002)  # stands for pushing the offer to this batch of drivers
    if job.attempt == 1 and dice.random() < 0.05:
        raise ConnectionError("the push gateway dropped the request")

    is_accepted = dice.random() < 0.5
    if is_accepted or batch == BATCHES:
        return Offer(lateness, job.attempt, is_accepted, None)
    # Later batches go first: their rider has been waiting.
    following = await offer.using(delay=BETWEEN_BATCHES, priority=batch).aenqueue(search, batch + 1)
    return Offer(lateness, job.attempt, False, following.id)


def offers_of(job: Job[Offer]) -> list[Offer]:
    made = job.result(timeout="1m")
    return [made, *offers_of(app.jobs.get(made.next_offer))] if made.next_offer else [made]


def main() -> None:
    jobs = app.enqueue_many(
        offer.using(delay=0.5 + number / SEARCHES_PER_SECOND).bind(UUID(int=number), 1)
        for number in range(SEARCHES)
    )
    offers = [each for job in jobs for each in offers_of(job)]

    accepted = sum(each.is_accepted for each in offers)
    retried = sum(each.attempts > 1 for each in offers)
    print(f"{SEARCHES:,} searches, {len(offers):,} offers, {retried} retried, {accepted:,} rides")
    ms = sorted(each.lateness * 1000 for each in offers)
    p50, p99 = ms[len(ms) // 2], ms[len(ms) * 99 // 100]
    print(f"Lateness: p50 {p50:.1f} ms, p99 {p99:.1f} ms, max {ms[-1]:.1f} ms")


if __name__ == "__main__":
    main()
