"""The overview's charts, as SVG paths in a box of one unit a period by 100."""

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from duetime import Period
from duetime.web._pages.formats import duration, number

Values = Sequence[float | None]


class Series(NamedTuple):
    name: str
    tone: str
    path: str


class Chart(NamedTuple):
    title: str
    unit: str
    kind: str
    series: list[Series]
    scale: list[str]  # from the top down
    times: list[str]
    hints: list[str]  # one for each period
    is_empty: bool


def charts_of(periods: Sequence[Period]) -> list[Chart]:
    def counts(*outcomes: str) -> Values:
        return [sum(period.outcomes[each] for each in outcomes) for period in periods]

    def seconds(name: str) -> Values:
        return [None if (at := getattr(p, name)) is None else at.total_seconds() for p in periods]

    per = f"per {duration(periods[0].length)}"
    throughput = {("complete", "complete"): counts("complete")}
    failures = {
        ("failed", "failed"): counts("failed", "expired"),
        ("retried", "waiting"): counts("retried"),
    }
    lateness = {
        ("p99", "scheduled"): seconds("lateness_p99"),
        ("p50", "running"): seconds("lateness_p50"),
    }
    return [
        _chart(periods, "Throughput", f"jobs {per}", "bars", throughput),
        _chart(periods, "Failures", f"attempts {per}", "bars", failures),
        _chart(periods, "Lateness", "due to start", "lines", lateness),
    ]


def _chart(
    periods: Sequence[Period],
    title: str,
    unit: str,
    kind: str,
    data: dict[tuple[str, str], Values],
) -> Chart:
    columns = [[value or 0 for value in column] for column in zip(*data.values(), strict=True)]
    show: Callable[[float], str]
    if kind == "bars":
        highest = max(map(sum, columns))
        top, show = _round_up(max(highest, 2)), number
        paths = [_bars(columns, layer, top) for layer in range(len(data))]
    else:
        highest = max(map(max, columns))
        top, show = _round_up(max(highest, 0.002)), lambda s: duration(timedelta(seconds=s))
        paths = [_line(values, top) for values in data.values()]
    names = [name for name, _ in data]
    hints = [
        f"{period.start:%H:%M} UTC: "
        + ", ".join(f"{name} {show(value)}" for name, value in zip(names, column, strict=True))
        for period, column in zip(periods, columns, strict=True)
    ]
    return Chart(
        title,
        unit,
        kind,
        [Series(*key, path) for key, path in zip(data, paths, strict=True)],
        [show(top), show(top / 2), "0"],
        [f"{periods[0].start:%H:%M}", f"{periods[len(periods) // 2].start:%H:%M}", "now"],
        hints,
        not highest,
    )


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)


def _bars(columns: Sequence[Sequence[float]], layer: int, top: float) -> str:
    """Each layer stands on those before it, and the least count still shows."""
    path = ""
    for x, column in enumerate(columns):
        *below, height = (value and max(100 * value / top, 1.5) for value in column[: layer + 1])
        if height:
            path += f"M{x + 0.14:.2f} {100 - sum(below):.1f}v-{height:.1f}h.72v{height:.1f}z"
    return path


def _line(values: Values, top: float) -> str:
    """It breaks where no job started. "h0" makes a lone point a dot."""
    return "".join(
        f"{'M' if not x or values[x - 1] is None else 'L'}{x + 0.5} {100 - 100 * value / top:.1f}h0"
        for x, value in enumerate(values)
        if value is not None
    )
