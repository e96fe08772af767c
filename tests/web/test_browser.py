import math

import pytest
from playwright.sync_api import expect, sync_playwright
from web_support import MARKUP, TWO_DAYS, drain, find_chromium

from duetime.web import create_app
from support.waiting import PATIENCE

pytestmark = pytest.mark.timeout(600)  # the first test may have to install the browser

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(playwright), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, http):
    """It agrees to what it is asked to confirm, and fails on script errors and blocked content."""
    page, faults = browser.new_page(base_url=str(http.base_url), reduced_motion="reduce"), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    page.close()
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_backfill_is_previewed_started_watched_and_mended(app, page, broken):
    page.goto("/backfills")
    page.get_by_role("link", name="New backfill").click()
    for rule_id in ("1", "2"):
        page.check(f"[name=rule_id][value='{rule_id}']")
    page.fill("[name=start]", "2023-03-13 00:00")
    page.fill("[name=end]", "2023-03-15")
    press(page, "Start backfill")
    expect(page.get_by_role("alert")).to_contain_text('"2023-03-13T00:00:00Z"')
    page.fill("[name=start]", "2023-03-13T01:00+01:00")
    press(page, "Preview")
    expect(page.locator(".row .pending")).to_have_count(8)
    assert not list(app.backfills.list())

    press(page, "Start backfill")
    expect(page.get_by_text("It waits for a worker")).to_be_visible()
    for button, status in (("Pause", "paused"), ("Resume", "running")):
        press(page, button)
        expect(page.locator("h1 .badge")).to_have_text(status)
    broken.add("03-14 00")
    drain(app)
    expect(page.locator(".row .complete")).to_have_count(6)

    page.locator(".row .failed").first.click()
    expect(page.locator("details pre")).to_contain_text("ValueError: no data")
    page.get_by_role("link", name="Open its backfill").click()
    broken.clear()
    press(page, "Retry failed")
    expect(page.locator("h1 .badge")).to_have_text("running")
    drain(app)
    expect(page.locator("h1 .badge")).to_have_text("complete")
    expect(page.locator(".row .complete")).to_have_count(8)


def test_failed_jobs_are_retried_alone_ticked_and_by_filter(app, page, broken):
    broken.update("1234")
    jobs = [app.enqueue("echo", [n]) for n in (1, 2, 3, 4)]
    drain(app)
    broken.clear()
    page.goto("/")
    page.get_by_role("link", name="See why").click()
    page.get_by_label(f"Tick job {jobs[0].id}").check()
    press(page, "Retry")
    expect(page.get_by_text("Retried 1 job.")).to_be_visible()

    page.locator(f"a[href$='{jobs[1].id}']").click()
    expect(page.locator("h1 .badge")).to_have_text("failed")
    press(page, "Retry")
    expect(page.locator("h1 .badge")).to_have_text("ready")
    drain(app)
    expect(page.locator("section", has_text="Result").locator("pre")).to_have_text("2")

    page.goto("/jobs?status=failed")
    press(page, "Retry all failed")
    expect(page.get_by_text("Retried 2 jobs.")).to_be_visible()
    drain(app)
    assert [job.result(0) for job in jobs] == [1, 2, 3, 4]


def test_a_gap_is_filled(app, page, gap):
    page.goto("/rules")
    page.get_by_role("link", name="hourly").click()
    expect(page.locator(".coverage .missed")).to_have_count(1)
    press(page, "Fill gaps")
    expect(page.locator(".row .pending")).to_have_count(4)
    drain(app)
    page.get_by_role("link", name="hourly").click()
    expect(page.get_by_text("No gaps")).to_be_visible()


def test_a_refresh_keeps_focus_and_typing_and_ticks(app, page):
    first = app.enqueue("first")
    page.goto("/jobs")
    page.keyboard.press("/")
    page.keyboard.type("half a wo")
    link = page.get_by_role("link", name="first")
    link.focus()
    app.enqueue("second", [math.nan, "żółw🐢"])
    expect(page.locator("tbody tr").first).to_contain_text('"NaN", "żółw🐢"')
    expect(link).to_be_focused()
    expect(page.get_by_label("Search")).to_have_value("half a wo")

    page.get_by_label(f"Tick job {first.id}").check()
    app.enqueue("third")
    for _ in range(2):  # the second shows that the first has been dealt with
        page.wait_for_event("requestfinished")
    assert page.locator("tbody tr").count() == 2
    press(page, "Cancel")
    expect(page.get_by_text("Cancelled 1 job.")).to_be_visible()
    assert first.info().status == "cancelled"


def test_names_stay_text_and_pages_fit_a_phone(app, page, broken):
    name = MARKUP + "w" * 100
    broken.add(repr(name))
    job = app.enqueue("echo", [name], queue=name, key=name, meta={name: name})
    drain(app)
    app.enqueue(name, queue=name)
    app.rules.put(name, task="window", every="12h")
    group = app.backfills.start([TWO_DAYS[0] | {"rule_id": name}])
    page.set_viewport_size({"width": 375, "height": 700})
    for path in (
        *("/", "/queues", "/jobs", f"/jobs/{job.id}"),
        *("/backfills", "/backfills/new", f"/backfills/{group.id}", "/rules"),
    ):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth") == 375, path
    page.get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_contain_text(name)


@pytest.mark.own_server
def test_a_browser_logs_in_and_rides_out_an_outage(page, serve, make_app, server):
    http = serve(create_app(make_app(request_timeout="2s"), auth="sesame"))
    page.goto(f"{http.base_url}/workers")
    page.get_by_label("Token").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No worker is running")).to_be_visible()
    server.stop()
    expect(page.locator("#connection")).to_contain_text(str(server.port))
    server.start()
    expect(page.locator("#connection")).to_be_hidden()
    press(page, "Log out")
    expect(page.get_by_label("Token")).to_be_visible()
