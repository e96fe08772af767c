"""Routes whose handlers say in their signatures what they take and give."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, get_args
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.requests import Request

from duetime import App, InvalidInput
from duetime._model.errors import brief
from duetime._model.jsonable import parse_json
from duetime._model.names import check_choice

if TYPE_CHECKING:
    from duetime.web._guard import Guard

Handler = TypeVar("Handler", bound=Callable[..., Any])

_LONGEST_NUMBER = 18


@dataclass(frozen=True)
class Visit:
    """One request, with its body read."""

    app: App
    guard: "Guard"
    request: Request
    body: bytes = b""

    def json(self) -> Any:
        return parse_json(self.body, "The body")

    def url(self, path: str, /, **query: object) -> str:
        """A link that holds under any path prefix."""
        given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
        prefix: str = self.request.scope.get("root_path", "")
        return prefix.rstrip("/") + path + (f"?{given}" if given else "")


@dataclass(frozen=True)
class Endpoint:
    """Its handler takes a `Visit`, then the path's parameters, then the query's by keyword."""

    method: str
    path: str
    handler: Callable[..., Any]
    status: int = 200
    body: Any = None  # the type of its JSON body
    other_answer: Any = None  # the type of a 200, where `status` is not the only success
    is_public: bool = False

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        all_of_them = inspect.signature(self.handler).parameters
        return {name: p for name, p in all_of_them.items() if p.kind is p.KEYWORD_ONLY}

    def call(self, visit: Visit, given: QueryParams) -> Any:
        arguments = {}
        for name, parameter in self.parameters.items():
            if name in given:
                arguments[name] = _convert(name, given.getlist(name), parameter.annotation)
            elif parameter.default is parameter.empty:
                raise InvalidInput(f"{name} must be given.")
        return self.handler(visit, **visit.request.path_params, **arguments)


@dataclass
class Routes:
    prefix: str = ""
    endpoints: list[Endpoint] = field(default_factory=list)

    def add(self, method: str, path: str, **details: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.endpoints.append(Endpoint(method, self.prefix + path, handler, **details))
            return handler

        return register


def _convert(name: str, texts: list[str], kind: Any) -> object:
    if kind == Sequence[str]:
        return texts
    if len(texts) > 1:
        raise InvalidInput(f"{name}: give it once.")
    kinds, text = (kind, *get_args(kind)), texts[0]
    if bool in kinds:
        return check_choice(text.lower(), name, ("true", "false")) == "true"
    return whole_number(text, name) if int in kinds else text


def whole_number(text: str, name: str) -> int:
    if not (text.isdecimal() and len(text) <= _LONGEST_NUMBER):
        raise InvalidInput(f"{name}: give a whole number, not {brief(text)}.")
    return int(text)
