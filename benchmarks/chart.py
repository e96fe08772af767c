"""The headline figures as a picture for the docs."""

from html import escape

from benchmarks.peers import DUETIME, QUEUES, ROOT
from benchmarks.report import HIGHER_IS_BETTER, Results, show

PATH = ROOT / "docs" / "images" / "benchmarks.svg"
PANELS = {
    "drain": "Jobs drained a second",
    "lateness": "Lateness p99, ms (less is better)",
    "burst": "10,000 due at once, ms (less is better)",
}
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 330, 120, 150, 22


def _panel(results: Results, figure: str, left: int) -> list[str]:
    rows = [(results[p.name][figure], p) for p in QUEUES if figure in results[p.name]]
    rows.sort(key=lambda row: row[0], reverse=figure in HIGHER_IS_BETTER)
    largest = max(value for value, _ in rows)
    parts = [f'<text x="{left}" y="24" font-weight="bold">{escape(PANELS[figure])}</text>']
    for number, (value, peer) in enumerate(rows):
        top, start = 38 + number * ROW_HEIGHT, left + LABEL_WIDTH
        width, colour = (
            max(BAR_WIDTH * value / largest, 1),
            "#4f52e0" if peer is DUETIME else "#b4bac6",
        )
        parts += [
            f'<text x="{left}" y="{top + 12}">{escape(peer.title)}</text>',
            f'<rect x="{start}" y="{top}" width="{width:.0f}" height="15" fill="{colour}"/>',
            f'<text x="{start + width + 5:.0f}" y="{top + 12}">{show(value)}</text>',
        ]
    return parts


def draw(results: Results) -> None:
    size = f'width="{PANEL_WIDTH * len(PANELS) + 16}" height="{len(QUEUES) * ROW_HEIGHT + 46}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        *(
            part
            for n, figure in enumerate(PANELS)
            for part in _panel(results, figure, 14 + n * PANEL_WIDTH)
        ),
        "</svg>\n",
    ]
    PATH.write_text("\n".join(lines))
