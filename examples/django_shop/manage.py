"""A Django project that uses duetime.

python manage.py migrate
python manage.py duetime dev     # a private server and a worker
python manage.py runserver       # in another terminal
curl -d email=ada@example.com localhost:8000/orders
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line(sys.argv)
