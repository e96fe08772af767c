"""What Django runs at start-up."""

import sys

import django
from django.apps import AppConfig, apps
from django.utils.module_loading import autodiscover_modules

from duetime._client.tasks import include_imported
from duetime.django._project import project_app


class DuetimeConfig(AppConfig):
    """Imports each installed app's tasks.py, and includes any `Tasks` in it."""

    name = "duetime.django"
    label = "duetime"

    def ready(self) -> None:
        autodiscover_modules("tasks")
        packages = tuple(f"{config.name}.tasks." for config in apps.get_app_configs())
        modules = [name for name in list(sys.modules) if f"{name}.".startswith(packages)]
        include_imported(project_app()._core, modules)
        if django.VERSION[0] >= 6:
            from duetime.django._backend import declare_tasks_of_other_backends

            declare_tasks_of_other_backends()
