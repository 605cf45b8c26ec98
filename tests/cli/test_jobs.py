"""Finding and fixing jobs, from the commands and from the library."""

import asyncio
import base64
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import fleet
from fleet import ConfigError
from tests.flows.conftest import declare
from tests.support.servers import until


def drain_with_retries(app):
    until(lambda: not app.drain() and not app.search("hooks", "unfinished").count())


@pytest.fixture
def hooks(app):
    """Six dead letters, and one success."""
    profile, broken = app.profile("hooks", budget=2), {"timeout", "refused"}

    @profile.task(retries=1, backoff=0.001)
    def deliver(how, number=0):
        if how in broken:
            raise TimeoutError(f"no answer after {number}s") if how == "timeout" else OSError("refused\x1b[2J")
        return how

    jobs = {
        (key, how): deliver.options(key=key).submit(how, number)
        for number, key in enumerate(("acme", "other", "Zoë & co"))
        for how in ("timeout", "refused")
    }
    fine = deliver.options(key="acme", id="order-1").submit("fine")
    drain_with_retries(app)
    return SimpleNamespace(**locals())


def listed(run, *arguments):
    return [job["id"] for job in json.loads(run("jobs", "list", *arguments, "--json"))["jobs"]]


def test_why_did_this_customers_job_fail(hooks, run):
    wanted = hooks.jobs["acme", "timeout"].id
    filters = ("--task", "deliver", "--key", "acme", "--error", "timeout", "--since", "1d")
    assert listed(run, "hooks", *filters) == listed(run, *filters) == [wanted]
    assert run("jobs", "list", "hooks", *filters).splitlines()[1].split()[:4] == [wanted, "deliver", "acme", "failed"]
    assert listed(run, "hooks", "--id", "order-*") == listed(run, "--id", "hooks:order-1") == [hooks.fine.id]
    assert run("jobs", "count", "hooks", "--key", "Zoë & co", "--since", "2020-02-29 14:00 UTC") == "2\n"
    assert "add --state all" in run("jobs", "list", "hooks", "--key", "nobody")
    shown = run("jobs", "show", wanted)
    assert "key             acme" in shown
    assert shown.split("\n\n")[1].splitlines()[1].endswith("TimeoutError: no answer after 0s")
    assert [each["number"] for each in json.loads(run("jobs", "show", wanted, "--json"))["earlier_attempts"]] == [1]


def test_a_cause_is_retried_after_a_count_and_a_question(app, hooks, run):
    table = run("jobs", "causes", "hooks")
    assert "\x1b" not in table
    [cause] = [row.split()[0] for row in table.splitlines() if row.endswith("TimeoutError: no answer after *")]
    retry = ("jobs", "retry", "hooks", "--cause", cause)
    assert run(*retry, "--dry-run") == f"Would retry 3 dead letters of profile hooks, with cause '{cause}'.\n"
    assert "in a script, add --yes" in run(*retry, status=1)
    assert "nothing was changed" in run(*retry, status=1, stdin="n\n")
    assert app.metrics()["hooks"].dead == 6
    run("profile", "set", "hooks", "--max-queue", "2")
    assert "this fills the queue, whose max_queue is 2" in run(*retry, "--dry-run")
    assert run(*retry, stdin="y\n").endswith("3 queued.\n")
    hooks.broken.clear()
    assert app.drain() == 3
    assert [each.number for each in hooks.jobs["acme", "timeout"].attempts()] == [1, 2]
    assert run(*retry).startswith("There are 0 dead letters")


def test_each_action_takes_a_search_or_ids_from_standard_input(app, hooks, run):
    assert run("jobs", "discard", "hooks", "--key", "other", "-y").endswith("2 discarded.\n")
    ids = "\r\n".join(listed(run, "hooks", "--key", "acme"))
    assert run("jobs", "retry", "-", stdin=ids.encode("utf-16")).count(" queued\n") == 2
    assert run("jobs", "retry", "--all", "hooks").endswith("2 queued.\n")
    assert run("jobs", "cancel", "hooks", "--key", "acme", "-y").endswith("2 cancelled.\n")
    assert run("jobs", "forget", "hooks", "--state", "cancelled", "-y").endswith("2 forgotten.\n")
    assert {(info.key, info.state) for info in app.search("hooks", "all")} == {
        ("acme", "succeeded"),
        ("Zoë & co", "queued"),
    }


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["hooks", "--key", ""], "key must be"),
        (["hooks", "--error", " "], "error must be text"),
        (["hooks", "--id", ""], "id must be"),
        (["hooks", "--task", ""], "task must be"),
        (["hooks", "--cause", "Timeout"], "cause must be the id"),
        (["hooks", "--since", "1735689600"], "since must be an age such as"),
        (["hooks", "--until", "yesterday"], "until must be an age such as"),
        (["hooks", "--since", "03/01/2027"], "since must be an age such as"),
        (["hooks", "--since", "2027-02-30"], "since must be an age such as"),
        (["hooks", "--since", "0001-01-01T00:00+05:00"], "since must be in a year"),
        (["hooks", "--since=-1d"], "since must be at least"),
        (["hooks", "--since", "1h", "--until", "2h"], "since is later than until"),
        (["hoks"], "did you mean 'hooks'"),
        (["hooks:order-1", "--key", "acme"], "not with job ids"),
        (["hooks:order-1", "--all", "hooks"], "give job ids, or one profile"),
        ([], "give job ids, or one profile"),
    ],
)
def test_a_search_that_may_not_mean_what_was_typed_deletes_nothing(app, hooks, run, arguments, said):
    is_usage = "job ids" in said
    assert said in run("jobs", "discard", *arguments, "--yes", status=2 if is_usage else 1)
    assert app.metrics()["hooks"].dead == 6


def test_the_library_counts_first_and_spares_what_ends_later(app, hooks):
    async def listed_by(search):
        return [info.id async for info in search]

    search, seen = app.aio.search(hooks.profile, error="refused"), []
    assert asyncio.run(listed_by(search)) == [info.id for info in app.jobs("hooks", error="refused")]
    assert [(cause.count, cause.type) for cause in asyncio.run(search.causes())] == [(3, "OSError")]
    pinned, later = asyncio.run(search.pinned()), hooks.deliver.submit("refused")
    drain_with_retries(app)
    assert asyncio.run(pinned.discard(lambda done, total: seen.append((done, total)))) == 3
    assert seen == [(0, 3), (3, 3)]
    assert [info.id for info in asyncio.run(search.page())] == [later.id]
    assert app.search("hooks", key="acme").retry() == app.search("hooks", "queued").cancel() == 1


def test_the_library_names_what_is_wrong_with_a_search(app, hooks):
    for wrong, said in (
        (lambda: app.search("hooks", tasks="deliver"), "did you mean 'task'"),
        (lambda: app.search("hooks", "queue"), "did you mean 'queued'"),
        (lambda: app.search("hooks", since=datetime(2027, 1, 1)), "with a time zone"),
        (lambda: app.search("hooks", since=datetime.now(UTC).timestamp()), "at most 10 years"),
        (lambda: app.search("hooks").cancel(), "cancel does not work on dead jobs"),
        (lambda: app.search("hooks", "all").forget(), "forget does not work on all jobs"),
        (lambda: app.search("hooks", "queued").causes(), "only dead letters have causes"),
    ):
        with pytest.raises(ConfigError, match=said):
            wrong()


def test_retrying_a_search_has_failed_flows_go_on(app):
    broken = [True]
    check = app.profile("far", budget=1).task(lambda x: 1 / (not broken) + x, name="check")
    start = app.profile("near", budget=1).task(lambda x: x, name="start")
    flows = [fleet.group(start.step(n).then(check) for n in range(2)).submit() for _ in range(3)]
    app.drain()
    [cause] = app.search("near").causes()
    assert (cause.count, cause.type) == (app.search("near", task=cause.task).count(), "ZeroDivisionError")
    broken.clear()
    assert app.search("near", cause=cause.id).retry() == 3
    app.drain()
    assert [flow.result(0) for flow in flows] == [[1, 2]] * 3


def test_forgetting_spares_a_value_that_a_flow_still_needs(app, run):
    tasks = declare(app)
    flow = tasks.make.step(50_000).then(tasks.measure).submit()
    app.drain("far")
    assert "The other 1 had changed meanwhile, or have values" in run("jobs", "forget", "far", "-y")
    assert "forget the flow instead" in run("jobs", "forget", *listed(run, "far", "--state", "ended"), status=1)
    app.drain()
    assert flow.result(0) == 50_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_argument_comes_from_standard_input(app, hooks, run, encoding):
    value = {"text": "é" * 200_000}
    typed = (json.dumps(value, ensure_ascii=False, indent=2) + "\r\n").encode(encoding)
    first = run("submit", "hooks", "deliver", "-", "7", stdin=typed).strip()
    second = run("submit", "hooks", "deliver", "-k", "how=-", stdin=typed).strip()
    assert app.job(first).arguments() == ([value, 7], {})
    assert app.job(second).arguments() == ([], {"how": value})


def test_input_that_is_not_one_value_is_refused(hooks, run):
    assert "line 2 column 1" in run("submit", "hooks", "deliver", "-", stdin="1\n2\n", status=1)
    assert "not one JSON value" in run("submit", "hooks", "deliver", "-", stdin="", status=1)
    assert "not text" in run("submit", "hooks", "deliver", "-", stdin=b'"caf\xe9"', status=1)
    assert "only one argument" in run("submit", "hooks", "deliver", "-", "-k", "number=-", stdin="1", status=2)


def test_json_has_bytes_in_base64(hooks, run):
    data, text = bytes(range(256)), base64.b64encode(bytes(range(256))).decode()
    job = hooks.deliver.submit([data, {data: bytearray(data)}])
    assert json.loads(run("jobs", "show", job.id, "--json"))["args"] == [[text, {text: text}]]
