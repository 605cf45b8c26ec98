"""The overview, and that no profile which is stuck or at a limit looks healthy."""

import pytest
from playwright.sync_api import expect

from fleet.admin.profiles import override_settings
from tests.console.browser.steps import in_order, on_both_sites, point_away, press, rows, tab, tile

pytestmark = pytest.mark.extra

HELD_BACK = """
def declare(name, **options):
    return app.profile(name, executor="thread", **options).task(name="work")(lambda: hold())

busy = declare("busy", budget=100, rate=1000)
full = declare("full", budget=1)
rated = declare("rated", budget=100, rate=0.001)
capped = declare("capped", budget=100, key_budget=1)
fine = declare("fine", budget=100)
broken = declare("broken", budget=100)

@broken.profile.on_child_start
def load():
    raise RuntimeError("no model")
"""


def profile_row(page, name):
    return rows(page).filter(has=page.get_by_role("link", name=name, exact=True))


def test_profiles_that_are_stuck_or_at_a_limit_say_so_and_need_attention(page, visit, project, app):
    tasks = project.load(HELD_BACK)
    tasks.busy.submit_many([()] * 200)
    for task in (tasks.full, tasks.rated, tasks.capped, tasks.broken):
        task.options(key="acme").submit_many([()] * 2)
    tasks.fine.submit()
    # No worker serves this one, so its items become overdue.
    app.profile("digests", budget=1).window(name="digest", quiet=0.01)(lambda window: None).add("acme", 1)
    project.worker("--slots", 2)
    visit()

    for name, label, tone in (
        ("broken", "Child not ready", "bad"),
        ("digests", "No worker", "bad"),
        ("busy", "Workers busy", "full"),
        ("capped", "Key budget", "full"),
        ("full", "Budget full", "full"),
        ("rated", "Rate limited", "full"),
        ("fine", "Running", "good"),
    ):
        expect(profile_row(page, name).locator(f".badge.{tone}")).to_have_text(label)
    expect(profile_row(page, "busy")).to_contain_text(in_order("slots are all busy", "2/100", "198"))
    expect(profile_row(page, "broken")).to_contain_text("no model")
    names = rows(page).locator("td.name")
    expect(names).to_have_text(["broken", "digests", "busy", "capped", "full", "rated", "fine"])
    expect(tile(page, "Stuck").locator(".value")).to_have_text("2")

    press(page, "Attention 6")
    expect(names).to_have_text(["broken", "digests", "busy", "capped", "full", "rated"])

    for name, remark in (("busy", "slots are all busy"), ("broken", "no model"), ("digests", "Work is due")):
        visit(f"profiles/{name}")
        expect(page.locator(".remarks")).to_contain_text(remark)
        expect(page.locator("main")).not_to_contain_text("Nothing holds it back")
    tab(page, "Window items 1").click()
    expect(rows(page)).to_contain_text(in_order("acme", "digest", "overdue"))


@on_both_sites
def test_a_hundred_profiles_open_worst_first_and_can_be_filtered(page, visit, app):
    visit()
    expect(page.get_by_text("No profiles yet")).to_be_visible()
    for number in range(100):
        job = app.profile(f"région-{number:03}", budget=1).submit("scan")
        if number != 99:
            job.cancel()
    app.backend.run(override_settings(app.backend, "région-050", {"paused": True}, []))

    expect(rows(page)).to_have_count(100)
    expect(rows(page).nth(0)).to_contain_text(in_order("région-099", "No worker"))
    expect(rows(page).nth(1)).to_contain_text(in_order("région-050", "Paused"))
    expect(rows(page).nth(2)).to_contain_text(in_order("région-000", "Idle"))
    expect(page).to_have_title("1 stuck · Fleet")

    page.get_by_label("Filter profiles").fill("07")
    point_away(page)
    expect(rows(page)).to_have_count(11)
    page.reload()
    expect(rows(page)).to_have_count(11)
    page.get_by_label("Filter profiles").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("région-007")


def test_a_profile_that_cannot_be_read_hides_no_other(page, visit, site, app):
    for name in ("mail", "vision"):
        app.profile(name, budget=1).submit("work")
    site.topology.primary_of("{mail}").client.hset(app.backend.keys("mail").named("state"), "format", 999)
    visit()
    expect(rows(page)).to_contain_text([in_order("mail", "Unreadable", "format 999"), in_order("vision", "No worker")])
    visit("profiles/mail")
    expect(page.locator("main")).to_contain_text(in_order("mail cannot be read", "format 999"))
    visit("search/all?task=work")
    expect(rows(page)).to_contain_text("vision:")
    expect(page.locator("main")).to_contain_text("could not be searched: mail")
    visit("profiles/nobody")
    expect(page.get_by_text("No such profile")).to_be_visible()
