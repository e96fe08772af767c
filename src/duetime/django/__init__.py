"""duetime in a Django project. Add "duetime.django" to INSTALLED_APPS.

`app` is the project's `App`, made from the DUETIME setting. `DuetimeBackend` serves `django.tasks`.
"""

from typing import TYPE_CHECKING

__all__ = ["DuetimeBackend", "app"]

if TYPE_CHECKING:
    from duetime import App
    from duetime.django._backend import DuetimeBackend

    app: App
else:

    def __getattr__(name: str) -> object:
        """On demand: `app` needs the settings, and the backend needs Django 6."""
        if name == "app":
            from duetime.django._project import project_app

            return project_app()
        if name == "DuetimeBackend":
            from duetime.django._backend import DuetimeBackend

            return DuetimeBackend
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
