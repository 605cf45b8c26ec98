"""The catalog, commands, job options, rates, schedules and narration."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

import fleet
from fleet import Catalog, Fleet, ProfileMetrics
from fleet.admin.narration import narrate
from tests.support.servers import until


def test_each_app_owns_its_catalog():
    one, other = Fleet("memory://"), Fleet("memory://")
    one.catalog.define("Geo", ["Route", "geocode"], ["shapely"], tool="ogr2ogr")
    one.catalog.define("math", ["count"])
    one.catalog.drop("mail")
    assert (one.catalog["GEO"].polyglot, "geo" in other.catalog, "mail" in other.catalog) == (True, False, True)
    assert one.add_facet("geo", budget=2, capabilities=["tiles"]).capabilities == ("route", "geocode", "tiles")
    with pytest.raises(fleet.UnknownFacet, match="did you mean 'vision'"):
        other.add_facet("vison", budget=1)

    other.add_all_facets(budget=1)
    routed = [other.profile_for(word).name for word in ("optimize", "Sentiment", "similarity", "OCR")]
    assert (routed, other.profile_for("juggling")) == (["math", "nlp", "search", "vision"], None)
    assert ("NLP" in other.profiles, len(other.profiles)) == (True, len(Catalog.standard()))

    other.catalog = one.catalog
    other.catalog.drop("geo")
    assert "geo" in one.catalog


def test_a_producer_that_only_knows_redis_routes_by_capability(app, server):
    for name in ("zebra", "aardvark"):
        app.profile(name, budget=1, capabilities=["ocr"]).task(lambda path, name=name: name, name="ocr")
        app.drain()
    with Fleet(server.url) as producer:
        assert (producer.profile_for("OCR").name, producer.profile_for("other")) == ("zebra", None)
        job = producer.submit(capability="ocr", args=("a.png",))
        assert (app.drain(), job.result()) == (1, "zebra")
        with producer.profile_for("ocr").slot():
            assert app.metrics()["zebra"].in_flight == 1
        with pytest.raises(fleet.UnknownProfile, match="capability 'other'"):
            producer.submit(capability="other")


def test_a_commands_argument_stays_one_argument(harness):
    tools = harness.app.profile("tools", budget=1)
    show = tools.command("show", ["printf", "[%s]", "{a}", "size={b}", "{{a}}{ a }"])
    assert show.call("two words; $(id) {b}", b=-5).stdout == "[two words; $(id) {b}][size=-5][{a}{ a }]"
    assert show.call(Path("-rf"), "").stdout.startswith("[./-rf]")
    for bad in ("-rf", -1, "nul\0", ["a", "b"], None):
        with pytest.raises(fleet.BadArguments):
            show.submit(bad, "")
    after = tools.command("after", ["printf", "--", "{text}"])
    assert after.call("-x").stdout == "-x"
    for argv in ("ls -l", [], ["{program}"], ["sh", "-c", "echo {text}"]):
        with pytest.raises(fleet.ConfigError):
            tools.command("bad", argv)


def test_a_commands_exit_code_and_bounded_output(harness):
    tools = harness.app.profile("tools", budget=1)
    loud = "import sys; print('a' + 'b' * 10**7); print('c' * 10**7 + 'd', file=sys.stderr); sys.exit(3)"
    result = tools.command("loud", [sys.executable, "-c", loud], max_output=4, check=False).call()
    assert result == fleet.CommandResult(3, "abbb", "ccd\n", truncated=True)


def test_commands_on_workers(project, app):
    tasks = project.load("""
        tools = app.profile("tools", budget=2)
        nap = tools.command("nap", ["sleep", "{seconds}"], timeout=60)
        timed = tools.command("timed", ["sleep", "{seconds}"], timeout=1)
        rare = tools.command("rare", ["rare-tool"])
    """)
    rare = tasks.rare.submit()
    worker = project.worker()
    assert app.submit("tools", "nap", (0,)).result(30).exit_code == 0
    assert app.submit("tools", "nap", ("--help",)).wait(30).error.type == "BadArguments"
    assert tasks.timed.submit(600).wait(30).error.type == "TaskTimeout"
    assert "rare-tool is not on PATH" in worker.log
    assert rare.status() == "queued"
    (project.folder / "rare-tool").symlink_to("/bin/true")
    project.worker(PATH=str(project.folder))
    assert rare.result(30).exit_code == 0


def test_a_stopped_command_is_killed_at_once_and_its_child_is_reused(project):
    tasks = project.load("""
        tools = app.profile("tools", budget=1)
        nap = tools.command("nap", ["sh", "-c", 'touch began; exec sleep 600'], stop_grace=600)
        parent = tools.command("parent", ["sh", "-c", "echo $PPID"])
    """)
    project.worker()
    child = tasks.parent.submit().result(30).stdout
    job = tasks.nap.submit()
    until((project.folder / "began").exists)
    job.cancel()
    assert tasks.parent.submit().result(30).stdout == child


def test_priority_delay_and_unique(harness):
    ran = []
    task = harness.app.profile("main", budget=1).task(lambda name: ran.append(name), name="job")
    task.options(at=harness.now + timedelta(days=2)).submit("at")
    task.options(delay=timedelta(days=1)).submit("delayed")
    for name, priority in [("low", -1), ("first", 0), ("high", 9), ("second", 0)]:
        task.options(priority=priority).submit(name)
    once = task.options(unique="report 7").options(priority=-2)
    twin = once.submit("once")
    assert once.submit("twice") == twin
    assert (harness.drain(), ran) == (5, ["high", "first", "second", "low", "once"])
    assert once.submit("again") != twin
    for _ in range(2):
        harness.drain()
        harness.advance(timedelta(days=1))
    assert (harness.drain(), ran[5:]) == (1, ["again", "delayed", "at"])


def test_keys_from_arguments_take_turns_and_cannot_fill_the_queue(harness):
    ran = []
    main = harness.app.profile("main", budget=1, key_max_queue=3)
    task = main.task(lambda tenant: ran.append(tenant), name="job", key=lambda tenant: tenant)
    odd = "a/b c\n=é"
    with pytest.raises(fleet.QueueFull) as caught:
        task.submit_many([(odd,)] * 5 + [(7,)] * 2)
    assert (len(caught.value.accepted), caught.value.shed_items) == (5, [3, 4])
    assert (harness.drain(), ran) == (5, [odd, 7, odd, 7, odd])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priorty": 1}, "did you mean 'priority'"),
        ({"priority": 1000}, "at most 100"),
        ({"at": datetime(2030, 1, 1)}, "time zone"),
        ({"at": datetime(2030, 1, 1, tzinfo=UTC), "delay": 1}, "choose one"),
        ({"key": ""}, "1 to 512"),
        ({"key": object()}, "1 to 512"),
        ({"domain": []}, "1 to 32"),
        ({"domain": "a/b"}, "letters"),
    ],
)
def test_bad_job_options(options, message):
    task = Fleet("memory://").profile("main", budget=1).task(lambda: 1, name="job")
    with pytest.raises(fleet.ConfigError, match=message):
        task.options(**options)


def test_workers_together_stay_under_the_rate(project):
    tasks = project.load("""
        main = app.profile("main", budget=50, rate=50, burst=5, executor="thread")
        jobs = [main.task(lambda: None, name=name) for name in "abc"]
    """)
    for _ in range(5):
        project.worker("--poll-interval", "1h")
    jobs = [task.submit() for _ in range(50) for task in tasks.jobs]
    starts = sorted(job.wait(60).started_at.timestamp() for job in jobs)
    assert all(j - i + 1 <= 5 + 50 * (starts[j] - starts[i] + 0.007) for j in range(150) for i in range(j))


def test_a_job_delayed_by_many_leases_runs_once(project):
    tasks = project.load("job = app.profile('main', budget=1, lease=1).task(lambda: note('ran'), name='job')")
    project.worker(), project.worker()
    info = tasks.job.options(delay=4).submit().wait(30)
    assert (info.queue_duration >= 3.999, len(project.notes("ran"))) == (True, 1)


PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("day", "cron", "ticks"),
    [((3, 29), "30 2 * * *", 1), ((10, 25), "30 2 * * *", 1), ((3, 29), "0 * * * *", 4), ((10, 25), "0 * * * *", 6)],
)
def test_cron_across_daylight_saving(fleet_harness, day, cron, ticks):
    app = Fleet("memory://")
    app.profile("main", budget=1).task(lambda: None, name="job", cron=cron, timezone="Europe/Paris")
    harness = fleet_harness(app, now=datetime(2026, *day, 0, 5, tzinfo=PARIS))
    while harness.now < datetime(2026, *day, 5, 5, tzinfo=PARIS):
        harness.advance(600)
    assert harness.drain() == ticks


def test_missed_ticks_are_made_up_by_one_job(fleet_harness):
    app = Fleet("memory://")
    app.profile("main", budget=1).task(lambda: None, name="job", every=60)
    harness = fleet_harness(app)
    assert harness.drain() == 0
    harness.advance(3600)
    assert harness.drain() == 1


def test_a_tick_fires_once_in_the_fleet(project):
    tasks = project.load("app.profile('main', budget=3).task(lambda: note('tick'), name='job', every=0.25)")
    for _ in range(3):
        project.worker()
    project.noted("tick", 10)
    until(lambda: tasks.app.metrics()["main"].succeeded >= 10)
    times = sorted(info.submitted_at.timestamp() for info in tasks.app.results("main"))
    assert 9 <= len(times) <= (times[-1] - times[0]) / 0.25 + 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "61 * * * *"}, "cron '61"),
        ({"cron": "@daily", "timezone": "Paris"}, "no time zone 'Paris'"),
        ({"cron": "@daily", "every": 5}, "choose one"),
        ({"every": 5}, "no arguments"),
    ],
)
def test_bad_schedules(options, message):
    with pytest.raises(fleet.ConfigError, match=message):
        Fleet("memory://").profile("main", budget=1).task(lambda needed: 1, name="job", **options)


@pytest.mark.parametrize(
    ("figures", "sentence"),
    [
        ({"queued": 0}, "main is idle, with 2 free slots."),
        ({"in_flight": 2}, "The budget is full"),
        ({"rate": 5, "rate_limited": True}, "The rate of 5 starts a second"),
        ({"breaker": "open"}, "circuit breaker is open"),
        ({"paused": True}, "It is paused"),
        ({"unserved": (None,)}, "No worker is taking its jobs."),
        ({"in_flight": 1}, "more workers or slots would help"),
        ({"key_budget": 1, "capped_keys": 2}, "holds back 2 keys"),
    ],
)
def test_narration_names_what_holds_a_profile_back(figures, sentence):
    said = narrate(ProfileMetrics("main", 2, None, 30, **{"queued": 7, "workers": 1} | figures))
    assert sentence in said
    assert said.count(". ") <= 1


def test_status_explain(project):
    project.load("job = app.profile('main', budget=1).task(lambda: 1, name='job')").job.submit()
    expected = "main is using 0 of 1 slot, with 1 queued job. No worker is taking its jobs.\n"
    assert project.fleet("status", "--explain") == expected
