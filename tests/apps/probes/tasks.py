import os
import threading
from contextlib import asynccontextmanager

import redis
from asgiref.sync import sync_to_async
from django.core.cache import cache, caches
from django.db import connection

from duetime import Tasks, current
from duetime.django import app
from orders.models import Order

connections_used, backends_used, stalls = [], [], []
all_four = threading.Barrier(4)


@asynccontextmanager
async def lifespan():
    cache.get("warm")
    yield "the state"


@app.middleware
def stall_once(job):
    """Between a job's claim and its start, the server stops answering."""
    if "stall" in job.meta and not stalls:
        with redis.Redis.from_url(os.environ["SHOP_URL"]) as server:
            stalls.append(server.client_pause(int(job.meta["stall"])))
        print("the server has stalled")
    yield


@app.task(retries=0)
def look_up(order_id: int) -> tuple[str, str]:
    email = Order.objects.get(pk=order_id).email
    return email, current().state


@app.task(retries=0)
def query() -> None:
    Order.objects.count()
    connections_used.append(connection.connection)


@app.task(retries=0)
async def query_async() -> None:
    await sync_to_async(query.__wrapped__)()


@app.task(retries=0, process=True)
def query_apart() -> tuple[bool, int, str]:
    was_closed = connection.connection is None
    Order.objects.count()
    return was_closed, os.getpid(), current().state


tasks = Tasks()


@tasks.task(retries=0)
def count_orders() -> int:
    return Order.objects.count()


@tasks.task(retries=0)
def use_cache(waits: bool) -> None:
    backends_used.append(caches["default"])
    if waits:
        all_four.wait(30)
