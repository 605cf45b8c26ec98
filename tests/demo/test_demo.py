import contextlib
import http.client
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import redis

from fleet import Fleet
from fleet.demo import files, serve
from fleet.demo.checks import Journal, Kill, RunLog, run_checks
from fleet.demo.sandbox import DemoError, private_server, temporary_workspace
from tests.support.projects import BIN, is_running
from tests.support.servers import until

INSTALLED = shutil.which("redis-server") or shutil.which("valkey-server")
HOSTILE = os.fsdecode(b"[bold]\x1b]0;title\x07[red]\xff\n")


class Demo:
    """Runs the command with a PATH, a temporary folder and a folder to read, all its own."""

    def __init__(self, home):
        self.home = home
        self.folder, self.tmp, self.path = home / f"in {HOSTILE}", home / "tmp", home / "bin"
        for folder in (self.folder, self.tmp, self.path):
            folder.mkdir()
        self.started = []

    def fill(self, count):
        for number in range(count):
            (self.folder / f"{number}.txt").write_text(f"line {number}\n" * 100)

    def install(self, name, script=""):
        (self.path / name).write_text(f'#!/bin/sh\n{script}\nexec {INSTALLED} "$@"\n')
        (self.path / name).chmod(0o755)

    def start(self, folder=None, output=subprocess.PIPE, args=(), **env):
        env |= {"PATH": self.path, "TMPDIR": self.tmp, "DEMO_TEST": self.home, "FLEET_URL": "not a URL"}
        self.started.append(
            subprocess.Popen(
                [BIN / "fleet", "demo", folder or self.folder, *args],
                env=os.environ | {name: str(value) for name, value in env.items()},
                cwd=self.home,
                stdout=output,
                stderr=output,
                text=True,
                # A shell's background jobs, and nohup, pass ignored signals on.
                preexec_fn=lambda: [signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)],
            )
        )
        return self.started[-1]

    def run(self, folder=None):
        process = self.start(folder)
        out, err = process.communicate(timeout=100)
        self.assert_nothing_left()
        return process.returncode, out, err

    def processes(self):
        """Redis writes its title over its environment, so it is known by its working folder."""
        found = []
        for process in psutil.process_iter(["environ", "cwd"]):
            marked = (process.info["environ"] or {}).get("DEMO_TEST") == str(self.home)
            if (marked or Path(process.info["cwd"] or "/").parent == self.tmp) and is_running(process.pid):
                found.append(process)
        return found

    def assert_nothing_left(self):
        assert self.processes() == []
        assert list(self.tmp.iterdir()) == []


@pytest.fixture
def demo(tmp_path):
    demo = Demo(tmp_path)
    yield demo
    for process in demo.started:
        process.kill()
        process.communicate()


def read_until(process, label):
    assert any(line.startswith(label) for line in process.stdout), process.stderr.read()


def listing(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in [folder, *folder.rglob("*")]}


def test_works_through_an_awkward_folder_and_only_reads_it(demo):
    demo.install("redis-server")
    demo.fill(40)
    (demo.folder / "deep" / "er").mkdir(parents=True)
    (demo.folder / "deep" / "er" / HOSTILE).write_bytes(os.urandom(10_000))
    (demo.folder / "empty").touch()
    (demo.folder / "loop").symlink_to(demo.folder)
    (demo.folder / "dangling").symlink_to("nowhere")
    os.mkfifo(demo.folder / "fifo")
    before = listing(demo.folder)

    code, out, err = demo.run()

    assert (code, err) == (0, "")
    assert re.search(r"Server +redis-server \d", out)
    assert "skipped: 3 not regular" in out
    assert re.search(r"Progress .* heavy: \d/2 slots, \d+ queued", out)
    assert "ok     Files verified: 42 of 42" in out
    assert re.search(r"ok     Peak concurrency: [12], budget 2", out)
    killed, heir = re.search(r"Killed +(\S+)", out)[1], re.search(r"by (\S+),", out)[1]
    assert killed != heir
    assert out.replace("\n", "").isprintable()
    assert listing(demo.folder) == before


def test_one_file_on_a_terminal_with_no_redis(demo):
    (demo.folder / HOSTILE).write_text("only one")
    ours, theirs = pty.openpty()
    process = demo.start(output=theirs, TERM="xterm", COLUMNS=200, PYTHONIOENCODING="utf-8")
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while data := terminal.read(65536):
                shown += data
        except OSError:  # how Linux ends a terminal's output
            pass
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", shown.decode())

    assert process.wait() == 0, text
    assert re.search(r"Server fakeredis \d", text)
    assert re.search(r"heavy +1/2 ✗ ○", text)
    assert r"job 1: [bold]\x1b]0;title\x07[red]\udcff\n" in text
    assert "\x1b" not in text
    assert re.search(r"✓ Files verified +1 of 1", text)
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor is still hidden"
    demo.assert_nothing_left()


def test_a_failed_check_fails_the_command(demo):
    demo.fill(1)
    # The server starts after the files are chosen, and before any is read.
    demo.install("valkey-server", f"{shutil.which('rm')} -f {demo.home}/in*/0.txt")
    demo.install("redis-server", "echo 'Redis server v=6.0.16'; exit")

    code, out, err = demo.run()

    assert code == 1
    assert "not using redis-server: it is version 6.0.16" in out
    assert re.search(r"Server +valkey-server \d", out)
    assert "FAILED Files verified: 0 of 1 (nothing was packed; skipped: 1 unreadable)" in out
    assert err == "Error: checks failed: Files verified\n"


@pytest.mark.parametrize(
    ("number", "after"), [(signal.SIGINT, "Killed"), (signal.SIGTERM, "Server"), (signal.SIGHUP, "Workers")]
)
def test_a_signal_leaves_nothing(demo, number, after):
    demo.install("redis-server")
    demo.fill(10)
    process = demo.start()
    read_until(process, after)
    assert len(demo.processes()) > 1
    assert [path.stat().st_mode & 0o777 for path in demo.tmp.iterdir()] == [0o700]

    process.send_signal(number)

    assert process.wait(30) == 128 + number
    assert process.stderr.read().strip() == "Stopped, and cleaned up."
    demo.assert_nothing_left()


def test_a_closed_pipe_leaves_nothing(demo):
    demo.install("redis-server")
    demo.fill(1)
    process = demo.start()
    read_until(process, "Server")
    process.stdout.close()
    process.stdout = None
    assert process.wait(30) == 1
    assert process.stderr.read() == ""
    demo.assert_nothing_left()


@pytest.mark.skipif(sys.platform != "linux", reason="needs PR_SET_PDEATHSIG")
def test_no_process_outlives_sigkill(demo):
    demo.install("redis-server")
    demo.fill(1)
    process = demo.start()
    read_until(process, "Workers")
    process.kill()
    until(lambda: not demo.processes(), what="the server and workers to die")


def get(port, path, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=20)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_serves_a_console_and_scales_until_it_is_stopped(demo, number):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("needs PR_SET_PDEATHSIG")
    demo.install("redis-server")
    demo.fill(5)
    process = demo.start(args=["--serve", "--port", "0"])
    link = next(line for line in process.stdout if line.startswith("Console"))
    port, token = re.fullmatch(r"Console +http://127\.0\.0\.1:(\d+)/#token=(\w+)\n", link).groups()
    url = Path(re.search(r"\$\(cat (\S+)\)", process.stdout.readline())[1]).read_text()

    assert "<html" in get(port, "/")
    assert not get(port, "/api/console/profiles")
    assert get(port, "/api/console/profiles", {"Authorization": f"Bearer {token}"})
    for each in demo.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            assert token not in " ".join(each.cmdline())
    until(lambda: json.loads(get(port, "/api/metrics/heavy") or "{}").get("desired_workers"), 60)
    with Fleet(url, "demo") as app:
        until(lambda: all(profile.succeeded for profile in app.metrics().values()), 60)
    process.send_signal(number)

    if number == signal.SIGKILL:
        until(lambda: not demo.processes(), what="the server, coordinator and workers to die")
    else:
        assert process.wait(30) == 128 + number
        assert process.stderr.read().strip() == "Stopped, and cleaned up."
        demo.assert_nothing_left()


def test_a_port_that_is_taken_is_a_clear_error(demo):
    demo.fill(1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = demo.start(args=["--serve", "--port", str(taken.getsockname()[1])])
        assert process.communicate(timeout=30)[1].startswith("Error: the console cannot listen on port")
    demo.assert_nothing_left()


def test_the_served_load_rises_and_falls_in_waves():
    levels = [round(serve.load_level(second), 6) for second in range(2 * serve.WAVE_SECONDS)]
    assert levels[: serve.WAVE_SECONDS] == levels[serve.WAVE_SECONDS :]
    assert (min(levels), max(levels), levels[-1]) == (0, 1, 0)


def test_folders_with_nothing_to_do_are_clear_errors(demo):
    os.mkfifo(demo.folder / "fifo")
    for folder, message in [
        (demo.tmp, "found no file to compress"),
        (demo.folder, "(skipped: 1 not regular)"),
        (demo.folder / "missing", "No such file or directory"),
        (demo.folder / "fifo", "Not a directory"),
    ]:
        code, out, err = demo.run(folder)
        assert (code, out) == (1, "")
        assert err.startswith("Error: ") and message in err and err[:-1].isprintable()


@pytest.mark.parametrize("installed", [True, False])
def test_the_server_is_private(demo, monkeypatch, installed):
    if installed:
        demo.install("redis-server")
    monkeypatch.setenv("PATH", str(demo.path))
    monkeypatch.setenv("TMPDIR", str(demo.tmp))
    with temporary_workspace() as workspace, private_server(workspace, pytest.fail) as server:
        password, port = re.fullmatch(r"redis://:(\w{32,})@127.0.0.1:(\d+)/0", server.url).groups()
        (process,) = demo.processes()
        assert [c.laddr for c in process.net_connections() if c.status == "LISTEN"] == [("127.0.0.1", int(port))]
        assert password not in f"{process.cmdline()} {server}"
        for wrong in (None, "x" * len(password)):
            with (
                redis.Redis("127.0.0.1", port, password=wrong, protocol=2, retry=None) as stranger,
                pytest.raises(redis.ConnectionError),
            ):
                stranger.set("key", "value")
        with redis.Redis.from_url(server.url, protocol=2) as owner:
            assert owner.get("key") is None
    assert not is_running(process.pid)


def test_the_workspace_is_never_inside_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with temporary_workspace(outside=tmp_path.resolve()) as workspace:
        assert workspace.root.is_dir() and list(tmp_path.iterdir()) == []
    with pytest.raises(DemoError, match="no place for temporary files"), temporary_workspace(Path("/")):
        pass


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 3), ("MAX_BYTES", 2_500), ("MAX_ENTRIES", 3)])
def test_a_huge_folder_is_cut_short(demo, monkeypatch, limit, value):
    demo.fill(10)
    monkeypatch.setattr(files, limit, value)
    selection = files.select(demo.folder)
    assert (len(selection.files), selection.cut_short) == (3, True)


def test_the_default_folder_is_the_standard_library():
    selection = files.select(None)
    assert selection.folder == Path(os.__file__).resolve().parent
    assert not any("site-packages" in file.path for file in selection.files)
    assert [file for batch in selection.batches() for file in batch] == selection.files


def test_a_file_that_changed_since_it_was_chosen_is_skipped(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to(__file__)
    with (tmp_path / "large").open("wb") as large:
        large.truncate(files.MAX_FILE_BYTES + 1)
    reasons = [files.pack(tmp_path, 0, bytes(tmp_path / name)).skipped for name in ("fifo", "link", "large")]
    assert reasons == [files.NOT_REGULAR, files.UNREADABLE, files.TOO_LARGE]


def failed_checks(tmp_path, *, rerun_at=5, rerun=True, crowd=0, unpacked="sum", answer="sum"):
    """The checks that fail on the records of one job, which was killed at time 2."""

    def start(name, at, job=1, profile="heavy"):
        return [name, "start", at, {"profile": profile, "job": job, "worker": name, "pid": 1, "submitted": 0}]

    packed = {"number": 0, "checksum": "sum", "unpacked_checksum": unpacked}
    lines = [start("a", 1), ["a", "hold", 2, {}], start("q", 1, profile="quick"), ["q", "finish", 1, {}]]
    lines += [start("b", rerun_at), ["b", "packed", 6, packed]] + [["b", "finish", 7, {}]] * rerun
    for other in range(crowd):
        lines += [start(f"c{other}", 1.5, job=2 + other), [f"c{other}", "finish", 3, {}]]
    (tmp_path / "journal").write_text("".join(json.dumps(line) + "\n" for line in lines) + '["half a li')
    journal = Journal(tmp_path / "journal")
    journal.catch_up()
    log = RunLog(1, 1 + crowd, Kill(journal.attempts()[0], 2), answers=[(0, answer)], lookups=1)
    return [check.name for check in run_checks(journal, log) if not check.passed]


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        ({"crowd": 1}, []),
        ({"crowd": 2}, ["Peak concurrency"]),
        ({"unpacked": "other"}, ["Files verified"]),
        ({"rerun": False}, ["Heavy jobs done", "Jobs recovered"]),
        ({"rerun_at": 1.5}, ["Jobs recovered"]),
        ({"answer": "other"}, ["Quick profile's wait"]),
    ],
)
def test_each_check_can_fail(tmp_path, fault, failed):
    assert failed_checks(tmp_path, **fault) == failed


def test_help_does_not_import_the_demo():
    code = "import sys, fleet.cli.main; print({'rich', 'redis', 'fakeredis', 'fleet.demo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
