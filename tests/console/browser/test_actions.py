"""No action reaches anything but what was chosen."""

import pytest
from playwright.sync_api import expect

from fleet import ErrorInfo
from fleet.store import work
from fleet.store.calls import Sender
from tests.console.browser.steps import (
    button,
    confirm,
    dead_letters,
    failing_task,
    on_both_sites,
    point_away,
    press,
    refreshed,
    row_of,
    rows,
    tab,
    tile,
)

pytestmark = pytest.mark.extra


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_here(page, count):
    """With a count of 2 this is the second half of a double click, however long after the first it comes."""
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)


def states(jobs):
    return [job.status() for job in jobs]


@on_both_sites
def test_a_double_click_on_retry_retries_only_the_chosen_job(page, visit, app):
    jobs = dead_letters(app, failing_task(app), "a", "b", "c")
    visit("profiles/hooks/dead")
    button(row_of(page, jobs[2]), "Retry").dblclick()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(jobs[2].id)

    # Even a second click that lands on the dialog's own button confirms nothing.
    page.mouse.move(*middle(button(dialog, "Retry job")))
    click_here(page, 2)
    refreshed(page)
    assert states(jobs) == ["failed"] * 3

    click_here(page, 1)
    expect(page.locator(".toast")).to_have_text(f"Retried {jobs[2].id}.")
    point_away(page)
    expect(rows(page)).to_have_count(2)
    # Nor does one that lands on the row which has taken its place.
    page.mouse.move(*middle(button(row_of(page, jobs[1]), "Retry")))
    click_here(page, 2)
    expect(dialog).to_be_hidden()
    assert states(jobs) == ["failed", "failed", "queued"]


def test_rows_stay_under_the_pointer_while_the_list_and_the_page_change(page, visit, app):
    deliver = failing_task(app)
    old, chosen, gone = dead_letters(app, deliver, "a", "b", "c")
    visit("profiles/hooks/dead")
    row_of(page, chosen).hover()
    place = middle(button(row_of(page, chosen), "Retry"))
    page.mouse.move(*place)

    newer = dead_letters(app, deliver, "d", "e", "f")
    gone.discard()
    # This adds a line to the findings, above the list.
    deliver.submit("queued")
    expect(page.locator(".remarks")).to_contain_text("No worker")
    expect(page.locator(".summary")).to_contain_text("3 new, 1 gone")
    expect(button(row_of(page, gone), "Retry")).to_be_disabled()

    page.mouse.click(*place)
    expect(page.get_by_role("dialog")).to_contain_text(chosen.id)
    newer += dead_letters(app, deliver, "g")
    refreshed(page)
    confirm(page, "Retry job")
    expect(row_of(page, chosen)).to_have_count(0)
    expect(rows(page)).to_have_count(6)
    assert chosen.status() == "queued"
    assert set(states([old, *newer])) == {"failed"}


def test_an_action_spares_a_later_job_that_has_the_same_id(page, visit, app):
    task = app.profile("imports", budget=1).task(name="load")(lambda: None).options(id="import-42")
    first = task.submit()
    visit("profiles/imports/queued")
    press(row_of(page, first), "Cancel")
    first.cancel()
    first.forget()
    second = task.options(key="later").submit()
    confirm(page, "Cancel job")
    expect(page.locator(".toast")).to_contain_text("has been submitted again since it was shown")
    assert second.status() == "queued"

    press(rows(page).filter(has_text="later"), "Cancel")
    confirm(page, "Cancel job")
    expect(tab(page, "Queued 0")).to_be_visible()
    assert second.status() == "cancelled"


@on_both_sites
def test_clicking_pause_again_never_resumes_and_a_typed_budget_is_saved_as_typed(page, visit, app):
    app.profile("vision", budget=4).submit("scan")
    visit("profiles/vision")
    page.mouse.move(*middle(button(page, "Pause")))
    click_here(page, 1)
    expect(page.locator(".title .badge")).to_have_text("Paused")
    for count in (2, 1):
        click_here(page, count)
    refreshed(page)
    assert app.metrics()["vision"].paused
    button(page, "Resume").dblclick()
    expect(page.locator(".title .badge")).to_have_text("No worker")
    assert not app.metrics()["vision"].paused

    button(page, "Set budget").dblclick()
    page.keyboard.type("8")
    refreshed(page)
    page.keyboard.press("Enter")
    expect(tile(page, "Slots")).to_contain_text("0 of 8")
    assert app.metrics()["vision"].budget == 8
    press(page, "Set budget")
    press(page, "Reset")
    expect(tile(page, "Slots")).to_contain_text("0 of 4")


def test_a_key_that_is_held_down_confirms_nothing_and_going_back_closes_the_dialog(page, visit, app):
    [job] = dead_letters(app, failing_task(app), "a")
    visit()
    visit("profiles/hooks/dead")
    button(row_of(page, job), "Discard").focus()
    for _ in range(2):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(button(page.get_by_role("dialog"), "Back")).to_be_focused()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert job.status() == "failed"

    page.go_forward()
    press(row_of(page, job), "Discard")
    confirm(page, "Discard job")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert app.metrics()["hooks"].dead == 0


def test_a_dead_letter_that_expired_can_be_retried_and_another_expired_job_cannot(page, visit, app):
    task = app.profile("quotes", budget=1).task(name="fetch")(lambda: None)
    keys, sender, started = app.backend.keys("quotes"), Sender(), task.submit()
    [claim] = app.backend.run(work.exchange(keys, sender.next(), worker="w", tasks="fetch", free=1)).claim_reply.claims
    ending = claim.expired(ErrorInfo("JobExpired", "the deadline passed"), 1)
    app.backend.run(work.exchange(keys, sender.next(), worker="w", settle=[ending]))
    unstarted = task.options(deadline=0.01).submit()
    unstarted.wait(20)

    visit("profiles/quotes/expired")
    expect(row_of(page, unstarted).get_by_role("button")).to_have_text(["Forget"])
    expect(row_of(page, started).get_by_role("button")).to_have_text(["Retry", "Discard"])
    tab(page, "Dead letters 1").click()
    expect(rows(page).get_by_role("button")).to_have_text(["Retry", "Discard"])
    row_of(page, started).get_by_role("link").click()
    expect(page.locator(".title .badge")).to_have_text("Expired")
    press(page, "Retry")
    confirm(page, "Retry job")
    expect(page.locator(".title .badge")).to_have_text("Queued")
