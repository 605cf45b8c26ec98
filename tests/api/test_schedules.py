"""`app.schedules`, as a user's own tests see it."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

import fleet
from fleet import Fleet
from fleet.model import schedule as timing
from fleet.store import schedules as stored

START = datetime(2026, 1, 5, 7, 30, tzinfo=UTC)


@dataclass
class Tenant:
    number: int


@pytest.fixture
def kit(fleet_harness):
    kit = fleet_harness(Fleet("memory://"), now=START)
    kit.ran = []

    def report(tenant: Tenant | str, kind: str = "daily"):
        kit.ran.append((tenant, kind, dict(fleet.current_job().headers)))

    kit.main = kit.app.profile("main", budget=1)
    kit.report = kit.main.task(report, key=lambda tenant, kind="": getattr(tenant, "number", None))
    return kit


@pytest.mark.compat
def test_a_schedule_from_put_to_delete(kit):
    schedules = kit.app.schedules
    options = {"cron": "0 9 * * *", "timezone": ZoneInfo("Europe/Paris"), "headers": {"plan": "gold"}, "priority": 3}
    schedules.put("acme", kit.report, args=(Tenant(7),), **options)
    info = schedules.get("acme")
    assert (info.profile, info.task, info.declared, info.args, info.kwargs) == (
        "main",
        "report",
        False,
        (Tenant(7),),
        {},
    )
    assert (info.cron, info.timezone, info.every) == ("0 9 * * *", "Europe/Paris", None)
    assert info.options == {"key": "7", "priority": 3, "headers": {"plan": "gold"}}
    assert (info.next_tick, info.last_tick, info.last_job, info.last_success) == (
        START.replace(hour=8, minute=0),
        None,
        None,
        None,
    )

    kit.advance(1799)
    assert kit.drain() == 0
    schedules.put("acme", kit.report, args=(Tenant(7),), kwargs={"kind": "full"}, **options)
    kit.advance(61)
    job = kit.run_one()
    assert kit.ran == [(Tenant(7), "full", {"plan": "gold"})]
    after = schedules.get("acme")
    assert (after.last_tick, after.last_job, after.last_success) == (info.next_tick, job.id, kit.now)
    assert after.next_tick == info.next_tick + timedelta(days=1)

    schedules.put("acme", kit.report, args=("a",), every=timedelta(minutes=10))
    assert (schedules.get("acme").next_tick, schedules.get("acme").last_success) == (
        START.replace(hour=8, minute=10),
        kit.now,
    )
    assert (schedules.delete("acme"), schedules.delete("acme"), schedules.get("acme")) == (True, False, None)
    kit.advance(86_400)
    assert kit.drain() == 0


def test_a_name_moves_with_its_task_to_another_profile(kit):
    other = kit.app.profile("other", budget=1).task(lambda: kit.ran.append("other"), name="job")
    kit.app.schedules.put("acme", kit.report, ("a",), every=60)
    with pytest.raises(fleet.UnknownProfile, match="did you mean 'main'"):
        kit.app.schedules.put("acme", "report", ("a",), profile="mian", every=60)
    assert kit.app.schedules.get("acme").profile == "main"
    kit.app.schedules.put("acme", other, every=60)
    kit.advance(60)
    assert (kit.drain(), kit.ran) == (1, ["other"])
    assert [(each.name, each.profile) for each in kit.app.schedules.list()] == [("acme", "other")]


@pytest.mark.parametrize("failing", ["begin_move", "delete", "put", "settle_name"])
def test_a_move_that_fails_halfway_leaves_the_schedule_in_one_profile(kit, monkeypatch, failing):
    def fail(*args):
        raise fleet.Unavailable("the shard is down")

    other = kit.app.profile("other", budget=1).task(lambda: kit.ran.append("other"), name="job")
    kit.app.schedules.put("acme", kit.report, ("a",), every=60)
    with monkeypatch.context() as patched, pytest.raises(fleet.Unavailable):
        patched.setattr(stored, failing, fail)
        kit.app.schedules.put("acme", other, cron="* * * * *")
    kit.advance(5)
    assert kit.drain() == 0
    kit.advance(55)
    profile = "main" if failing == "begin_move" else "other"
    assert (kit.drain(), [each.profile for each in kit.app.schedules.list()]) == (1, [profile])
    assert (kit.ran == ["other"]) == (profile == "other")


def test_a_schedule_follows_a_task_that_was_renamed(kit):
    def renamed(tenant: Tenant):
        kit.ran.append(tenant)

    kit.app.register(Tenant)
    kit.app.schedules.put("acme", "old_name", (Tenant(7),), profile="main", every=60)
    kit.main.task(renamed, aliases=["old_name"])
    kit.advance(60)
    info = kit.app.schedules.get("acme")
    assert (kit.drain(), kit.ran, info.task, info.args) == (1, [Tenant(7)], "old_name", (Tenant(7),))


def test_a_declared_schedule_replaces_that_of_its_tasks_old_name(kit):
    kit.main.task(lambda: kit.ran.append("tick"), name="deliver", aliases=["send"], every=60)
    kit.drain()
    kit.app.backend.run(kit.app.backend.declare(kit.main.definition, "worker"))
    kit.app.backend.run(stored.declare_schedules(kit.app.backend.keys("main"), ["send every 60000ms"]))
    kit.advance(60)
    assert (kit.drain(), [each.name for each in kit.app.schedules.list()]) == (1, ["deliver"])


def test_names_are_text_and_pages_give_each_schedule_once(kit):
    kit.main.task(lambda: kit.ran.append("declared"), name="nightly", every=60)
    kit.app.profile("empty", budget=1)
    kit.advance(0)
    names = [
        "nightly",
        "!nightly",
        " ",
        "a b/c window=1",
        "{x}\n\x1b[0m",
        "%41",
        "A",
        "\N{SNOWMAN}" * 512,
        "\udc80",
        7,
        UUID(int=1),
    ]
    for name in names:
        kit.app.schedules.put(name, "report", (ascii(name),), profile=kit.main, every=60)
    last = kit.app.profile("z", budget=1).task(print, name="job")
    kit.app.schedules.put("last", last, cron="@yearly")
    for limit in (1, 4, 13, 500):
        pages = [kit.app.schedules.list(limit=limit)]
        while pages[-1].cursor and len(pages) < 20:
            pages.append(kit.app.schedules.list(limit=limit, cursor=pages[-1].cursor))
        listed = [(each.name, each.declared) for page in pages for each in page]
        assert (listed[0], listed[-1], all(pages)) == (("nightly", True), ("last", False), True)
        assert sorted(listed[1:-1]) == sorted((str(name), False) for name in names)
    assert [each.name for each in kit.app.schedules.list("z")] == ["last"]

    kit.advance(60)
    assert kit.drain() == len(names) + 1
    assert all(each.last_success for each in kit.app.schedules.list("main"))
    assert all(kit.app.schedules.get(name).args == (ascii(name),) and kit.app.schedules.delete(name) for name in names)
    assert not kit.app.schedules.delete("nightly")
    assert [each.declared for each in kit.app.schedules.list("main")] == [True]


def test_the_aio_twins(kit):
    async def use():
        await kit.app.schedules.aio.put("a", kit.report.options(key="k"), ("a",), every=5)
        found = await kit.app.aio.schedules.get("a")
        assert (found.every, found.options, list(await kit.app.schedules.aio.list())) == (5, {"key": "k"}, [found])
        return await kit.app.schedules.aio.delete("a")

    assert asyncio.run(use()) is True


def test_job_options_apply_at_each_tick(kit, caplog):
    caplog.set_level(logging.INFO, "fleet")
    put = kit.app.schedules.put
    put("low", kit.report, ("low",), every=60)
    put("high", kit.report, ("high",), every=60, priority=5)
    put("later", kit.report, ("later",), every=60, delay=10)
    put("hurried", kit.report, ("hurried",), every=60, deadline=1)
    put("canary", kit.report, ("canary",), every=60, domain="canary", unique="canary")
    kit.advance(60)
    kit.advance(2)
    kit.drain()
    assert [each[0] for each in kit.ran] == ["high", "low"]
    kit.advance(8)
    assert (kit.drain(), kit.ran[-1][0], kit.app.metrics()["main"].expired) == (1, "later", 1)
    kit.advance(110)
    assert kit.drain("canary") == 1
    logged = {each.event: sorted(each.fields["schedules"]) for each in caplog.records if "schedules" in each.fields}
    assert logged == {"ticks_skipped": ["canary"], "ticks_missed": ["high", "hurried", "later", "low"]}


def test_on_submit_runs_at_each_tick_and_hears_of_a_refusal(kit, caplog):
    tight, seen = kit.app.profile("tight", budget=1, key_max_queue=1), []
    job = tight.task(lambda tenant: kit.ran.append(dict(fleet.current_job().headers)), name="job")

    @kit.app.on_submit
    def hook(submission):
        submission.headers["call"] = str(len(seen))
        seen.append((submission.via, list(submission.args), submission.headers["own"]))
        try:
            yield
        except fleet.QueueFull:
            seen.append("full")
        raise SystemExit

    for name in "ab":
        kit.app.schedules.put(name, job, (name,), every=60, key="k", headers={"own": name})
    assert seen == []
    kit.advance(60)
    assert (seen, kit.drain()) == ([("schedule", ["a"], "a"), ("schedule", ["b"], "b"), "full"], 1)
    assert "a key's full queue holds up schedule 'b'" in caplog.text
    kit.advance(1)
    assert (kit.drain(), kit.ran) == (1, [{"own": "a", "call": "0"}, {"own": "b", "call": "3"}])


def test_a_tick_outlasts_a_full_queue_and_a_key_function_that_raises(kit, caplog):
    keys = []
    tight = kit.app.profile("tight", budget=1, max_queue=2)
    tight.task(lambda: None, name="declared", every=3600, key=keys.pop)
    job = tight.task(lambda: None, name="job")
    kit.advance(0)
    for name in "abc":
        kit.app.schedules.put(name, job, every=3600)
    kit.advance(1800)
    assert "'declared' waits, as its job cannot be made: IndexError" in caplog.text
    assert "its schedules wait for room" in caplog.text
    assert kit.drain() == 2
    keys.append("k")
    kit.advance(5)
    assert (kit.drain(), all(each.last_success for each in kit.app.schedules.list())) == (2, True)


def test_schedules_that_other_code_declares_hold_up_no_tick_and_do_not_fire_here(kit):
    kit.app.schedules.put("tenant", kit.report, ("a",), every=60)
    others = [f"other{number} every 1000ms" for number in range(2 * stored.BATCH + 10)]
    kit.app.backend.run(stored.declare_schedules(kit.app.backend.keys("main"), [*others, "report every 1000ms"]))
    kit.advance(60)
    assert kit.app.metrics()["main"].submitted == kit.drain() == 1


def test_each_distinct_line_is_worked_out_once(kit):
    for number in range(30):
        kit.app.schedules.put(number, kit.report, ("a",), cron=f"{number % 2} 8 * * *")
    timing._cron_after.cache_clear()
    kit.advance(3600)
    assert (kit.app.metrics()["main"].queued, timing._cron_after.cache_info().misses) == (30, 4)


def test_bad_input_is_refused_and_stores_nothing(kit):
    window = kit.main.window(lambda window: None, name="digest", max_items=2)
    foreign = Fleet("memory://").profile("main", budget=1).task(print, name="job")
    for changes, error, message in [
        ({"name": ""}, fleet.ConfigError, "name must be .* 1 to 512 characters"),
        ({"name": "n" * 513}, fleet.ConfigError, "1 to 512 characters"),
        ({"every": None}, fleet.ConfigError, "schedule 's' needs cron= or every="),
        ({"cron": "@daily"}, fleet.ConfigError, "choose one"),
        ({"every": 0}, fleet.ConfigError, "at least 50ms"),
        ({"every": None, "cron": "0 0 31 2 *"}, fleet.ConfigError, "cron '0 0 31 2 \\*' is wrong"),
        ({"every": None, "cron": "1," * 600 + "1 * * * *"}, fleet.ConfigError, "may have 1,000"),
        ({"every": None, "cron": "@daily", "timezone": "Paris"}, fleet.ConfigError, "no time zone"),
        ({"crom": "@daily"}, fleet.ConfigError, "did you mean 'cron'"),
        ({"at": START}, fleet.ConfigError, "cannot have at="),
        ({"priority": 1000}, fleet.ConfigError, "at most 100"),
        ({"args": ()}, fleet.BadArguments, "missing a required argument"),
        ({"args": "a"}, fleet.BadArguments, "must be a tuple"),
        ({"args": (object(),)}, fleet.EncodeError, "argument 'tenant' of report"),
        ({"args": ("a" * 33_000,)}, fleet.PayloadTooLarge, "may take 32,768 bytes"),
        ({"task": "report"}, fleet.ConfigError, "with profile="),
        ({"task": print}, fleet.ConfigError, "takes a task"),
        ({"task": window}, fleet.ConfigError, "takes a task"),
        ({"task": foreign}, fleet.ConfigError, "another app"),
    ]:
        with pytest.raises(error, match=message):
            kit.app.schedules.put(**{"name": "s", "task": kit.report, "args": ("a",), "every": 60} | changes)
    assert not kit.app.schedules.list()
    for options, message in [({"cursor": "no cursor"}, "not a cursor"), ({"limit": 501}, "at most 500")]:
        with pytest.raises(fleet.ConfigError, match=message):
            kit.app.schedules.list(**options)
    with pytest.raises(fleet.UnknownProfile):
        kit.app.schedules.list("mian")
