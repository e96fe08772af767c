"""The JSON API."""

from functools import cache
from typing import Any

from duetime.web._api import backfills, jobs, overview, rules
from duetime.web._api.openapi import describe
from duetime.web._routing import Endpoint, Visit

_DESCRIBED = [each for area in (jobs, rules, backfills, overview) for each in area.routes.endpoints]


@cache
def _document() -> dict[str, Any]:
    return describe(_DESCRIBED)


def _openapi(visit: Visit) -> dict[str, Any]:
    return _document() | {"servers": [{"url": visit.url("") or "/"}]}


ENDPOINTS = [*_DESCRIBED, Endpoint("GET", "/api/openapi.json", _openapi)]
