"""A command that covers every profile does its work for those that it can read, and names the others."""

import json

import pytest

import fleet
from fleet.admin.listing import one_of_many
from fleet.store import workers
from fleet.store.keys import Keys
from tests.support.servers import until


@pytest.fixture
def job(app, server):
    """A dead letter of `mail`. Profile `gone` is being deleted, and a later release has taken `early` over."""
    send = app.profile("mail", budget=1).task(lambda: 1 / 0, name="send")
    job = send.submit()
    app.drain()
    app.schedules.put("digest", send, every=3600)
    app.profile("early", budget=1).submit("other")
    server.client.hset("fleet:{early}:state", "format", 99)
    server.client.sadd("fleet:profiles", "gone")
    return job


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("status", "1 dead letter"),
        ("jobs list", "ZeroDivisionError"),
        ("tasks list", "send"),
        ("schedules list", "digest"),
        ("workers list", ""),
    ],
)
def test_a_listing(job, run, command, shown):
    *listed, error = run(*command.split(), status=1).splitlines()
    assert shown in "\n".join(listed)
    assert error.startswith("Error: ") and "'early' is stored in format 99" in error and "gone" not in error


def test_an_empty_listing_does_not_say_that_there_is_nothing(job, run):
    assert run("jobs", "list", "--task", "other", status=1).startswith("Error: ")


def test_top_and_doctor(job, run):
    assert all(text in run("top", "--once") for text in ("cannot be read", "ZeroDivisionError"))
    checks = {(each["subject"], each["check"]): each["level"] for each in json.loads(run("doctor", "--json", status=1))}
    assert (checks["profile early", "workers"], checks["profile mail", "dead letters"]) == ("problem", "ok")


def test_a_worker_is_told_in_the_profiles_that_can_be_read(job, app, project, run):
    project.load('app.profile("mail", budget=1).task(lambda: None, name="send")')
    project.worker()
    until(lambda: app.backend.run(workers.list_workers(app.backend.keys("mail"))))
    told, error = run("workers", "pause", "all", status=1).splitlines()
    assert told.endswith("mail: told to pause") and "format 99" in error


def test_the_library_gives_no_partial_list(job, app):
    for listing in (app.metrics, app.workers, app.schedules.list):
        with pytest.raises(fleet.NewerFormat):
            listing()


def test_a_shard_that_has_just_timed_out_is_not_waited_for_again():
    assert next(one_of_many("mail", workers.list_workers(Keys("fleet", "mail")), {})).one_of_many
