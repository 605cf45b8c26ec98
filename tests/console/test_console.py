"""The console, in headless Chromium, against a real coordinator."""

import functools
import http.server
import json
import os
import re
import shutil
import threading
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.test_http import TOKEN, Coordinator, hold_the_lead, no_token, publish  # noqa: F401
from tests.support.servers import until

pytestmark = pytest.mark.extra

BROWSERS = (
    *(os.environ.get("CHROMIUM") or "chromium", "chromium-browser", "google-chrome"),
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
MARKUP = "<img src=x onerror=alert(1)><b id=injected>bold</b>"
TASKS = """
vision = app.profile("vision", budget=2, executor="thread")

@vision.task
def scan(path):
    fleet.current_job().progress(3, 10)
    hold()

@vision.task
def parse(text, strict=False):
    if not (HERE / "mended").exists():
        raise ValueError(text + "\\udcff")
"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert program, "these tests need Chromium; scripts/test --all installs it"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """The test fails on a script's error, a breach of the page's policy, or a request that should not be."""
    page = browser.new_page()
    errors, urls = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert [error for error in errors if "Failed to load resource" not in str(error)] == []
    assert len({urlsplit(url).netloc for url in urls}) == 1
    assert not any(TOKEN in url for url in urls)


def visit(page, project, **env):
    coordinator = Coordinator(project, **env)
    page.goto(f"http://{coordinator.place}/")
    return coordinator


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.get_by_role("navigation", name="Lists").get_by_role("link", name=name).click()


def test_running_jobs_workers_and_cancelling(page, project):
    tasks = project.load(TASKS)
    project.worker("--slots", 2)
    jobs = [tasks.scan.submit(f"{number}.png") for number in range(3)]
    visit(page, project)

    summary = page.locator("a.profile")
    expect(summary).to_contain_text(re.compile("Budget full.*2/2 slots.*1 queued"))
    expect(summary.locator(".slots .used")).to_have_count(2)
    expect(page.locator(".remarks")).to_contain_text("The budget is full")
    expect(page.get_by_role("row").filter(has_text="3 of 10")).to_have_count(2)
    expect(page.get_by_role("group", name="Workers")).to_contain_text("1 desired")

    open_tab(page, "Workers")
    expect(page.get_by_role("row").filter(has_text="Active")).to_contain_text("2/2")

    for tab, job in (("Queued", jobs[2]), ("Running", jobs[0])):
        open_tab(page, tab)
        row = page.get_by_role("row").filter(has_text=job.id.partition(":")[2])
        press(row, "Cancel")
        expect(page.get_by_role("dialog")).to_contain_text(job.id)
        press(page, "Cancel job")
        expect(page.locator(".toast")).to_contain_text(f"Cancelled {job.id}")
        assert job.status() == "cancelled"
    project.release()
    expect(page.get_by_text("Nothing is running")).to_be_visible()


def test_pausing_and_the_budget(page, project):
    tasks = project.load(TASKS)
    tasks.scan.submit("a.png")
    visit(page, project)
    expect(page.locator(".remarks")).to_contain_text("No worker is taking its jobs")

    press(page, "Pause")
    expect(page.locator("a.profile")).to_contain_text("Paused")
    assert tasks.app.metrics()["vision"].paused
    press(page, "Resume")
    until(lambda: not tasks.app.metrics()["vision"].paused)

    press(page, "Set budget")
    page.get_by_label("Jobs at once").fill("500")
    page.keyboard.press("Enter")
    expect(page.get_by_role("group", name="Slots", exact=True)).to_contain_text("0 of 500")
    assert tasks.app.metrics()["vision"].budget == 500
    press(page, "Set budget")
    press(page, "Reset")
    expect(page.get_by_role("group", name="Slots", exact=True)).to_contain_text("0 of 2")


def test_dead_letters_are_shown_as_text_and_retried_or_discarded(page, project):
    tasks = project.load(TASKS)
    project.worker()
    kept, dropped = tasks.parse.submit(MARKUP, strict=True), tasks.parse.submit("other")
    kept.wait(20), dropped.wait(20)
    visit(page, project)
    open_tab(page, "Dead letters")

    row = page.get_by_role("row").filter(has_text=f"ValueError {MARKUP}")
    row.get_by_role("button", name="parse").click()
    expect(page.get_by_label("Arguments")).to_have_text(f"{MARKUP!r},\nstrict=True")
    expect(page.get_by_label("Traceback")).to_contain_text(f"ValueError: {MARKUP}\\udcff")
    expect(page.locator("#injected, main img")).to_have_count(0)

    # Arguments may be megabytes, so they are not read again at every poll.
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.url.endswith("/profiles"))
    assert not any("/console/jobs/" in url for url in asked)

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    other = page.get_by_role("row").filter(has_text="ValueError other")
    press(other, "Discard")
    press(page, "Back")
    assert dropped.status() == "failed"
    press(other, "Discard")
    press(page, "Discard job")
    expect(other).to_have_count(0)

    project.release("mended")
    press(row, "Retry")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert kept.wait(20).state == "succeeded"


def test_charts_and_what_happens_when_metrics_stop(page, project, server, app):
    hold_the_lead(server)
    coordinator = visit(page, project)
    expect(page.get_by_text("No profiles yet")).to_be_visible()

    app.profile("vision", budget=2)
    app.submit("vision", "scan")
    expect(page.get_by_text("No metrics are published yet")).to_be_visible()
    expect(page.get_by_text("Nothing measured yet")).to_have_count(3)

    for ago in (2000, 1995, 20, 15):
        point = [round(time.time()) - ago, 1, 2, 3, 12.5, 11, 0.25, 1.5, 2, 3, 7]
        server.client.rpush("{fleet}:history:vision", json.dumps(point))
    workers = page.get_by_role("figure", name="Workers")
    expect(workers.locator(".stroke")).to_have_count(2)
    press(page, "1 hour")
    expect(workers.locator(".stroke")).to_have_count(4)
    workers.locator(".plot").hover()
    expect(workers).to_contain_text(re.compile("live 3.*desired 7"))
    expect(page.get_by_role("figure", name="Wait in queue")).to_contain_text(re.compile("p50 250 ms.*p95 1.5 s"))

    publish(server, "vision", desired_workers=7)
    expect(page.get_by_role("group", name="Workers")).to_contain_text("7 desired")
    publish(server, "vision", age=120)
    expect(page.get_by_text("Stale metrics")).to_be_visible()
    expect(page.get_by_role("group", name="Workers")).not_to_contain_text(re.compile(r"\d desired"))

    with server.frozen():
        expect(page.get_by_role("alert")).to_contain_text("is unavailable")
    expect(page.get_by_role("alert")).to_have_count(0)
    coordinator.process.stop()
    expect(page.get_by_role("alert")).to_contain_text("The coordinator does not answer")


def test_many_profiles_and_many_jobs(page, project, app):
    for number in range(110):
        app.profile(f"région-{number:03}", budget=1)
        app.submit(f"région-{number:03}", "scan")
    for _ in range(29):
        app.submit("région-107", "scan")
    visit(page, project)
    expect(page.get_by_text("10 more")).to_be_visible()

    page.get_by_label("Filter profiles").fill("107")
    expect(page.locator("a.profile")).to_have_count(1)
    page.locator("a.profile").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("région-107")
    open_tab(page, "Queued")
    expect(page.locator("tbody tr")).to_have_count(25)
    press(page, "Next")
    expect(page.locator("tbody tr")).to_have_count(5)
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(25)


def test_the_attention_filter_keeps_profiles_that_have_a_finding(page, project, app):
    tasks = project.load(TASKS)
    project.worker("--slots", 2)
    tasks.scan.submit_many([("a.png",)] * 3)
    for number in range(7):
        app.profile(f"idle-{number}", budget=1).submit("scan").cancel()
    visit(page, project)
    expect(page.locator("a.profile")).to_have_count(8)
    press(page, "Attention 1")
    expect(page.locator("a.profile")).to_contain_text([re.compile("vision.*Budget full")])
    expect(page.locator("a.profile")).to_have_count(1)
    project.release()


def test_signing_in(page, project, app):
    app.profile("vision", budget=2)
    app.submit("vision", "scan")
    visit(page, project, FLEET_CONSOLE_TOKEN=TOKEN)
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("refused")

    page.get_by_label("Token").fill(TOKEN)
    press(page, "Sign in")
    press(page, "Pause")
    expect(page.locator("a.profile")).to_contain_text("Paused")
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_page_of_another_origin_gets_nothing(browser, project, app, tmp_path):
    app.profile("vision", budget=2)
    app.submit("vision", "scan")
    console = f"http://{Coordinator(project).place}"
    (tmp_path / "index.html").write_text(f'<iframe src="{console}/"></iframe>')
    attempts = """api => Promise.allSettled([
        fetch(api),
        fetch(`${api}/vision/pause`, {method: "POST", headers: {"X-Fleet-Action": "1"}}),
        fetch(`${api}/vision/pause`, {method: "POST", mode: "no-cors"}),
    ]).then(ends => ends.map(end => end.status))"""
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{other.server_port}/")
            assert page.evaluate(attempts, f"{console}/api/console/profiles") == ["rejected"] * 3
            assert not any(frame.url.startswith(console) for frame in page.frames)
        finally:
            other.shutdown()
    assert not app.metrics()["vision"].paused
