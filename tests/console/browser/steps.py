"""What the tests do on the page, and the jobs that they look at."""

import re

import pytest
from playwright.sync_api import expect

on_both_sites = pytest.mark.parametrize("site", ["cluster_behind_proxy", "one_redis"], indirect=True)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(within, name):
    button(within, name).click()


def tab(page, name):
    return page.get_by_role("navigation", name="Lists").get_by_role("link", name=name)


def tile(page, name):
    return page.get_by_role("group", name=name, exact=True)


def rows(page):
    return page.locator("tbody tr")


def row_of(page, job):
    return rows(page).filter(has_text=job.id.partition(":")[2])


def in_order(*parts):
    return re.compile(".*".join(map(re.escape, parts)), re.S)


def point_away(page):
    """Rows stay as they are while the pointer is over them."""
    page.mouse.move(0, 0)


def search(page, **fields):
    form = page.get_by_role("search")
    for label, text in fields.items():
        form.get_by_label(label, exact=True).fill(text)
    press(form, "Search")
    point_away(page)


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    point_away(page)


def refreshed(page):
    """Waits until the page has drawn a reading that began after now."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.url.endswith("/console/profiles"))


def expect_no_sideways_scroll(page):
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def failing_task(app, profile="hooks"):
    """`deliver(message)` raises TimeoutError, or ValueError for a message that starts with "bad"."""

    @app.profile(profile, budget=2).task
    def deliver(message):
        raise (ValueError if message.startswith("bad") else TimeoutError)(message)

    return deliver


def dead_letters(app, task, *messages, **options):
    """In the order in which they failed."""
    jobs = [task.options(**options).submit(message) for message in messages]
    app.drain()
    return jobs
