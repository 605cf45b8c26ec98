"""The page on a narrow screen, and with no pointer."""

import pytest
from playwright.sync_api import expect

from tests.console.browser.steps import (
    button,
    confirm,
    dead_letters,
    expect_no_sideways_scroll,
    failing_task,
    press,
    refreshed,
    row_of,
    rows,
    search,
)

pytestmark = pytest.mark.extra


def tab_to(page, target, most):
    expect(target).to_be_visible()
    for _ in range(most):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"{target} is more than {most} presses away")


def test_on_a_phone_rows_keep_their_ids_and_start_on_the_first_screen(page, visit, site, app):
    name = "a-profile-with-a-very-long-name-" * 2
    [job] = dead_letters(app, failing_task(app, name), "x" * 500, key="k" * 100)
    page.set_viewport_size({"width": 360, "height": 740})
    visit(f"profiles/{name}/dead")
    expect(page.get_by_text("Live", exact=True)).to_be_attached()
    expect(row_of(page, job).locator("code")).to_be_in_viewport(ratio=1)
    expect_no_sideways_scroll(page)

    press(page, "Filter these jobs")
    search(page, Task="deliver")
    expect(page.locator(".summary")).to_contain_text("Found 1 dead letter")
    press(row_of(page, job), "Retry")
    expect(button(page, "Retry job")).to_be_in_viewport(ratio=1)
    confirm(page, "Back")

    for place, shown in ((f"jobs/{job.id}", "Traceback"), ("", "Profiles"), ("search/dead", "Search")):
        visit(place)
        expect(page.get_by_role("region", name=shown, exact=True)).to_contain_text("x" * 50 if place else name)
        for width in (820, 360):
            page.set_viewport_size({"width": width, "height": 740})
            expect_no_sideways_scroll(page)


def test_by_keyboard_pause_is_near_and_the_focus_is_never_dropped(page, visit, app):
    for number in range(12):
        app.profile(f"idle-{number:02}", budget=1).submit("scan").cancel()
    jobs = app.profile("vision", budget=1).task(name="scan")(lambda: None).submit_many([()] * 30)
    visit("profiles/vision/queued")
    tab_to(page, button(page, "Pause"), most=4)
    page.keyboard.press("Enter")
    expect(page.locator(".title .badge")).to_have_text("Paused")
    expect(button(page, "Pause")).to_be_focused()

    tab_to(page, button(page, "Next"), most=30)
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(5)
    expect(button(page, "Next")).to_be_focused()

    cancel = button(row_of(page, jobs[25]), "Cancel")
    tab_to(page, cancel, most=2)
    page.keyboard.press("Enter")
    tab_to(page, button(page, "Cancel job"), most=1)
    page.keyboard.press("Enter")
    expect(cancel).to_be_disabled()
    refreshed(page)
    expect(cancel).to_be_focused()
    assert [job.status() for job in jobs].count("cancelled") == 1

    tab_to(page, row_of(page, jobs[26]).get_by_role("link"), most=1)
    page.keyboard.press("Enter")
    expect(page.locator(".trail")).to_contain_text(jobs[26].id)
    tab_to(page, button(page, "Cancel"), most=2)
