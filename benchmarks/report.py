"""The table of figures, and the ratios that duetime aims for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from benchmarks.measures import STEADY_RATES, Figures
from benchmarks.peers import BULLMQ, DUETIME, PEERS

Results = dict[str, Figures]  # by peer

HIGHER_IS_BETTER = {
    "drain",
    "drain_async",
    "drain_sync",
    "serial",
    "bulk",
    "chain",
    "busy_rate",
    "processes",
    "cores",
    "steps",
    "steps_async",
    "steps_sync",
}
TABLES = [
    {
        "drain": "Drain, jobs/s",
        "drain_sync": "Plain `def`, jobs/s",
        "serial": "Enqueue, /s",
        "bulk": "Bulk, /s",
        "chain": "Chain, jobs/s",
        "memory": "Bytes/job",
    },
    {
        "lateness_p50": "Lateness p50",
        "lateness": "Lateness p99",
        "burst": "Burst",
        "immediate": "Immediate p99",
        "retry": "Retry p99",
    },
    {
        f"{figure}{part}": f"{title}, {whose}"
        for figure, title in [
            *((f"steady_{n}", f"{n:,}/s") for n in STEADY_RATES),
            ("busy", "Busy"),
        ]
        for part, whose in [("_server", "server"), ("", "both")]
    },
    {
        "steps_async": "Async steps/s",
        "steps_sync": "Plain `def` steps/s",
        "signal_p50": "Signal p50",
        "signal": "Signal p99",
    },
]
OTHERS = [peer.name for peer in PEERS if peer is not DUETIME]
PYTHON = [name for name in OTHERS if name != BULLMQ.name]


def keep_best(figures: Figures, new: Figures) -> None:
    for name, value in new.items():
        for key in (
            {name, name.partition("_")[0]} if name.startswith(("drain_", "steps_")) else {name}
        ):
            better = max if key in HIGHER_IS_BETTER else min
            figures[key] = better(value, figures.get(key, value))


@dataclass
class Target:
    title: str
    value: Callable[[Results], float]
    goal: float
    unit: str = "x"
    is_ceiling: bool = False


def ahead(figure: str, peers: Iterable[str], ours: str | None = None) -> Callable[[Results], float]:
    """How many times better duetime's figure, or its figure `ours`, is than the best peer's."""

    def ratio(results: Results) -> float:
        theirs = [results[peer][figure] for peer in peers if figure in results.get(peer, {})]
        own_value = results[DUETIME.name][ours or figure]
        return own_value / max(theirs) if figure in HIGHER_IS_BETTER else min(theirs) / own_value

    return ratio


def own(figure: str, divided_by: str | None = None) -> Callable[[Results], float]:
    def value(results: Results) -> float:
        figures = results[DUETIME.name]
        return figures[figure] / (figures[divided_by] if divided_by else 1)

    return value


def at_most(title: str, value: Callable[[Results], float], goal: float, unit: str = "x") -> Target:
    return Target(title, value, goal, unit, is_ceiling=True)


NODE = [BULLMQ.name]
CAREFUL = [peer.name for peer in PEERS if peer is not DUETIME and not peer.acknowledges_first]
TARGETS = [
    Target(
        "Drain of `async def`, against the fastest peer", ahead("drain", OTHERS, "drain_async"), 2
    ),
    Target(
        "No-op jobs with `process=True`, against Celery's prefork pool",
        ahead("processes", ["celery"]),
        2,
    ),
    Target("Cores that computing jobs with `process=True` use, of two", own("cores"), 1.8, ""),
    Target("Drain of plain `def`, against the fastest peer's", ahead("drain_sync", PYTHON), 1.5),
    *(
        Target(f"Server time at {n:,} jobs/s, against BullMQ", ahead(f"steady_{n}_server", NODE), 2)
        for n in STEADY_RATES
    ),
    Target("Server time when busy, against BullMQ", ahead("busy_server", NODE), 1),
    *(
        Target(
            f"Server and worker time at {n:,} jobs/s, against the best peer",
            ahead(f"steady_{n}", OTHERS),
            2,
        )
        for n in STEADY_RATES
    ),
    Target(
        "Drain under the supervisor, against without", own("with_supervised", "with_plain"), 0.9
    ),
    Target("Drain with statistics, against without", own("with_plain", "with_no_statistics"), 0.95),
    Target("Drain with a key, against plain", own("with_key", "with_plain"), 0.5),
    Target(
        "Drain with a limit that is not binding, against plain",
        own("with_limit", "with_plain"),
        0.5,
    ),
    Target("Drain with a timeout, against plain", own("with_timeout", "with_plain"), 0.5),
    Target("Drain in order, against the fastest peer", ahead("drain", OTHERS, "with_order"), 0.5),
    Target(
        "Drain with two limits, against the fastest peer",
        ahead("drain", OTHERS, "with_two_limits"),
        0.5,
    ),
    Target("Steps, against DBOS", ahead("steps", OTHERS), 20),
    Target("Signal to resumed job p99, against DBOS", ahead("signal", OTHERS), 5),
    Target("Bulk enqueue, against the fastest peer", ahead("bulk", OTHERS), 2.5),
    Target("Bulk enqueue over HTTP, against in Python", own("http_bulk", "python_bulk"), 0.33),
    Target("One async enqueue at a time, against the fastest peer", ahead("serial", OTHERS), 1),
    Target(
        "One sync enqueue at a time, against the fastest peer",
        ahead("serial", OTHERS, "serial_sync"),
        1,
    ),
    Target("100 coroutines enqueueing, against one", own("together", "serial"), 5),
    Target("Lateness p50, against the best tuned peer", ahead("lateness_p50", OTHERS), 2),
    Target("Lateness p99, against the best tuned peer", ahead("lateness", OTHERS), 1.5),
    at_most("Jobs that started early", own("early"), 0, ""),
    at_most(
        "Lateness p99 during a backfill, against without",
        own("lateness_backfill", "lateness_alone"),
        2,
    ),
    at_most(
        "Lateness p99 while `process=True` jobs fill both cores",
        own("lateness_computing"),
        10,
        " ms",
    ),
    at_most(
        "Lateness p99 with a million jobs held by a limit",
        own("lateness_held", "lateness_alone"),
        2,
    ),
    at_most(
        "Lateness p99 with five million jobs waiting", own("lateness_waiting", "lateness_alone"), 2
    ),
    *(
        at_most(f"Lateness p99 with a million jobs {doing}", own(figure, "lateness_alone"), 2)
        for figure, doing in [
            ("lateness_receiving", "waiting for a signal"),
            ("lateness_in_line", "in line behind one value"),
        ]
    ),
    at_most("Lateness p99 at 20,000 jobs/s", own("lateness_busy", "lateness_alone"), 2),
    Target("10,000 due at once, against the best peer", ahead("burst", OTHERS), 4),
    Target("Retry p99, against the best peer", ahead("retry", OTHERS), 2),
    Target("Enqueue to start p99, against the best peer", ahead("immediate", OTHERS), 1),
    Target(
        "Recovery of a killed process, against BullMQ",
        ahead("recovery_worker", NODE, "recovery_process"),
        2,
    ),
    Target("Recovery of a killed worker, against BullMQ", ahead("recovery_worker", NODE), 2),
    at_most("Server memory for a delayed job", own("memory"), 250, " bytes"),
    Target(
        "The same, against the leanest peer that acknowledges last", ahead("memory", CAREFUL), 1.2
    ),
    Target(
        "Synchronized backfill, against the fastest Python drain",
        ahead("drain", PYTHON, "synchronized"),
        2,
    ),
    Target(
        "Serial backfill, against the fastest Python chain",
        ahead("chain", PYTHON, "serial_backfill"),
        1,
    ),
    at_most(
        "Time to start ten million windows, against ten", own("start_large_ms", "start_small_ms"), 2
    ),
    at_most(
        "Memory for ten million windows, against ten",
        own("start_large_bytes", "start_small_bytes"),
        2,
    ),
    at_most(
        "Memory for the coverage of ten million windows, against ten",
        own("coverage_large_bytes", "coverage_small_bytes"),
        2,
    ),
    at_most(
        "The page of a year of 5-minute windows, 1,000 failed", own("year_page_ms"), 100, " ms"
    ),
    at_most(
        "Cost of a firing with 100,000 rules, against 1,000",
        own("firing_us_100000", "firing_us_1000"),
        2,
    ),
    at_most("Of 100,000 rules of a minute, those with a gap", own("rules_with_gaps"), 0, ""),
    at_most("The worst page with a million jobs, against a thousand", own("page_cost_ratio"), 2),
    at_most(
        "Server time per job, with ten times the backlog", own("cost_backlog", "cost_base"), 1.25
    ),
    at_most("The same, with ten times the idle queues", own("cost_queues", "cost_base"), 1.25),
    at_most("The same, with ten times the workers", own("cost_workers", "cost_base"), 1.25),
    at_most(
        "The same for 500 delayed jobs a second",
        own("cost_timed_twenty_workers", "cost_timed_two_workers"),
        1.25,
    ),
    at_most("The longest script, with 10,000 of anything", own("longest_script"), 10, " ms"),
    at_most("An idle worker's processor time", own("idle_percent"), 1, "%"),
    at_most("An idle worker's calls to the server", own("idle_calls"), 3, "/s"),
]


def show(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def figures_tables(results: Results) -> str:
    measured = {name for figures in results.values() for name in figures}
    return "\n\n".join(_figures_table(results, each) for each in TABLES if measured & each.keys())


def _figures_table(results: Results, columns: dict[str, str]) -> str:
    rows = [
        [peer.title, *(show(figures[name]) if name in figures else "-" for name in columns)]
        for peer in PEERS
        if columns.keys() & (figures := results.get(peer.name, {})).keys()
    ]
    return _table(["Queue", *columns.values()], rows)


def targets_table(results: Results) -> str:
    rows = []
    for target in TARGETS:
        try:
            value = target.value(results)
        except (KeyError, ValueError):  # what it compares was not part of this run
            continue
        is_met = value <= target.goal if target.is_ceiling else value >= target.goal
        goal = f"{'at most' if target.is_ceiling else 'at least'} {target.goal:g}{target.unit}"
        rows.append([target.title, show(value) + target.unit, goal, "yes" if is_met else "NO"])
    return _table(["Measure", "Result", "Goal", "Met"], rows)
