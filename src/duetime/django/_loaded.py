"""What a worker process imports: Django set up, with every app's tasks declared."""

import django

from duetime.django._project import project_app

django.setup()
app = project_app()
