from datetime import timedelta

from django.test import TransactionTestCase

from duetime.django import app
from duetime.testing import harness
from newsletter.tasks import audience
from orders.models import Order


class NewsletterTests(TransactionTestCase):
    def test_the_audience_is_counted_when_the_task_runs(self):
        t = self.enterContext(harness(app))
        result = audience.using(run_after=t.now + timedelta(hours=1)).enqueue("example.com")
        Order.objects.create(email="ada@example.com")
        t.advance("1h")
        result.refresh()
        self.assertEqual(result.return_value, 1)
