"""The example project, with tasks that look at the integration from the inside."""

import os

from shop.settings import *  # noqa: F403
from shop.settings import DATABASES, INSTALLED_APPS, TASKS

INSTALLED_APPS += ["probes"]
if "newsletter" in INSTALLED_APPS:
    INSTALLED_APPS += ["probes.framework"]
DATABASES["default"] |= {"TEST": {"NAME": "test.sqlite3"}}  # one in memory is never closed
DUETIME = {
    "url": os.environ["SHOP_URL"],
    "namespace": os.environ["SHOP_NAMESPACE"],
    "lifespan": "probes.tasks.lifespan",
    "request_timeout": os.environ.get("SHOP_TIMEOUT", "5s"),
}
TASKS["default"]["QUEUES"] = ["default", "mail"]
TASKS["patient"] = TASKS["default"] | {"OPTIONS": {"retries": 1, "backoff": "1m"}}
TASKS["inline"] = {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}
