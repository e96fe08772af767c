"""Offer rides to drivers in timed batches, and measure how quickly the searches go on.

duetime dev rides:app -- python rides.py
"""

import asyncio
import logging
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from duetime import App, JobFailed, current

SEARCHES, SEARCHES_PER_SECOND = 1000, 200
BATCHES, SECONDS_FOR_A_BATCH = 4, 0.4

app = App(defaults={"queue": "rides"})
logging.getLogger("duetime").setLevel(logging.ERROR)  # this demo fails attempts on purpose


@dataclass
class Search:
    """The times are in seconds: from each batch's due time, and from the driver's signal."""

    driver: int | None = None
    lateness: list[float] = field(default_factory=list)
    resumed_after: float | None = None


async def offer(ride: int, batch: int) -> float:
    job = current()
    lateness = time.time() - job.due_at.timestamp()
    await asyncio.sleep(0.002)  # stands for pushing the offer to this batch of drivers
    if job.attempt == 1 and random.Random(f"{ride} {batch}").random() < 0.05:
        raise ConnectionError("the push gateway dropped the request")
    return lateness


@app.task(retries=3)
async def search(ride: int) -> Search:
    job, found = current(), Search()
    for batch in range(BATCHES):
        # After a wait or a retry, the offers that have been made give their stored result.
        found.lateness.append(await job.astep("offer", offer, ride, batch))
        try:
            found.driver, sent_at = await job.areceive("accepted", timeout=SECONDS_FOR_A_BATCH)
        except TimeoutError:
            continue
        found.resumed_after = time.time() - sent_at
        break
    return found


async def play(ride: int) -> Search | None:
    """A rider and the drivers, as the rest of an app would meet them."""
    dice = random.Random(ride)
    await asyncio.sleep(ride / SEARCHES_PER_SECOND)
    job = await search.using(key=ride).aenqueue(ride)
    await asyncio.sleep(dice.uniform(0, (BATCHES - 1) * SECONDS_FOR_A_BATCH))
    if (luck := dice.random()) < 0.8:
        await search.asignal(ride, "accepted", [dice.randrange(100), time.time()])
    elif luck < 0.9:
        await search.acancel(ride)
    try:
        return await job.aresult(timeout="1m")
    except JobFailed as error:
        if error.info.status != "cancelled":
            raise
        return None


def report(title: str, seconds: list[float]) -> None:
    ms = sorted(each * 1000 for each in seconds)
    p50, p99 = ms[len(ms) // 2], ms[len(ms) * 99 // 100]
    print(f"{title}: p50 {p50:.1f} ms, p99 {p99:.1f} ms, max {ms[-1]:.1f} ms")


async def main() -> None:
    played = await asyncio.gather(*map(play, range(SEARCHES)))
    ended = [each for each in played if each]
    rides = Counter(each.driver is not None for each in ended)
    print(
        f"{SEARCHES:,} searches: {rides[True]} rides, {rides[False]} with no driver, "
        f"{len(played) - len(ended)} cancelled"
    )
    report("Lateness of offers", [late for each in ended for late in each.lateness])
    report("Signal to resumed job", [each.resumed_after for each in ended if each.resumed_after])


if __name__ == "__main__":
    asyncio.run(main())
