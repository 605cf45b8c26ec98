"""Finding jobs, grouping dead letters, and acting on all that a search finds."""

from datetime import timedelta, timezone

import pytest
from playwright.sync_api import expect

from fleet.admin.profiles import override_settings
from tests.console.browser.sites import TOKEN
from tests.console.browser.steps import (
    confirm,
    dead_letters,
    failing_task,
    in_order,
    on_both_sites,
    point_away,
    press,
    rows,
    search,
    tab,
)
from tests.support.servers import until

pytestmark = pytest.mark.extra

TOKYO = timezone(timedelta(hours=9))


def expect_found(page, *jobs):
    expect(rows(page).locator("td.name")).to_contain_text([job.id.partition(":")[2] for job in jobs])
    expect(rows(page)).to_have_count(len(jobs))


@on_both_sites
def test_searching_by_id_task_key_error_and_time(page, visit, app):
    deliver = failing_task(app)
    slow, bad = dead_letters(app, deliver, "slow", "bad url", key="a&b #1")
    [other] = dead_letters(app, deliver, "slow", key="globex")
    [elsewhere] = dead_letters(app, failing_task(app, "mail"), "slow", key="a&b #1")
    visit("profiles/hooks/dead")
    expect_found(page, other, bad, slow)

    search(page, Key="a&b #1")
    expect_found(page, bad, slow)
    search(page, Task="deliver", Error="Timeout", Since="1d")
    expect_found(page, slow)
    page.reload()
    expect_found(page, slow)
    expect(page.locator(".summary")).to_have_text("Found 1 dead letter among 3.")
    expect(page.get_by_label("Key", exact=True)).to_have_value("a&b #1")

    # A date is in the browser's zone. Read as UTC, this one would be in the future.
    search(page, Since="", Until=f"{(slow.info().finished_at - timedelta(hours=1)).astimezone(TOKYO):%F %R}")
    expect(page.get_by_text("No job matches")).to_be_visible()
    search(page, Until="yesterday")
    expect(page.get_by_role("alert")).to_contain_text("must be an age such as")
    page.get_by_role("link", name="Clear").click()
    expect(page.get_by_label("Key", exact=True)).to_have_value("")
    search(page, Id=f"{bad.id[:-1]}*")
    expect_found(page, bad)

    page.get_by_role("link", name="Find a job").click()
    expect(page.get_by_text("Search every profile")).to_be_visible()
    search(page, Key="a&b #1", Error="Timeout")
    expect_found(page, slow, elsewhere)
    search(page, Id=other.id)
    expect(page.locator(".trail")).to_contain_text(other.id)


def test_a_search_goes_on_through_a_long_list_and_through_many_profiles(page, visit, app):
    task = app.profile("bulk", budget=1).task(name="work")(lambda: None)
    task.submit_many([()] * 6000)
    wanted = [app.submit("bulk", "rare")]
    for number in range(22):
        app.profile(f"more-{number:02}", budget=1).submit("work")
    wanted.append(app.submit("more-21", "rare"))
    visit("search/queued?task=rare")
    expect_found(page, *wanted)
    visit("profiles/bulk/queued?task=work")
    expect(page.locator(".summary")).to_contain_text("Found 6,000 queued jobs among 6,001.")


@on_both_sites
def test_dead_letters_by_cause_and_a_retry_of_only_those_that_were_counted(page, visit, app):
    deliver = failing_task(app)
    slow = dead_letters(app, deliver, "no reply in 30 s", "no reply in 31 s", "no reply in 45 s")
    bad = dead_letters(app, deliver, "bad url", "bad url")
    app.backend.run(override_settings(app.backend, "hooks", {"max_queue": 3}, []))
    visit("profiles/hooks/dead")
    page.get_by_role("link", name="By cause").click()
    expect(rows(page)).to_contain_text([in_order("3", "TimeoutError no reply in *"), in_order("2", "ValueError bad")])

    press(rows(page).first, "Retry these…")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(in_order("Retry 3 dead letters?", "TimeoutError", "This fills the queue"))
    [late] = dead_letters(app, deliver, "no reply in 50 s")
    confirm(page, "Retry 3 jobs")
    expect(dialog).to_contain_text("Retried 3 jobs")
    assert [job.status() for job in (*slow, *bad, late)] == ["queued"] * 3 + ["failed"] * 3
    confirm(page, "Close")

    rows(page).filter(has_text="ValueError").get_by_role("link", name="deliver").click()
    point_away(page)
    expect_found(page, *reversed(bad))
    press(page, "Discard all…")
    confirm(page, "Discard 2 jobs")
    expect(dialog).to_contain_text("Discarded 2 jobs")
    assert [info.id for info in app.jobs("hooks", "dead")] == [late.id]


def test_cancelling_and_forgetting_a_search_show_progress_and_can_be_stopped(page, visit, app):
    task = app.profile("mail", budget=1).task(name="send")(lambda: None)
    spared = task.options(key="globex").submit()
    task.options(key="acme").submit_many([()] * 2200)
    steps = []
    page.route("**/jobs/cancel?*", lambda route: steps.append(route))
    visit("profiles/mail/queued?key=acme")
    press(page, "Cancel all…")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(in_order("Cancel 2,200 queued jobs?", "acme"))

    with page.expect_request("**/jobs/cancel?*"):
        confirm(page, "Cancel 2,200 jobs")
    let_through(page, steps, 0)
    expect(dialog.get_by_role("progressbar")).to_have_text("1,000 of 2,200")
    confirm(page, "Stop")
    let_through(page, steps, 1)
    expect(page.locator(".toast")).to_have_text("Stopped. Cancelled 2,000 jobs of 2,200.")
    assert (len(steps), app.metrics()["mail"].cancelled) == (2, 2000)

    page.unroute("**/jobs/cancel?*")
    press(page, "Cancel all…")
    confirm(page, "Cancel 200 jobs")
    expect(dialog).to_contain_text("Cancelled 200 jobs")
    confirm(page, "Close")
    tab(page, "Ended").click()
    press(page, "Forget all…")
    expect(dialog).to_contain_text("None, so this is the whole list")
    confirm(page, "Forget 2,200 jobs")
    expect(dialog).to_contain_text("Forgot 2,200 jobs")
    assert (spared.status(), len(app.jobs("mail", "ended"))) == ("queued", 0)


def let_through(page, routes, number):
    """Playwright calls a route's handler only while the test is in one of its own calls."""
    until(lambda: page.evaluate("true") and len(routes) > number)
    routes[number].continue_()


def test_a_cancel_asks_again_if_older_jobs_have_joined_the_list(page, visit, app):
    task = app.profile("hooks", budget=1).task(name="divide", retries=1, retry_delay=3600)(lambda: 1 / 0)
    jobs = [task.options(delay=3600).submit(), task.submit()]
    visit("profiles/hooks/delayed")
    press(page, "Cancel all…")
    expect(page.get_by_role("dialog")).to_contain_text("Cancel 1 delayed job?")
    app.run_one()
    confirm(page, "Cancel 1 job")
    expect(page.get_by_role("dialog")).to_contain_text(in_order("Cancel 2 delayed jobs?", "More jobs match"))
    assert [job.status() for job in jobs] == ["delayed"] * 2


def test_an_action_needs_the_time_of_a_count_and_filters_that_exist(window, site, app):
    [job] = dead_letters(app, failing_task(app), "a")
    headers = {"Authorization": f"Bearer {TOKEN}", "X-Fleet-Action": "1"}
    for wrong, refusal in (
        ("discard", "needs the fixed times"),
        ("discard?until=1s", "needs the fixed times"),
        ("discard?until=2999-01-01&keys=acme", "'keys'"),
        ("cancel?until=2999-01-01", "does not work on dead jobs"),
        ("delete?until=2999-01-01", "there is no action"),
    ):
        response = window.request.post(f"{site.url}api/console/profiles/hooks/jobs/{wrong}", headers=headers)
        assert (response.status, refusal in response.json()["error"]) == (400, True), response.json()
    assert job.status() == "failed"
