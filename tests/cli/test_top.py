import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from datetime import UTC, datetime

import pytest

from chaos.topologies import Cluster
from fleet import Fleet
from fleet.cli.top.frame import Frame
from fleet.cli.top.snapshot import ProfileRow, Snapshot, SnapshotReader
from fleet.cli.top.table import amount
from fleet.coordinator.published_metrics import PublishedMetrics
from fleet.model.metrics import ProfileMetrics, WorkerInfo
from fleet.model.records import ErrorInfo, JobInfo, Progress, State
from tests.support.projects import BIN
from tests.support.servers import until

HOSTILE = "[bold]x[/nope] :smile: \x1b]0;title\x07\nforged"
ESCAPED = r"[bold]x[/nope] :smile: \x1b]0;title\x07\nforged"

TASKS = """
work = app.profile("work", budget=1, executor="thread")

@work.task
def fail(message):
    raise ValueError(message)

@work.task
def held():
    fleet.current_job().progress(3, 4)
    hold()
"""


def test_a_pipe_gets_one_frame_with_or_without_a_coordinator(project):
    tasks = project.load(TASKS)
    assert "No profiles yet" in project.fleet("top")
    project.worker()
    tasks.fail.submit(HOSTILE).wait(20)
    job, _ = tasks.held.submit_many([(), ()])
    until(lambda: job.info().progress)

    shown = project.fleet("top")
    assert shown.replace("\n", "").isprintable()
    assert "Run `fleet coordinator`" in shown
    assert re.search(r"^work +1/1 +\S+ +1 ", shown, re.M)
    assert re.search(r"^work +budget full", shown, re.M)
    assert re.search(rf"^{job.id} +held .* 3 of 4$", shown, re.M)
    assert f"ValueError: {ESCAPED}" in shown

    project.start("fleet", "coordinator", "--no-http")
    shown = until(lambda: "WAIT P95" in (shown := project.fleet("top")) and shown)
    assert "Run `fleet coordinator`" not in shown
    assert re.search(r"^work .* 1 of 1 ", shown, re.M)


def test_a_dead_shard_hides_no_profile_on_another(project, tmp_path):
    with Cluster(tmp_path, replicas=0, node_timeout=60) as cluster, Fleet(cluster.url) as app:
        needed = [cluster.primary_of(key) for key in ("fleet:profiles", "{fleet}")]
        lost = next(name for name in "abc" if cluster.primary_of(f"{{{name}}}") not in needed)
        for name in "abc":
            app.profile(name, budget=1).submit("work")
        shard = cluster.primary_of(f"{{{lost}}}")
        shard.freeze()
        try:
            done = project.run("fleet", "top", url=cluster.url)
        finally:
            shard.thaw()
    assert re.findall(r"^(\w) +0/1 ", done.stdout, re.M) == sorted(set("abc") - {lost}), done.stderr
    assert re.search(rf"^{lost} +cannot be read: ", done.stdout, re.M)


class Terminal:
    def __init__(self, url):
        self.ours, self.theirs = pty.openpty()
        fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.modes = termios.tcgetattr(self.theirs)
        self.shown = b""
        env = os.environ | {"FLEET_URL": url, "TERM": "xterm"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        self.process = subprocess.Popen([BIN / "fleet", "top", "--interval", "100ms"], env=env, **streams)

    def wait_for(self, text):
        def came():
            while select.select([self.ours], [], [], 0)[0]:
                self.shown += os.read(self.ours, 65536)
            return text in self.shown

        self.shown = b""
        until(came, what=text)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.ours), os.close(self.theirs)


@pytest.mark.parametrize("leave", ["q", "signal"])
def test_a_terminal_is_redrawn_through_an_outage_and_given_back(own_server, leave):
    server = own_server()

    def declare(name):
        with Fleet(server.url) as app:
            app.profile(name, budget=1).task(lambda: None, name="nothing").submit()

    declare("before")
    terminal = Terminal(server.url)
    try:
        terminal.wait_for(b"before")
        if leave == "q":
            server.stop()
            terminal.wait_for(b"This is the last that was seen")
            server.start()
            declare("after")
            terminal.wait_for(b"after")
            os.write(terminal.ours, b"q")
        else:
            terminal.process.send_signal(signal.SIGTERM)
        terminal.wait_for(b"\x1b[?1049l")
        assert terminal.process.wait(20) == 0
        assert termios.tcgetattr(terminal.theirs) == terminal.modes
    finally:
        terminal.close()


def test_a_pipe_gets_an_error_when_redis_is_away(project, own_server):
    server = own_server()
    server.stop()
    done = project.run("fleet", "top", url=server.url)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Error: ")


def crowded():
    now, many = datetime.now(UTC), 123_456_789
    published = PublishedMetrics(
        {"desired_workers": 999, "queue_p95": 0.25, "call_p95": 4000, "oldest_waiting": 9}, {}, 0
    )
    sizes = dict.fromkeys(("queued", "delayed", "succeeded", "failed", "shed", "dead"), many)
    metrics = ProfileMetrics("p" * 64, 1000, None, 30, in_flight=1000, workers=100, **sizes)
    error = ErrorInfo("E", "漢" * 500)
    job = JobInfo("p:1", "p", HOSTILE, State.FAILED, 1, now, now, now, error=error, progress=Progress(-5, 1))
    worker = WorkerInfo(HOSTILE, "host", 1, "p", None, "active", "thread", 4, 4, (), 0)
    return Snapshot(now, [ProfileRow(metrics, published, 1e4)] * 50, [worker] * 50, [job] * 20, [job] * 20)


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (20, 5), (1, 1)])
def test_a_frame_fits_its_terminal(width, height):
    frame = Frame("title")
    frame.snapshot = crowded()
    lines = frame.lines(width, height, ascii_only=False)
    assert len(lines) <= height
    assert all(line.cell_len <= width and line.plain.isprintable() for line in lines)
    if width >= 80:
        text = "\n".join(line.plain for line in lines)
        assert re.search(r"PROFILE \(\d+ of 50\) .* WORKERS", text)
        assert "100 of 999" in text
        assert all(f"\n{title} (" in text for title in ("WORKER", "RUNNING", "DEAD LETTER"))


@pytest.mark.parametrize(("age", "shown"), [(60, ["250ms", "2.0s"]), (61, ["-", "-"])])
def test_old_durations_are_not_shown(age, shown):
    values = {"desired_workers": 0, "queue_p95": 0.25, "call_p95": 2, "updated_at": 1000}
    published = PublishedMetrics(values | dict.fromkeys(("queue_timed_at", "call_timed_at"), 1000 - age), {}, 0)
    frame = Frame("title")
    frame.snapshot = Snapshot(datetime.now(UTC), [ProfileRow(ProfileMetrics("p", 1, None, 30), published, 0)])
    assert frame.lines(200, None, ascii_only=True)[-1].plain.split()[-3:-1] == shown


def test_jobs_that_are_cancelled_are_not_done(app):
    job, reader = app.profile("main", budget=1).submit("job"), SnapshotReader(app)
    reader.read()
    job.cancel()
    assert reader.read().profiles[0].rate == 0


def test_amounts_are_short():
    numbers = (None, 0, 0.25, 7, 99_999, 100_000, 999_999, 12_345_678_900)
    assert [amount(n).plain for n in numbers] == ["-", "0", "0.2", "7", "99,999", "100.0k", "1.0M", "12.3G"]
