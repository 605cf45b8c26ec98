"""A job's own page."""

import pytest
from playwright.sync_api import expect

import fleet
from fleet.store import work
from fleet.store.calls import Sender
from tests.console.browser.steps import confirm, in_order, on_both_sites, press, refreshed, row_of, rows, tab
from tests.support.servers import until

pytestmark = pytest.mark.extra

MARKUP = "<img src=x onerror=alert(1)><b id=injected>bold</b>"


def text(page, name):
    return page.get_by_role("region", name=name, exact=True)


@on_both_sites
def test_it_has_the_attempts_and_whole_arguments_and_stays_when_the_job_ends(page, visit, site, app):
    errors = iter([KeyError("first"), KeyError("second"), ValueError(MARKUP + "\udcff")])

    @app.profile("vision", budget=2).task(retries=2, retry_delay=0.001)
    def parse(markup, prompt):
        if error := next(errors, None):
            raise error
        return {"pages": 3}

    prompt = "word " * 20_000 + "end"
    job = parse.options(key=MARKUP, headers={"request": "r-1"}).submit(MARKUP, prompt=prompt)
    until(lambda: app.run_one() and job.status() == "failed")
    visit("profiles/vision/dead")
    expect(row_of(page, job)).to_contain_text(f"ValueError {MARKUP}")
    row_of(page, job).get_by_role("link", name="parse").click()
    expect(page).to_have_url(f"{site.url}#/jobs/{job.id}")

    arguments = f"{MARKUP!r},\nprompt={prompt!r}"
    expect(text(page, "Arguments")).to_have_text(arguments)
    expect(text(page, "Headers")).to_have_text("request: r-1")
    expect(text(page, "Traceback")).to_contain_text(f"ValueError: {MARKUP}\\udcff")
    attempts = page.get_by_role("list", name="Earlier attempts").get_by_role("listitem")
    expect(attempts).to_contain_text([in_order("Attempt 1", "first"), in_order("Attempt 2", "second")])
    expect(page.locator("#injected, main img")).to_have_count(0)

    # Arguments may be megabytes, so they are not read again at every poll.
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    refreshed(page)
    assert not any(url.endswith(job.id.partition(":")[2]) for url in asked)

    press(page, "Retry")
    confirm(page, "Retry job")
    expect(page.locator(".remarks")).to_contain_text("No worker is taking its jobs")
    app.drain()
    expect(page.locator(".title .badge")).to_have_text("Succeeded")
    expect(text(page, "Result")).to_have_text("{'pages': 3}")
    expect(text(page, "Arguments")).to_have_text(arguments)

    press(page, "Forget")
    confirm(page, "Forget job")
    expect(page.locator(".title .badge")).to_have_text("No longer kept")
    expect(text(page, "Result")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No such job")).to_be_visible()


def test_huge_arguments_are_cut_with_a_note_and_hide_no_other(page, visit, app):
    job = app.profile("vision", budget=1).task(name="scan")(lambda *args: None).submit("x " * 300_000, "after")
    visit(f"jobs/{job.id}")
    expect(text(page, "Arguments")).to_contain_text(
        "[100,002 more characters; the console shows 500,000 at most], 'after'"
    )


def test_a_flow_shows_its_steps_and_each_step_its_flow(page, visit, app):
    @app.profile("parsing", budget=2).task
    def parse(number):
        return 1 / number

    store = app.profile("storing", budget=1, max_queue=1).task(name="store")(lambda values: None)
    flow = fleet.group(parse.step(number) for number in (1, 0)).then(store).submit()
    visit(f"profiles/{flow.id.partition(':')[0]}")
    tab(page, "Flows 1").click()
    row_of(page, flow).get_by_role("link").click()
    steps = page.get_by_role("list", name="Flow")
    expect(steps).to_contain_text(in_order("Group of 2", "parse", "parse", "store", "Pending"))

    app.drain()
    expect(page.locator(".title .badge")).to_have_text("Failed")
    steps.locator(".part").filter(has_text="ZeroDivisionError").get_by_role("link").click()
    expect(text(page, "Arguments")).to_have_text("0")
    expect(steps.locator("[aria-current]")).to_contain_text("ZeroDivisionError")
    page.get_by_label("Facts").get_by_role("link", name=flow.id).click()
    expect(page.locator(".trail")).to_contain_text(flow.id)

    fleet.group(store.step([]) for _ in range(3)).submit()
    until(lambda: app.metrics()["storing"].pending == 2)
    visit("profiles/storing")
    tab(page, "Pending steps 2").click()
    expect(rows(page)).to_contain_text(["store", "store"])


def test_a_running_job_shows_the_flow_that_its_task_returns(page, visit, project):
    tasks = project.load("""
        store = app.profile("storing", budget=1).task(name="store")(lambda: None)

        @app.profile("planning", budget=1, executor="thread").task
        def plan():
            hold()
            return store.step()
    """)
    project.worker("-p", "planning")
    visit(f"jobs/{tasks.plan.submit().id}")
    expect(page.locator(".title .badge")).to_have_text("Running")
    project.release()
    expect(page.get_by_role("list", name="Flow")).to_contain_text(in_order("store", "Queued"))


def test_a_queued_job_shows_why_a_worker_has_put_it_back(page, visit, app):
    job = app.profile("vision", budget=1).task(name="scan")(lambda: None).submit()
    visit(f"jobs/{job.id}")
    expect(page.locator(".title .badge")).to_have_text("Queued")
    # The page must miss the moment for which the job is running.
    page.context.set_offline(True)
    expect(page.locator(".top .badge")).to_have_text("Offline")
    keys, sender = app.backend.keys("vision"), Sender()
    [claim] = app.backend.run(work.exchange(keys, sender.next(), worker="w", tasks="scan", free=1)).claim_reply.claims
    refusal = claim.refused(fleet.ErrorInfo("BadArguments", "it lacks an argument"), "1")
    app.backend.run(work.exchange(keys, sender.next(), worker="w", settle=[refusal]))
    page.context.set_offline(False)
    expect(page.locator("main")).to_contain_text(in_order("Last error", "it lacks an argument"))
