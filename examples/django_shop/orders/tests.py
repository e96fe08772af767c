from django.test import TransactionTestCase

from duetime.django import app
from duetime.testing import harness
from orders.models import Order


class OrderTests(TransactionTestCase):
    def test_a_receipt_now_and_a_reminder_later(self):
        t = self.enterContext(harness(app))
        self.client.post("/orders", {"email": "ada@example.com"})
        t.drain()
        self.assertTrue(Order.objects.get().has_receipt)
        self.assertFalse(Order.objects.get().was_reminded)
        t.advance("3d")
        self.assertTrue(Order.objects.get().was_reminded)
