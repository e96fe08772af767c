"""Finds the user's App from `module:attribute`."""

import importlib
import os
import pkgutil
import sys

from duetime._app import App
from duetime._client.tasks import import_includes
from duetime._model.errors import InvalidInput, brief
from duetime._model.names import did_you_mean

_FOR_DJANGO = "For a Django project, run `python manage.py duetime worker`, which sets Django up."


def load_app(path: str) -> App:
    """An error inside the user's module is theirs to see, so it passes through."""
    try:
        import_includes((app := _find_app(path))._core)
    except Exception as error:
        is_djangos = type(error).__module__ == "django.core.exceptions"
        is_misplaced = isinstance(error, InvalidInput) and os.path.exists("manage.py")
        if "duetime.django._loaded" in path or not (is_djangos or is_misplaced):
            raise
        raise InvalidInput(f"{error} {_FOR_DJANGO}") from None
    return app


def _find_app(path: str) -> App:
    module_name, _, attribute = path.partition(":")
    if not (
        attribute and all(part.isidentifier() or "-" in part for part in module_name.split("."))
    ):
        raise InvalidInput(f"APP is module:attribute, as in tasks:app, not {brief(path)}.")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        advice = did_you_mean(module_name, [each.name for each in pkgutil.iter_modules(["."])])
        raise InvalidInput(
            f"There is no module {module_name!r} to import from {os.getcwd()}. {advice}".rstrip()
            + " Give it as in an import, without .py, and run duetime from the project's folder."
        ) from None
    found: object = module
    for name in attribute.split("."):
        found = getattr(found, name, None)
    if not isinstance(found, App):
        apps = [name for name, value in vars(module).items() if type(value) is App]
        advice = f" Try {module_name}:{apps[0]}." if apps else ""
        raise InvalidInput(
            f"Module {module_name!r} has no duetime App named {attribute!r}.{advice}"
        )
    return found
