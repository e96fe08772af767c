import os
from contextlib import asynccontextmanager

import redis
from asgiref.sync import sync_to_async
from django.db import connection

from duetime import current
from duetime.django import app
from orders.models import Order

connections_used, stalls = [], []


@asynccontextmanager
async def lifespan():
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
