"""The project's one App."""

import inspect
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from duetime import App, InvalidInput
from duetime._model.names import check_known
from duetime.django._caches import lend_caches
from duetime.django._connections import close_stale_connections


def app_options() -> dict[str, Any]:
    options = getattr(settings, "DUETIME", {})
    if not isinstance(options, dict):  # not shown, as it may be a URL with a password
        raise ImproperlyConfigured('DUETIME: give a dict of App\'s arguments, as {"url": ...}.')
    return dict(options)


@cache
def project_app() -> App:
    options = app_options()
    if isinstance(path := options.get("lifespan"), str):
        # Late, since the lifespan's module may well import the app.
        options["lifespan"] = lambda: import_string(path)()
    try:
        check_known(options, inspect.signature(App).parameters.keys(), "an argument of App")
        app = App(**options)
    except InvalidInput as error:
        raise ImproperlyConfigured(f"DUETIME: {error}") from None
    app.middleware(close_stale_connections)
    app.middleware(lend_caches)
    return app
