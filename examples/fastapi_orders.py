"""A FastAPI app with a worker in its lifespan, and the dashboard behind its own login.

    export DUETIME_URL=redis://localhost:6379/0 WAREHOUSE_URL=http://localhost:9000
    ADMIN_PASSWORD=... uvicorn fastapi_orders:api

It needs fastapi, httpx and duetime's `standard` extra. Log in at /login as admin.
"""

import os
import secrets
from contextlib import asynccontextmanager, suppress
from typing import Annotated

import httpx
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from pydantic import BaseModel, PositiveInt

from duetime import App, InvalidInput, NotFound, current
from duetime.web import create_app


class Order(BaseModel):
    sku: str
    quantity: PositiveInt


@asynccontextmanager
async def open_pool():
    async with httpx.AsyncClient(base_url=os.environ["WAREHOUSE_URL"]) as pool:
        api.state.pool = pool  # for routes
        yield pool  # for jobs, as current().state


app = App(lifespan=open_pool)


@app.task(retries=5, timeout="30s")
async def ship(order: Order) -> str:
    response = await current().state.post("/shipments", json=order.model_dump())
    return response.raise_for_status().text


@asynccontextmanager
async def lifespan(api: FastAPI):
    async with app.worker():
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=202)
async def place_order(order: Order):
    ticket = secrets.token_urlsafe()
    job = await ship.using(meta={"ticket": ticket}).aenqueue(order)
    return {"status_url": f"/orders/{job.id}/{ticket}"}


@api.get("/orders/{job_id}/{ticket}")
async def order_status(job_id: str, ticket: str):
    """A job's id can be guessed, so it does not show whose the order is."""
    with suppress(NotFound, InvalidInput):
        info = await (await app.jobs.aget(job_id)).ainfo()
        if secrets.compare_digest(info.meta.get("ticket", "").encode(), ticket.encode()):
            return {"status": info.status}
    raise HTTPException(404)


@api.get("/stock")
async def stock():
    return (await api.state.pool.get("/stock")).raise_for_status().json()


sessions: set[str] = set()


@api.get("/login")
async def log_in(given: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]):
    expected = f"admin:{os.environ['ADMIN_PASSWORD']}"
    if not secrets.compare_digest(f"{given.username}:{given.password}".encode(), expected.encode()):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})
    sessions.add(session := secrets.token_urlsafe())
    response = RedirectResponse("/jobs/")
    response.set_cookie("session", session, httponly=True, samesite="lax")
    return response


def is_logged_in(request: Request) -> bool:
    return request.cookies.get("session") in sessions


api.mount("/jobs", create_app(app, auth=is_logged_in))
