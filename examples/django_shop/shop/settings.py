import secrets

import django

DEBUG = True
TIME_ZONE = "UTC"
SECRET_KEY = secrets.token_urlsafe()  # nothing here is signed for longer than a process lives
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}}

INSTALLED_APPS = ["duetime.django", "orders"]
DUETIME = {"namespace": "shop"}

if django.VERSION >= (6, 0):
    INSTALLED_APPS += ["newsletter"]

TASKS = {"default": {"BACKEND": "duetime.django.DuetimeBackend"}}
