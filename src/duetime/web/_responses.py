"""JSON responses, and errors as RFC 9457 problem documents."""

import json
from dataclasses import dataclass, fields
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from duetime import Conflict, InvalidInput, NotFound, ServerUnavailable
from duetime._model.jsonable import jsonable

PROBLEM_TYPE = "application/problem+json"

_STATUSES = {InvalidInput: 400, NotFound: 404, Conflict: 409, ServerUnavailable: 503}


@dataclass(frozen=True)
class Problem:
    """Why a request was refused. `detail` names the cause."""

    type: str
    title: str
    status: int
    detail: str


def problem_of(error: Exception) -> Problem:
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    else:
        # What is left is the server's refusal, such as of a permission.
        known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        status, detail = next(known, 503), str(error)
    return Problem("about:blank", HTTPStatus(status).phrase, status, detail)


def fields_of(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record)}


def json_response(value: object, status: int = 200) -> Response:
    media_type = PROBLEM_TYPE if isinstance(value, Problem) else "application/json"
    text = json.dumps(jsonable(value), separators=(",", ":"), allow_nan=False)
    return Response(text, status, media_type=media_type)
