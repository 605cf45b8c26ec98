"""What the commands show of flows."""

import json
import re

import fleet
from tests.flows.conftest import declare


def tree_in(text):
    return re.sub(r"\w+~\d+", "ID", text.split("\n\n")[1]).splitlines()


def test_a_flow_is_drawn_with_the_flows_that_its_steps_returned(app, run):
    tasks = declare(app)
    tasks.broken.add(2)
    job = tasks.add.step(1).then(tasks.fan_out).then(tasks.check).submit()
    assert tree_in(run("jobs", "show", job.id))[1:3] == ["|- add  queued  near:ID", "|- fan_out  pending  far:ID"]
    assert f"It is a step of flow {job.id}" in run("jobs", "show", job.steps().children[1].job_id, status=1)

    app.drain()
    assert [line.partition("ValueError")[0].rstrip() for line in tree_in(run("jobs", "show", job.id))] == [
        "chain  failed",
        "|- add  succeeded  near:ID",
        "|- fan_out  failed  far:ID",
        "|  `- chain  failed",
        "|     |- group of 2  failed",
        "|     |  |- chain  succeeded",
        "|     |  |  |- add  succeeded  near:ID",
        "|     |  |  `- check  succeeded  far:ID",
        "|     |  `- chain  failed",
        "|     |     |- add  succeeded  near:ID",
        "|     |     `- check  failed  far:ID",
        "|     `- total  pending  far:ID",
        "`- check  pending  far:ID",
    ]
    shown = json.loads(run("jobs", "show", job.id, "--json"))
    fan_out = shown["steps"]["children"][1]
    failed = fan_out["children"][0]["children"][0]["children"][1]["children"][1]
    assert (shown["flow"], failed["error"]) == (None, {"type": "ValueError", "message": "2 is broken"})
    assert json.loads(run("jobs", "show", failed["id"], "--json"))["flow"] == fan_out["id"]
    assert re.search(f"^flow +{job.id}$", run("jobs", "show", fan_out["id"]), re.M)


def test_a_large_group_is_summed_up_but_for_its_failures(app, run):
    @app.profile("main", budget=1).task
    def parse(number):
        if number % 4 == 3:
            raise ValueError("\x1b[2J\nforged")
        return "x" * 500

    job = fleet.group((parse.step(number) for number in range(48)), return_exceptions=True).submit()
    app.drain()
    text = run("jobs", "show", job.id)
    first, *steps, last = tree_in(text)
    assert first == "group of 48  succeeded  (36 succeeded, 12 failed)"
    assert (len(steps), steps.count("|- parse  failed  main:ID  ValueError: \\x1b[2J\\nforged")) == (22, 12)
    assert last == "`- not shown: 26 more (26 succeeded)"
    assert "\x1b" not in text
    assert len(tree_in(run("jobs", "show", job.id, "--all"))) == 49
    shown = json.loads(run("jobs", "show", job.id, "--json"))
    assert (shown["steps"]["not_shown"], shown["result"][0]) == ({"succeeded": 26}, "x" * 500)


def test_flows_and_pending_steps_are_counted_and_listed(app, run):
    tasks = declare(app, max_queue=2)
    job = fleet.group(tasks.add.step(number) for number in range(5)).submit()
    assert "1 unfinished flow; 3 pending steps" in run("status")
    assert "with 2 queued jobs and 3 pending steps and 1 unfinished flow." in run("status", "--explain")
    assert run("jobs", "list", "near", "--state", "pending").count(" pending ") == 3
    assert job.id in run("jobs", "list", "near", "--state", "flows")


def test_a_message_that_nobody_delivers_is_a_problem(app, run, server):
    tasks = declare(app)
    tasks.add.step(1).then(tasks.check).submit()
    assert "flows stalled" not in run("status")
    a_minute_ago = (server.client.time()[0] - 60) * 10**6
    server.client.zadd("fleet:{near}:outbox", {f"far {a_minute_ago:013x}\nforget a~1 0\n": 0})
    assert "flows stalled (on the way to profile far)" in run("status")
    assert re.search(r"has not been delivered in .*; start a worker", run("status", "--explain"))
    app.drain()
    assert "flows stalled" not in run("status")


def test_an_id_is_taken_until_its_job_is_forgotten(app, run):
    tasks = declare(app)
    app.drain()
    assert [run("submit", "far", "check", str(number), "--id", "a-1") for number in range(2)] == ["far:a-1\n"] * 2
    assert "has not ended" in run("jobs", "forget", "far:a-1", status=1)
    app.drain()
    assert run("jobs", "forget", "far:a-1") == "far:a-1 forgotten\n"
    assert "there is no job" in run("jobs", "forget", "far:a-1", status=1)
    run("submit", "far", "check", "2", "--id", "a-1")
    app.drain()
    assert tasks.ran == [("check", 0), ("check", 2)]
