"""Only work, or an operator who asks for it, begins an upgrade. Producers of the old release leave no sign of life."""

import pytest
from click.testing import CliRunner

import fleet
from fleet.cli.main import main
from fleet.store import migrations
from fleet.store.keys import Keys
from tests.support.servers import until
from tests.upgrade.old_data import PROFILES
from tests.upgrade.releases import make_due, state

ADVICE = "fleet profile upgrade main"


@pytest.fixture
def idle(server, old_data):
    """Old data with no live worker or lease."""
    old_data.restore(lambda key: server.client)
    for profile in PROFILES:
        make_due(server.client, profile, "leases", "worker_times")
    yield old_data
    # The invariants are those of the present format.
    server.client.flushall()


def stored(server):
    client = server.client
    return {
        key: client.hgetall(key) if client.type(key) == b"hash" else client.zrange(key, 0, -1, withscores=True)
        for key in client.keys("fleet:{*")
    }


def run(server, command):
    return CliRunner().invoke(main, [*command.split(), "--url", server.url])


def test_commands_change_nothing_and_say_what_to_do(server, idle):
    before, job = stored(server), idle.ids["queued"]
    for command in [
        "status",
        "doctor",
        "jobs list main",
        "jobs count main",
        "jobs causes main",
        f"jobs show {job}",
        f"jobs cancel {job}",
        "tasks list",
        "schedules list",
        "workers list",
        "profile keys main",
        "profile pause main",
        "profile purge main --dry-run",
        "profile delete main --dry-run",
    ]:
        done = run(server, command)
        assert stored(server) == before, command
        assert done.exit_code == 1 and ADVICE in done.output, (command, done.output)


def test_a_caller_and_a_coordinator_change_nothing(server, idle, app, project):
    server.client.hset("fleet:{main}:state", "capabilities", "ocr")
    before, job = stored(server), app.job(idle.ids["result"])
    coordinator = project.start("fleet", "coordinator", "--no-http")
    looks = [app.workers, app.schedules.list, job.status, job.info]
    for look in (*looks, lambda: job.result(30), lambda: app.metrics()["main"], lambda: app.profile_for("ocr")):
        with pytest.raises(fleet.Unavailable, match="fleet profile upgrade"):
            look()
    until(lambda: "fleet profile upgrade" in coordinator.log)
    assert stored(server) == before


def test_an_operator_upgrades_a_profile_that_no_worker_serves(server, idle):
    assert run(server, "profile upgrade main").exit_code != 0, "it cannot be undone, so it needs a yes"
    assert "did you mean 'main'" in run(server, "profile upgrade mian --yes").output.lower()
    assert run(server, "profile upgrade main --yes").exit_code == 0
    assert [name for name in PROFILES if state(server.client, name, "format") != b"1"] == ["main"]
    assert run(server, "jobs list main").exit_code == 0
    assert "already" in run(server, "profile upgrade main").output


@pytest.mark.parametrize("command", [["submit", "main", "echo", "1"], ["run", "main", "--", "true"]])
def test_a_command_that_brings_work_upgrades_its_profile(server, idle, project, command):
    project.fleet(*command)
    assert [name for name in PROFILES if state(server.client, name, "format") != b"1"] == ["main"]


def test_looking_finishes_an_upgrade_that_was_interrupted(server, idle, app):
    def first_step():
        yield next(migrations.upgrade(Keys("fleet", "main"), takes_over=True, patient=False))

    app.backend.run(first_step())
    assert state(server.client, "main", "upgrade")
    assert app.job(idle.ids["queued"]).status() == "queued"
