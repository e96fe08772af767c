"""`/metrics` and `/healthz`"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector
from starlette.responses import Response

from duetime import App, DuetimeError, QueueInfo, QueueTotals, ServerUnavailable, TaskTotals, Totals
from duetime._model.stats import OUTCOMES, TRIMMED
from duetime._store.stats import OTHER, read_first_tasks
from duetime.web._routing import Routes, Visit

_MOST_QUEUES, _MOST_TASKS, _MOST_RULES = 50, 100, 100
_DEPTHS = ("scheduled", "ready", "waiting", "running")
_LABELS = ("duetime_namespace", "queue")  # Kubernetes' scrapers take "namespace" for their own

routes = Routes()


@routes.add("GET", "/metrics")
def metrics(visit: Visit) -> Response:
    return Response(generate_latest(_Namespace(visit.app)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@routes.add("GET", "/healthz", is_public=True)
def health(visit: Visit) -> dict[str, str]:
    try:
        visit.app.stats.totals()
    except DuetimeError:  # anybody may ask, so the server's address stays out of the answer
        raise ServerUnavailable("The server does not answer.") from None
    return {"status": "ok"}


class _Namespace(Collector):
    def __init__(self, app: App) -> None:
        self._app = app

    def collect(self) -> Iterator[Metric]:
        totals = self._app.stats.totals()
        yield from self._depths(totals)
        yield from self._counters("duetime_job", "queue", ((q, q.outcomes) for q in totals.queues))
        tasks = self._app._core.store.run(read_first_tasks(_MOST_TASKS))
        counted = ((task, {each: getattr(task, each) for each in OUTCOMES}) for task in tasks)
        yield from self._counters("duetime_task_job", "task", counted)
        yield self._unwell_rules()
        yield self._trimmed(totals)
        workers = self._app.workers.list()
        for name, meaning, value in (
            ("workers", "Worker processes.", len(workers)),
            ("worker_slots", "Jobs that they can run.", sum(w.concurrency for w in workers)),
            ("failed_jobs", "Failed jobs that are kept.", totals.failed_jobs),
            ("rules", "Rules.", totals.rules),
            ("rules_with_gaps", "Rules that have a gap.", totals.rules_with_gaps),
            ("rules_failing", "Rules whose last run failed.", totals.failing_rules),
            ("rules_late", "Rules whose due window is not done in time.", totals.late_rules),
            ("backfills_running", "Backfill groups that run.", totals.running_groups),
            ("backfills_paused", "Backfill groups that are paused.", totals.paused_groups),
        ):
            gauge = GaugeMetricFamily(f"duetime_{name}", meaning, labels=_LABELS[:1])
            gauge.add_metric([self._app.namespace], value)
            yield gauge

    def _trimmed(self, totals: Totals) -> Metric:
        counter = CounterMetricFamily(
            "duetime_trimmed_early", "What has gone before its age.", labels=(_LABELS[0], "kind")
        )
        counts = {each.kind: each.count for each in totals.trimmed}
        for kind in TRIMMED:
            counter.add_metric([self._app.namespace, kind], counts.get(kind, 0))
        return counter

    def _unwell_rules(self) -> Metric:
        gauge = GaugeMetricFamily(
            "duetime_rule_unhealthy",
            f"1 for each rule that is not ok, for {_MOST_RULES} at most.",
            labels=(_LABELS[0], "rule", "health"),
        )
        for rule in self._app.rules._unwell(_MOST_RULES):
            gauge.add_metric([self._app.namespace, rule.id, rule.health], 1)
        return gauge

    def _depths(self, totals: Totals) -> Iterator[Metric]:
        # A queue that has drained reads 0, rather than vanishing from under an alert.
        by_label: dict[str, list[QueueInfo]] = defaultdict(list)
        by_label.update({queue.name: [] for queue in totals.queues})
        for queue in self._app.queues.list():
            has_room = queue.name in by_label or len(by_label) < _MOST_QUEUES
            by_label[queue.name if has_room else OTHER].append(queue)

        depth = GaugeMetricFamily(
            "duetime_queue_jobs", "Unfinished jobs.", labels=(*_LABELS, "status")
        )
        wait = GaugeMetricFamily(
            "duetime_queue_oldest_wait_seconds", "The oldest ready job's wait.", labels=_LABELS
        )
        paused = GaugeMetricFamily("duetime_queue_paused", "1 if it is paused.", labels=_LABELS)
        for name, queues in by_label.items():
            labels = [self._app.namespace, name]
            for status in _DEPTHS:
                depth.add_metric([*labels, status], sum(getattr(q, status) for q in queues))
            wait.add_metric(labels, max((q.lateness.total_seconds() for q in queues), default=0))
            paused.add_metric(labels, any(q.paused for q in queues))
        yield from (depth, wait, paused)

    def _counters(
        self,
        prefix: str,
        label: str,
        parts: Iterable[tuple[QueueTotals | TaskTotals, dict[str, int]]],
    ) -> Iterator[Metric]:
        names = (_LABELS[0], label)
        outcomes = CounterMetricFamily(
            f"{prefix}s", "Jobs that ended, and retries.", labels=(*names, "outcome")
        )
        lateness = HistogramMetricFamily(
            f"{prefix}_lateness_seconds", "From a job's due time to its start.", labels=names
        )
        duration = HistogramMetricFamily(
            f"{prefix}_duration_seconds", "How long an attempt ran.", labels=names
        )
        for part, counts in parts:
            labels = [self._app.namespace, part.name]
            for outcome, count in counts.items():
                outcomes.add_metric([*labels, outcome], count)
            for family, histogram in ((lateness, part.lateness), (duration, part.duration)):
                bounds = [*map(str, histogram.bounds), "+Inf"]
                buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
                family.add_metric(labels, buckets, histogram.sum)
        yield from (outcomes, lateness, duration)
