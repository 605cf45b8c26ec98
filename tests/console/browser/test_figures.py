"""Every count agrees with the list beneath it, and no figure passes for more than it is."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from fleet import Adaptive, Breaker, Quota
from fleet.coordinator.published_metrics import HISTORY_FIELDS
from tests.console.browser.steps import confirm, in_order, press, row_of, rows, tab, tile
from tests.support.servers import until

pytestmark = pytest.mark.extra

TASKS = """
vision = app.profile("vision", budget=4, executor="thread")

@vision.task(stop_grace=600)
def scan(path):
    fleet.current_job().progress(3, 10)
    note("started")
    hold()
"""


def open_tab(page, name, size):
    tab(page, name).click()
    expect(tab(page, name)).to_have_attribute("aria-current", "page")
    expect(rows(page)).to_have_count(size)


def test_unknown_tasks_are_listed_and_a_cancelled_thread_job_shows_as_stopping(page, visit, project):
    tasks = project.load(TASKS)
    job, other = tasks.scan.submit("a.png"), tasks.scan.submit("b.png")
    for _ in range(5):
        tasks.vision.submit("renamed")
    project.worker("--slots", 3)
    visit("profiles/vision/queued")
    expect(page.locator(".title .badge")).to_have_text("Unknown task")
    until(lambda: tasks.app.metrics()["vision"].unknown == 5)
    open_tab(page, "Queued 5", 5)
    expect(rows(page).filter(has_text="renamed")).to_have_count(5)
    open_tab(page, "Workers 1", 1)
    expect(rows(page)).to_contain_text(in_order("Active", "/3"))

    open_tab(page, "Running 2", 2)
    expect(row_of(page, job)).to_contain_text("3 of 10")
    press(row_of(page, job), "Cancel")
    confirm(page, "Cancel job")
    expect(row_of(page, job)).to_contain_text(in_order("Stopping", "cancelled, but its work goes on"))
    expect(row_of(page, job).get_by_role("button")).to_have_count(0)
    expect(row_of(page, other)).not_to_contain_text("Stopping")
    row_of(page, job).get_by_role("link").click()
    expect(page.locator(".title .badge")).to_have_text("Stopping")
    project.release()
    expect(page.locator(".title .badge")).to_have_text("Cancelled")


def test_failed_breaker_trials_and_delayed_jobs_are_listed_with_when_they_are_due(page, visit, app):
    @app.profile("api", budget=1, breaker=Breaker(min_calls=1, cooldown=0.05)).task(retries=9, retry_delay=0.001)
    def call():
        raise ConnectionError("refused")

    trial = call.submit()
    until(lambda: app.run_one("api") and app.jobs("api", "benched").items)
    later = call.options(delay=2 * 3600 + 630).submit()
    assert app.metrics()["api"].delayed == 2
    visit("profiles/api")
    open_tab(page, "Delayed 2", 2)
    expect(row_of(page, trial)).to_contain_text("ConnectionError refused")
    expect(row_of(page, later)).to_contain_text(re.compile(r"in 2h \d+m"))
    row_of(page, later).get_by_role("link").click()
    expect(page.get_by_label("Facts")).to_contain_text(re.compile(r"Due\d{4}-.* in 2h \d+m"))


def test_slot_holders_and_window_items_have_lists_of_their_own(page, visit, app):
    db = app.profile("db", budget=8)
    digest = db.window(name="digest", quiet=3600, max_wait=3600)(lambda window: None)
    for key in ("acme", "acme", "a/b c"):
        digest.add(key, 1)
    with db.slot(weight=3), db.slot():
        visit("profiles/db")
        expect(tile(page, "Slots")).to_contain_text(in_order("4 of 8", "4 held by slot()"))
        expect(page.locator(".empty")).to_contain_text(in_order("No job is running", "slot() hold 4 slots"))
        open_tab(page, "Slot holders 4", 2)
        open_tab(page, "Queued 0", 0)
        expect(page.locator(".empty")).to_contain_text("Windows have 3 items waiting")
        open_tab(page, "Window items 3", 2)
        expect(rows(page).filter(has_text="acme")).to_contain_text(re.compile(r"digest2.*in (5\dm|1h)"))
        expect(rows(page).filter(has_text="a/b c")).to_have_count(1)
    expect(tab(page, "Slot holders")).to_have_count(0)


def test_expired_jobs_are_no_throughput_and_are_listed(page, visit, site, app):
    task = app.profile("quotes", budget=1).task(name="fetch")(lambda: None)
    task.submit().cancel()
    visit("profiles/quotes")
    expect(tile(page, "Workers")).to_contain_text(re.compile(r"\d desired"))

    def expire_more():
        for job in task.options(deadline=0.01).submit_many([()] * 3):
            job.wait(20)
        return site.read("profiles/quotes")["published"]["expiry_rate"]

    # A rate lasts only a few seconds, so the test keeps it up until the page has shown it.
    until(lambda: expire_more() and "expiring" in tile(page, "Throughput").inner_text())
    expect(tile(page, "Throughput").locator(".value")).to_have_text("0 /s")
    expired = app.metrics()["quotes"].expired
    tile(page, "Succeeded").get_by_role("link", name=f"{expired} expired").click()
    expect(rows(page).filter(has_text="Expired")).to_have_count(min(expired, 25))
    open_tab(page, "Tasks", 1)
    expect(rows(page).locator("td")).to_have_text(["fetch", "0", "0", str(expired), "1", "–"])  # noqa: RUF001


def test_old_and_missing_metrics_do_not_pass_for_the_present(page, visit, site, app):
    site.stop_publishing()
    app.profile("charts", budget=2).submit("scan")
    visit("profiles/charts")
    expect(page.get_by_text("No metrics are published yet")).to_be_visible()
    expect(page.get_by_text("Nothing measured yet")).to_have_count(4)

    wait = tile(page, "Wait, p95")
    site.publish("charts", queue_p95=12, queue_timed_at=time.time() + 7200, desired_workers=7)
    expect(wait.locator(".value")).to_have_text("12 s")
    expect(tile(page, "Workers")).to_contain_text("7 desired")
    site.publish("charts", queue_timed_at=time.time() - 7200)
    expect(wait).to_contain_text(in_order("was 12 s, 2h", "ago"))
    expect(wait.locator(".value")).not_to_contain_text("12")
    site.publish("charts", age=120)
    expect(page.get_by_text("Stale metrics")).to_be_visible()
    expect(tile(page, "Workers")).not_to_contain_text(re.compile(r"\d desired"))

    values = {"queue_p50": 0.25, "queue_p95": 1.5, "workers": 3, "desired_workers": 7, "expiry_rate": 2}
    for ago in (2000, 1995, 20, 15):
        point = values | {"at": round(time.time()) - ago}
        site.published.rpush("{fleet}:history:charts", json.dumps([point.get(name, 0) for name in HISTORY_FIELDS]))
    page.reload()
    workers = page.get_by_role("figure", name="Workers")
    expect(workers.locator(".stroke")).to_have_count(2)
    press(page, "1 hour")
    expect(workers.locator(".stroke")).to_have_count(4)
    workers.locator(".plot").hover()
    expect(workers).to_contain_text(in_order("live 3", "desired 7"))
    expect(page.get_by_role("figure", name="Wait in queue")).to_contain_text(in_order("p50 250 ms", "p95 1.5 s"))
    expect(page.get_by_role("figure", name="Jobs a second")).to_contain_text(in_order("ran 0", "expired 2"))


def test_schedules_busiest_keys_quotas_and_the_adaptive_budget(page, visit, app):
    llm = app.profile("llm", budget=Adaptive(min=4, max=200), quotas={"tokens": Quota(90_000, per=3600)}, key_budget=2)
    ask = llm.task(name="ask", cost={"tokens": 1500})(lambda: None)
    ask.submit()
    app.drain()
    for key, jobs in (("small", 1), ("large", 3)):
        ask.options(key=key).submit_many([()] * jobs)
    llm.set_key("large", budget=7, rate=1 / 600)
    app.schedules.put("acme-report", ask, cron="0 9 1 1 *", timezone="Europe/Paris")

    visit("profiles/llm")
    tile(page, "Slots").get_by_role("link", name="adaptive, 4 to 200").click()
    expect(rows(page).filter(has_text="Adaptive budget")).to_contain_text("From 4 to 200. It is at 4.")
    expect(rows(page).filter(has_text="Quota tokens")).to_contain_text(in_order("90,000 in any 1h", "1,500 of 90,000"))
    open_tab(page, "Schedules", 1)
    expect(rows(page)).to_contain_text(in_order("acme-report", "ask", "0 9 1 1 * Europe/Paris", "in "))
    open_tab(page, "Keys", 2)
    expect(rows(page)).to_contain_text(
        [in_order("large", "3", "0", "7", "0.0017 /s"), in_order("small", "1", "0", "2")]
    )
    page.get_by_role("link", name="large").click()
    expect(page.locator(".summary")).to_contain_text("Found 3 unfinished jobs")
