import sqlite3
from contextlib import suppress

from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase

from duetime.django import app
from duetime.testing import harness
from orders.models import Order
from probes.tasks import (
    backends_used,
    connections_used,
    count_orders,
    look_up,
    query,
    query_async,
    use_cache,
)
from support.waiting import wait_until


def is_closed(connection):
    try:
        connection.cursor()
    except sqlite3.ProgrammingError:
        return True
    return False


class PlainTaskTests(TransactionTestCase):
    def setUp(self):
        self.t = self.enterContext(harness(app))

    def insert_and_enqueue(self):
        Order.objects.create(pk=42, email="ada@example.com")
        transaction.on_commit(look_up.bind(42).enqueue)
        transaction.on_commit(look_up.using(delay="50ms").bind(42).enqueue)
        self.t.advance("500ms")

    def test_jobs_enqueued_on_commit_see_the_row(self):
        with transaction.atomic():
            self.insert_and_enqueue()
            assert self.t.enqueued() == []
        self.t.advance("50ms")
        results = [app.jobs.get(job.id).result(timeout=0) for job in self.t.enqueued()]
        assert results == [("ada@example.com", "the state")] * 2

    def test_a_rollback_enqueues_nothing(self):
        with suppress(ZeroDivisionError), transaction.atomic():
            self.insert_and_enqueue()
            raise ZeroDivisionError
        assert self.t.enqueued() == []

    def test_connections_are_closed_after_each_job(self):
        for task in (query, query_async, query, query_async):
            task.enqueue()
        self.t.drain()
        assert len(set(connections_used)) == 4
        wait_until(lambda: all(map(is_closed, connections_used)))


class InlineTests(TestCase):
    def test_a_job_sees_into_the_tests_transaction(self):
        t = self.enterContext(harness(app, inline=True, raise_errors=True))
        Order.objects.create(pk=42, email="ada@example.com")
        with self.captureOnCommitCallbacks(execute=True):
            transaction.on_commit(count_orders.bind().enqueue)
        t.drain()
        assert app.jobs.get(t.enqueued(count_orders)[0].id).result(0) == Order.objects.count() == 1

    def test_a_missing_row_raises_in_the_test(self):
        t = self.enterContext(harness(app, inline=True, raise_errors=True))
        look_up.enqueue(1)
        with self.assertRaises(Order.DoesNotExist):
            t.drain()


class CacheTests(SimpleTestCase):
    def test_300_jobs_on_4_threads_use_4_backends(self):
        app.enqueue_many(use_cache.bind(n < 4) for n in range(300))
        app.worker(concurrency=4).run(until_idle=True)
        assert (len(backends_used), len(set(backends_used[:4])), len(set(backends_used))) == (
            300,
            4,
            4,
        )
