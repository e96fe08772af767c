"""The dashboard."""

from duetime.web._pages import backfills, entrance, jobs, overview, rules

ENDPOINTS = [
    each for area in (overview, jobs, rules, backfills, entrance) for each in area.routes.endpoints
]
