"""The token, other sites' pages, and a coordinator or a Redis that cannot be reached."""

import functools
import http.server
import re
import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.console.browser.sites import METRICS_TOKEN, TOKEN
from tests.console.browser.steps import button, on_both_sites, press, rows, tile

pytestmark = pytest.mark.extra


@pytest.fixture
def job(app):
    return app.profile("vision", budget=2).submit("scan")


@on_both_sites
def test_the_printed_link_signs_in_every_tab_until_one_signs_out(page, site, job):
    page.goto(f"{site.url}#token={TOKEN}")
    expect(rows(page)).to_contain_text("vision")
    assert page.url == f"{site.url}#/"

    other = page.context.new_page()
    other.goto(f"{site.url}#/jobs/{job.id}")
    expect(other.get_by_role("heading", level=1)).to_have_text("scan")
    press(other, "Sign out")
    for each in (other, page):
        expect(each.get_by_label("Token")).to_be_visible()
        expect(each.locator("body")).not_to_contain_text("vision")


def test_without_the_token_it_asks_and_then_shows_what_was_linked(page, site, job):
    page.goto(f"{site.url}#/jobs/{job.id}")
    expect(page.locator("form")).to_contain_text("fleet coordinator prints a link")
    for token, refusal in (("wrong", "refused that token"), (METRICS_TOKEN, "can only read the metrics")):
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    page.get_by_label("Token").fill(f"{site.url}#token={quote(TOKEN, safe='')}")
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("scan")


def test_a_page_of_another_origin_gets_nothing(browser, site, app, job, tmp_path):
    (tmp_path / "index.html").write_text(f'<iframe src="{site.url}"></iframe>')
    attempts = """([api, token]) => Promise.allSettled([
        fetch(api),
        fetch(`${api}/vision/pause`, {method: "POST", headers: {"X-Fleet-Action": "1", Authorization: token}}),
        fetch(`${api}/vision/pause`, {method: "POST", mode: "no-cors"}),
    ]).then(ends => ends.map(end => end.status))"""
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, args=(0.02,), daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{other.server_port}/")
            assert page.evaluate(attempts, [f"{site.url}api/console/profiles", f"Bearer {TOKEN}"]) == ["rejected"] * 3
            assert not any(frame.url.startswith(site.url) for frame in page.frames)
        finally:
            other.shutdown()
    assert not app.metrics()["vision"].paused


def test_while_the_coordinator_is_away_the_page_says_so_and_keeps_what_it_had(page, visit, job):
    visit("profiles/vision/queued")
    expect(rows(page)).to_have_count(1)
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_have_text([re.compile("The coordinator does not answer. This is how things")])
    expect(rows(page)).to_have_count(1)
    press(page, "Pause")
    expect(page.locator(".toast")).to_have_text("The coordinator does not answer")

    job.cancel()
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_text("No job is queued")).to_be_visible()
    expect(tile(page, "Queued").locator(".value")).to_have_text("0")
    expect(button(page, "Pause")).to_be_enabled()


@pytest.mark.parametrize("site", ["one_redis"], indirect=True)
def test_while_redis_is_away_the_page_says_so(page, visit, site, job):
    visit()
    expect(rows(page)).to_have_count(1)
    [server] = site.topology.nodes
    server.freeze()
    try:
        expect(page.get_by_role("alert")).to_contain_text("is unavailable")
    finally:
        server.thaw()
    expect(page.get_by_role("alert")).to_have_count(0)
