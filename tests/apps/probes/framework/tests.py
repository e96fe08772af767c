"""What Django's reference promises of a backend."""

from datetime import UTC, datetime, timedelta

from django.tasks import default_task_backend, signals, task_backends
from django.tasks.exceptions import (
    InvalidTask,
    InvalidTaskBackend,
    TaskResultDoesNotExist,
    TaskResultMismatch,
)
from django.test import TransactionTestCase, modify_settings, override_settings
from django.utils.safestring import mark_safe

from duetime.django import app
from duetime.testing import harness
from orders.models import Order
from probes.framework import tasks
from probes.framework.tasks import Declined, decline, echo
from probes.tasks import query

START = datetime(2027, 1, 4, tzinfo=UTC)


class BackendTests(TransactionTestCase):
    def setUp(self):
        self.t = self.enterContext(harness(app, now=START))

    def finished(self, result, after=0):
        self.t.advance(after)
        result.refresh()
        return result

    def test_a_result_goes_from_ready_to_successful(self):
        result = echo.enqueue(1, (2, 3), name=mark_safe("text"))
        enqueued_at = result.enqueued_at
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert len(result.id) < 64 and echo.get_result(result.id) == result
        self.finished(result)
        assert (result.status, result.attempts, result.errors) == ("SUCCESSFUL", 1, [])
        assert result.return_value == [[1, [2, 3]], {"name": "text"}]
        assert result.started_at == result.last_attempted_at == result.finished_at == START
        assert result.enqueued_at == enqueued_at

    def test_using_sets_the_time_queue_and_priority(self):
        later = echo.using(run_after=START + timedelta(hours=1), queue_name="mail", priority=7)
        result = later.enqueue()
        (job,) = self.t.enqueued(echo.module_path)
        assert (job.queue, job.priority, job.due_at) == ("mail", 7, later.run_after)
        assert default_task_backend.get_result(result.id).task == later
        assert not self.finished(result, after="59m").is_finished
        assert self.finished(result, after="1m").is_finished

    @override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    def test_without_time_zones_times_are_local(self):
        ten_in_tokyo = datetime(2027, 1, 4, 10)
        result = echo.using(run_after=ten_in_tokyo).enqueue()
        assert self.finished(result, after="1h").started_at == ten_in_tokyo

    async def test_async_tasks_and_methods(self):
        await Order.objects.acreate()
        result = await tasks.count_orders.aenqueue()
        await self.t.adrain()
        assert (await tasks.count_orders.aget_result(result.id)).return_value == 1

    def test_a_failure_is_final_and_gives_its_class(self):
        for task, kind in ((decline, Declined), (tasks.unstorable, TypeError)):
            with self.assertLogs("django.tasks", "ERROR"):
                result = self.finished(task.enqueue(), after="1h")
            assert (result.status, result.attempts) == ("FAILED", 1)
            assert [error.exception_class for error in result.errors] == [kind]
            assert f"{kind.__name__}: " in result.errors[0].traceback

    def test_a_cancelled_job_has_failed(self):
        result = echo.enqueue()
        app.jobs.get(result.id).cancel()
        assert self.finished(result).status == "FAILED"

    def test_options_give_retries_and_the_context_counts_them(self):
        result = self.finished(tasks.second_time.enqueue())
        assert (result.status, result.errors[0].exception_class) == ("READY", Declined)
        assert self.finished(result, after="1m").return_value == [result.id, "RUNNING"]
        assert (result.attempts, result.backend) == (2, "patient")

    def test_signals_are_sent_in_order(self):
        heard = []

        def listen(signal, task_result, **_):
            heard.append((signal, task_result.id, task_result.status))

        sent = (signals.task_enqueued, signals.task_started, signals.task_finished)
        for signal in sent:
            signal.connect(listen)
            self.addCleanup(signal.disconnect, listen)
        for task, ending in ((echo, "SUCCESSFUL"), (decline, "FAILED")):
            heard.clear()
            result = self.finished(task.enqueue())
            assert heard == [*zip(sent, [result.id] * 3, ("READY", "RUNNING", ending), strict=True)]

    def test_what_django_refuses_is_not_stored(self):
        with self.assertRaises(TypeError):
            echo.enqueue(START)
        with self.assertRaises(InvalidTask):
            echo.using(queue_name="unlisted")
        assert self.t.enqueued() == []

    def test_other_ids_have_no_result(self):
        for result_id in ("123", "", "no such\nid", query.enqueue().id):
            with self.assertRaises(TaskResultDoesNotExist):
                echo.get_result(result_id)
        with self.assertRaises(TaskResultMismatch):
            decline.get_result(echo.enqueue().id)

    def test_bad_settings_are_named(self):
        with modify_settings(INSTALLED_APPS={"remove": "duetime.django"}):
            assert [error.id for error in default_task_backend.check()] == ["duetime.E001"]
        misspelt = {"BACKEND": "duetime.django.DuetimeBackend", "OPTIONS": {"retrys": 1}}
        with (
            override_settings(TASKS={"default": misspelt}),
            self.assertRaisesMessage(InvalidTaskBackend, "Did you mean 'retries'?"),
        ):
            task_backends["default"]
