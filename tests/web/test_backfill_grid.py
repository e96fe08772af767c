import pytest

from duetime.web._pages.grid import grid_of


def plan(app, *rules):
    for rule_id, every, _ in rules:
        app.rules.put(rule_id, task="window", every=every, live=False)
    return app.backfills.plan([{"rule_id": rule_id, **span} for rule_id, _, span in rules])


def test_a_longer_window_spans_the_shorter_ones_and_a_late_rule_starts_late(app):
    days = {"start": "2023-03-13", "end": "2023-03-15"}
    late = {"start": "2023-03-14", "end": "2023-03-15"}
    grid = grid_of(plan(app, ("a", "12h", days), ("b", "1d", days), ("c", "12h", late)))
    assert {name: [(c.left, c.width) for c in row] for name, row in grid.rows.items()} == {
        "a": [(0, 25), (25, 25), (50, 25), (75, 25)],
        "b": [(0, 50), (50, 50)],
        "c": [(50, 25), (75, 25)],
    }


def test_a_million_windows_are_a_few_cells_that_zoom_down_to_one(app):
    years = {"start": "2020-01-01", "end": "2022-01-01"}
    apart = {"ranges": [{"start": "2020-01-01", "end": "2020-02-01"}, {"start": "2021-06-01"}]}
    schedules = plan(app, ("a", "1m", years), ("b", "1h", apart))
    grid = grid_of(schedules)
    for rule_id, row in grid.rows.items():
        assert len(row) <= 96 and sum(cell.size for cell in row) == len(schedules[rule_id])
    assert sum(cell.width for cell in grid.rows["a"]) == pytest.approx(100, abs=0.1)
    while grid.front.size > 1:
        grid = grid_of(schedules, grid.front.first, grid.front.last)
    assert grid.front.first == schedules["a"][0].run_at
