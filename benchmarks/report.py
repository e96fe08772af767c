"""The table of figures, and the ratios that duetime aims for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from benchmarks.measures import Figures
from benchmarks.peers import BULLMQ, DUETIME, PEERS

Results = dict[str, Figures]  # by peer

HIGHER_IS_BETTER = {"drain", "drain_async", "drain_sync", "serial", "bulk"}
COLUMNS = {
    "drain": "Drain, jobs/s",
    "serial": "Enqueue, /s",
    "bulk": "Bulk, /s",
    "lateness": "Lateness p99, ms",
    "burst": "Burst, ms",
    "immediate": "Immediate p99, ms",
    "retry": "Retry p99, ms",
    "memory": "Bytes/job",
}
OTHERS = [peer.name for peer in PEERS if peer is not DUETIME]
PYTHON = [name for name in OTHERS if name != BULLMQ.name]


def keep_best(figures: Figures, new: Figures) -> None:
    for name, value in new.items():
        for key in {name, "drain"} if name.startswith("drain_") else {name}:
            better = max if key in HIGHER_IS_BETTER else min
            figures[key] = better(value, figures.get(key, value))


@dataclass
class Target:
    title: str
    value: Callable[[Results], float]
    goal: float
    unit: str = "x"
    is_ceiling: bool = False


def ahead(figure: str, peers: Iterable[str]) -> Callable[[Results], float]:
    """How many times better duetime is than the best of these peers."""

    def ratio(results: Results) -> float:
        theirs = [results[peer][figure] for peer in peers if figure in results.get(peer, {})]
        ours = results[DUETIME.name][figure]
        return ours / max(theirs) if figure in HIGHER_IS_BETTER else min(theirs) / ours

    return ratio


def own(figure: str) -> Callable[[Results], float]:
    return lambda results: results[DUETIME.name][figure]


TARGETS = [
    Target("Drain, against the fastest Python peer", ahead("drain", PYTHON), 5),
    Target("Drain, against BullMQ", ahead("drain", [BULLMQ.name]), 1),
    Target("Bulk enqueue, against BullMQ", ahead("bulk", [BULLMQ.name]), 2),
    Target("Lateness p99, against the best tuned peer", ahead("lateness", OTHERS), 2),
    Target("Jobs that started early", own("early"), 0, "", is_ceiling=True),
    Target("10,000 due at once, against BullMQ", ahead("burst", [BULLMQ.name]), 2),
    Target("Server memory for a delayed job", own("memory"), 250, " bytes", is_ceiling=True),
]


def show(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def figures_table(results: Results) -> str:
    rows = [
        [peer.title, *(show(figures[name]) if name in figures else "-" for name in COLUMNS)]
        for peer in PEERS
        if (figures := results.get(peer.name))
    ]
    return _table(["Queue", *COLUMNS.values()], rows)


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
