"""The OpenAPI document, read off the handlers' signatures and the records' annotations.

msgspec's schemas would describe its own JSON, in which durations and progress look different.
"""

import inspect
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from enum import Enum
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from starlette.responses import Response
from starlette.routing import compile_path

from duetime.web._paging import Paged
from duetime.web._responses import PROBLEM_TYPE, Problem
from duetime.web._routing import Endpoint

Schema = dict[str, Any]

_PLAIN: dict[Any, Schema] = {
    Any: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    UUID: {"type": "string"},
    datetime: {"type": "string", "format": "date-time"},
    date: {"type": "string", "format": "date"},
    timedelta: {"type": "number", "description": "Seconds."},
}


def describe(endpoints: Iterable[Endpoint]) -> Schema:
    schemas, paths = _Schemas(), dict[str, Schema]()
    for endpoint in endpoints:
        path = compile_path(endpoint.path)[1]
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "duetime", "version": version("duetime")},
        "paths": paths,
        "components": {
            "schemas": schemas.named,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}, {}],
    }


def _operation(endpoint: Endpoint, schemas: "_Schemas") -> Schema:
    def content(description: str, kind: Any, media_type: str = "application/json") -> Schema:
        return {"description": description, "content": {media_type: {"schema": schemas.of(kind)}}}

    def parameter(name: str, place: str, is_required: bool, kind: Any) -> Schema:
        return {"name": name, "in": place, "required": is_required, "schema": schemas.of(kind)}

    in_path = [parameter(name, "path", True, str) for name in compile_path(endpoint.path)[2]]
    in_query = [
        parameter(name, "query", each.default is each.empty, each.annotation)
        for name, each in endpoint.parameters.items()
    ]
    responses = {
        str(endpoint.status): content("Done.", get_type_hints(endpoint.handler)["return"]),
        "default": content("Refused.", Problem, PROBLEM_TYPE),
    }
    if endpoint.other_answer:
        responses["200"] = content("Nothing was started.", endpoint.other_answer)
    operation: Schema = {
        "operationId": endpoint.handler.__name__,
        "summary": inspect.getdoc(endpoint.handler),
        "parameters": in_path + in_query,
        "responses": responses,
    }
    if endpoint.body:
        operation["requestBody"] = content("JSON.", endpoint.body) | {"required": True}
    return operation


class _Schemas:
    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}

    def of(self, kind: Any) -> Schema:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind in _PLAIN:
            return _PLAIN[kind]
        if origin in (Union, UnionType):
            return self._any_of(arguments)
        if origin is Literal:
            return {"type": "string", "enum": list(arguments)}
        if origin is Paged:
            hints = {"items": list[arguments[0]], "next_cursor": str | None}  # type: ignore[valid-type]
            return self._record(f"{arguments[0].__name__}Page", Paged, hints)
        if origin and issubclass(origin, Mapping):
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        if origin:
            return {"type": "array", "items": self.of(arguments[0])}
        if issubclass(kind, Enum):
            return {"type": "string", "enum": [member.value for member in kind]}
        return self._record(kind.__name__, kind, get_type_hints(kind))

    def _any_of(self, kinds: Iterable[Any]) -> Schema:
        """Python's own objects, such as a job in place of its id, have no form in JSON."""
        choices: list[Schema] = []
        for kind in kinds:
            is_json = kind is not Response and not getattr(kind, "__name__", "").startswith("_")
            if is_json and (schema := self.of(kind)) not in choices:
                choices.append(schema)
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def _record(self, name: str, kind: Any, hints: Mapping[str, Any]) -> Schema:
        optional = getattr(kind, "__optional_keys__", None)
        if optional is None:
            given = inspect.signature(kind).parameters.values()
            optional = {each.name for each in given if each.default is not each.empty}
        public = {field: hint for field, hint in hints.items() if not field.startswith("_")}
        self.named[name] = {
            "type": "object",
            "description": inspect.getdoc(kind),
            "properties": {field: self.of(hint) for field, hint in public.items()},
            "required": [field for field in public if field not in optional],
        }
        return {"$ref": f"#/components/schemas/{name}"}
