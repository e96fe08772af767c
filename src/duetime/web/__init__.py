"""The dashboard, the HTTP API and the metrics, as one ASGI app. It needs the `standard` extra."""

from duetime._model.errors import DuetimeError

try:
    from duetime.web._site import create_app
except ModuleNotFoundError as error:
    raise DuetimeError(
        f"The web side needs {error.name}, which comes with duetime's `standard` extra. "
        'Install "duetime[standard]".'
    ) from error

__all__ = ["create_app"]
