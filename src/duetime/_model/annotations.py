"""Reading annotations at run time, also those that were written for a type checker alone."""

import ast
import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature_of = partial(inspect.signature)


def resolve(annotation: Any, function: Callable[..., Any], may_import: bool) -> Any:
    """With `may_import`, a name that is missing is taken from `if TYPE_CHECKING:`.

    That has to wait until the module has been imported, since such imports often go in a circle.
    """
    holder = SimpleNamespace(__annotations__={"value": annotation})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    checked: dict[str, Any] = {}

    def evaluate() -> Any:
        return typing.get_type_hints(holder, scope, checked, include_extras=True)["value"]

    if not may_import:
        return evaluate()
    return _supplying_names(evaluate, scope, checked, dict(_checked_statements(scope)))


def _supplying_names(
    act: Callable[[], Any],
    scope: dict[str, Any],
    checked: dict[str, Any],
    statements: dict[str, list[ast.stmt]],
) -> Any:
    while True:
        try:
            return act()
        except NameError as error:
            if not (found := statements.pop(error.name or "", None)):
                raise
        code = compile(ast.Module(found, []), scope["__file__"], "exec")
        _supplying_names(lambda: exec(code, scope, checked), scope, checked, statements)  # noqa: B023


def _checked_statements(scope: dict[str, Any]) -> dict[str, list[ast.stmt]]:
    try:
        return _statements_in(inspect.getsource(sys.modules[scope["__name__"]]))
    except (KeyError, OSError, TypeError, SyntaxError):  # it has no source
        return {}


@lru_cache(maxsize=8)
def _statements_in(source: str) -> dict[str, list[ast.stmt]]:
    """What stands under `if TYPE_CHECKING:`, by the name that it gives a value."""
    statements: dict[str, list[ast.stmt]] = {}
    for block in ast.parse(source).body if "TYPE_CHECKING" in source else ():
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                for name in _names_given_by(statement):
                    statements.setdefault(name, []).append(statement)
    return statements


def _names_given_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [(each.asname or each.name).partition(".")[0] for each in statement.names]
    if isinstance(statement, ast.ClassDef):
        return [statement.name]
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def parts_of_annotation(annotation: Any, into_models: bool = False) -> Iterator[Any]:
    """It and all within it: arguments, the metadata of `Annotated`, and the fields of records."""
    seen: dict[int, Any] = {}
    parts = [annotation]
    while parts:
        if id(part := parts.pop()) in seen:
            continue
        seen[id(part)] = part
        yield part
        parts += filter(None, [typing.get_origin(part), *typing.get_args(part)])
        with suppress(NameError, TypeError):  # the codec refuses such a record, with the cause
            parts += _named_within(part, into_models)


def _named_within(part: Any, into_models: bool) -> list[Any]:
    if not isinstance(part, type):  # it may be a `type` statement or a NewType
        return [
            getattr(part, name) for name in ("__value__", "__supertype__") if hasattr(part, name)
        ]
    if hasattr(part, "model_fields"):
        return [each.annotation for each in part.model_fields.values()] if into_models else []
    marks = ("_fields", "__struct_fields__", "__required_keys__", "__attrs_attrs__")
    if dataclasses.is_dataclass(part) or any(hasattr(part, name) for name in marks):
        return list(typing.get_type_hints(part, include_extras=True).values())
    return []
