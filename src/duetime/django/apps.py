"""What Django runs at start-up."""

import django
from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class DuetimeConfig(AppConfig):
    """Imports each installed app's tasks.py."""

    name = "duetime.django"
    label = "duetime"

    def ready(self) -> None:
        autodiscover_modules("tasks")
        if django.VERSION[0] >= 6:
            from duetime.django._backend import declare_tasks_of_other_backends

            declare_tasks_of_other_backends()
