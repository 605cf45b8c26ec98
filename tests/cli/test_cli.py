import json

import pytest

from fleet.util.checks import show_duration
from tests.support.servers import until

APP = """
    @app.profile("vision", budget=3, max_queue=50, executor="thread").task
    def held(gate):
        note("started")
        hold(gate)
"""


def settings(project):
    vision = json.loads(project.fleet("status", "--json"))["vision"]
    return vision["budget"], vision["max_queue"], vision["lease"]


def test_status(project):
    assert "No profiles" in project.fleet("status")
    project.load(APP).held.submit_many([("go",)] * 5)
    project.worker()
    project.noted("started", 3)
    header, row = project.fleet("status").splitlines()
    shown = dict(zip(header.split(), row.split(), strict=False))
    assert [shown[name] for name in ("PROFILE", "RUNNING", "BUDGET", "QUEUED")] == ["vision", "3", "3", "2"]


def test_who_wins_among_producer_worker_and_operator(project):
    project.load(APP.replace("budget=3", "budget=1"), "first").held.submit("go")
    project.load(APP.replace("budget=3", "budget=2"), "second").held.submit("go")
    assert settings(project) == (1, 50, 30)
    project.load(APP)
    project.release()
    project.burst()
    assert settings(project) == (3, 50, 30)
    shown = project.fleet("profile", "set", "Vision", "--budget", 9, "--max-queue", "none", "--lease", "500ms")
    assert "budget=9, lease=500ms, max_queue=none" in shown
    project.burst()
    assert settings(project) == (9, None, 0.5)
    project.fleet("profile", "reset", "vision", "max-queue")
    assert settings(project) == (9, 50, 0.5)
    project.fleet("profile", "reset", "vision")
    assert settings(project) == (3, 50, 30)


def test_budget_and_pause_act_on_running_workers(project):
    tasks = project.load(APP)
    first = tasks.held.submit_many([("first",)] * 3)
    tasks.held.submit_many([("go",)] * 10)
    project.worker("--poll-interval", "1h")
    project.noted("started", 3)

    def running():
        return tasks.app.metrics()["vision"].in_flight

    project.fleet("profile", "set", "vision", "--budget", 1)
    assert running() == 3
    project.release("first")
    assert [job.wait(20).attempts for job in first] == [1] * 3
    assert running() == 1

    assert "paused" in project.fleet("profile", "pause", "vision")
    project.fleet("profile", "set", "vision", "--budget", 6)
    assert running() == 1
    project.fleet("profile", "resume", "vision")
    until(lambda: running() == 6)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (APP, "nothing:app", "no module 'nothing'"),
        (APP, "tasks:ap", "did you mean 'app'"),
        (APP, "tasks:held", "is a Task, not a Fleet"),
        (APP, "tasks:app -p visoin", "did you mean 'vision'"),
        (APP, "tasks:app --slot 2", "--slots"),
        (APP, "tasks:app --slots 0", "--slots"),
        (APP, "tasks:app --grace soon", "not a duration"),
        (APP, "tasks:app --url localhost:1", "must start with redis://"),
        (APP, "tasks:app --url redis://127.0.0.1:1?pasword=x", "did you mean 'password'"),
        (APP, "tasks:app --url memory://", "real Redis"),
        ("", "tasks:app", "declares no profile"),
        ("import no_such_library", "tasks:app", "No module named 'no_such_library' (tasks.py, line 1)"),
        ("def broken(:", "tasks:app", "SyntaxError"),
        (
            "import fleet\nfleet.Fleet().profile('a', budget=0)",
            "tasks:app",
            "at least 1, not 0 (tasks.py, line 2)",
        ),
    ],
    ids=lambda value: value[:30].strip(),
)
def test_a_worker_names_bad_input(project, source, arguments, message):
    if source in (APP, ""):
        project.load(source)
    else:
        (project.folder / "tasks.py").write_text(source)
    done = project.run("fleet-worker", *arguments.split())
    assert done.returncode != 0
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("profile set visoin --budget 2", "did you mean 'vision'"),
        ("profile set vision --budget 0", "at least 1"),
        ("profile set vision --max-queue lots", "whole number"),
        ("profile set vision", "at least one setting"),
        ("profile reset vision budgte", "did you mean 'budget'"),
        ("profile pause other", "no profile 'other'"),
        ("submit vision held 1 --timeout 5s", "--timeout goes with --wait"),
    ],
)
def test_the_fleet_command_names_bad_input(project, arguments, message):
    project.load(APP).held.submit("go")
    done = project.run("fleet", *arguments.split())
    assert done.returncode != 0
    assert message in done.stderr
    assert settings(project) == (3, 50, 30)


@pytest.mark.parametrize("spec", ["tasks", "tasks.py", "./tasks.py:app"])
def test_other_ways_to_name_the_app(project, spec):
    project.release()
    job = project.load(APP).held.submit("go")
    project.burst(spec=spec)
    assert job.status() == "succeeded"


def test_intervals_of_zero_fall_back_with_a_warning(project):
    with pytest.warns(UserWarning, match="lease"):
        project.load(APP.replace("budget=3", "budget=3, lease=-5"))
    log = project.burst(FLEET_POLL_INTERVAL="0").log
    assert "the poll interval must be above zero, not 0s; using 1s" in log
    assert "lease must be above zero, not -5s; using 30s" in log


def test_a_number_too_long_for_decimal_is_still_shown(project):
    job = project.load(APP).held.submit(10**5000)
    assert "too long to show" in project.fleet("jobs", "show", job.id)
    assert json.loads(project.fleet("jobs", "show", job.id, "--json"))["args"] == [hex(10**5000)]


def test_a_duration_just_under_a_second_has_no_exponent():
    assert [show_duration(seconds) for seconds in (0.999, 0.9996, 1)] == ["999ms", "1s", "1s"]
