"""A user's project in a temporary folder, with real workers and commands run in it."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from tests.support.servers import until

BIN = Path(sys.executable).parent

# Tasks call note() to leave their own record of what ran, and hold() to run until the test lets go.
PRELUDE = """\
import asyncio, json, os, signal, subprocess, sys, threading, time
from pathlib import Path
import fleet
from fleet import Fleet

HERE = Path(__file__).parent
app = Fleet()

def note(event, *details):
    line = json.dumps([event, time.monotonic(), os.getpid(), *details]) + "\\n"
    descriptor = os.open(HERE / "notes", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, line.encode())
    os.close(descriptor)

def hold(name="go"):
    for _ in range(10_000):
        if (HERE / name).exists():
            return
        time.sleep(0.01)
"""


class Note:
    def __init__(self, line):
        self.event, self.time, self.pid, *self.details = json.loads(line)


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def crashes_in(log):
    """The entries with a traceback, but for those in which Fleet reports a user's error, or a task logs its own."""
    # Unlike Fleet's lines, those of other loggers name their source. Only a task's have a job in brackets.
    reported = re.compile(r"\S+ \S+ [A-Z]+ +(?!asyncio |[\w.]+: )\S.*\n  \| ")
    entries = re.findall(r".*\n(?:  \| .*\n)*", log)
    return [entry for entry in entries if "Traceback (most recent call last):\n" in entry and not reported.match(entry)]


def peak(spans):
    """The most (start, end) spans that overlap."""
    now = most = 0
    for _, step in sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans]):
        now += step
        most = max(most, now)
    return most


class Worker:
    def __init__(self, command, project, env):
        self._log = project.folder / f"worker-{len(project.workers)}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=project.folder, env=env, stdout=log, stderr=log)
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text()

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=30):
        return self.process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.log


class Project:
    def __init__(self, folder, url, monkeypatch):
        self.folder = folder
        self.url = url
        self.workers = []
        self.apps = []
        self._monkeypatch = monkeypatch

    def load(self, source, name="tasks", url=None):
        """Writes a module of tasks, and imports it here as a producer would."""
        path = self.folder / f"{name}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        self._monkeypatch.setenv("FLEET_URL", url or self.url)
        self._monkeypatch.syspath_prepend(self.folder)
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        self._monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        self.apps.append(module.app)
        return module

    def _env(self, url=None, **env):
        own = {"FLEET_URL": url or self.url, "FLEET_TEST_PROJECT": str(self.folder), "COLUMNS": "200"}
        return os.environ | own | env

    def start(self, program, *args, **env):
        self.workers.append(Worker([BIN / program, *map(str, args)], self, self._env(**env)))
        return self.workers[-1]

    def worker(self, *args, spec="tasks:app", **env):
        worker = self.start("fleet-worker", spec, *args, **env)
        until(lambda: "serves" in worker.log or worker.process.poll() is not None, what="the worker to start")
        return worker

    def burst(self, *args, **options):
        worker = self.worker("--burst", *args, **options)
        assert worker.wait(60) == 0, worker.log
        return worker

    def run(self, program, *args, **env):
        command = [BIN / program, *map(str, args)]
        return subprocess.run(
            command, cwd=self.folder, env=self._env(**env), capture_output=True, text=True, timeout=60
        )

    def fleet(self, *args):
        done = self.run("fleet", *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def notes(self, event=None):
        path = self.folder / "notes"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [note for note in map(Note, lines) if event in (None, note.event)]

    def noted(self, event, count=1, timeout=20):
        until(lambda: len(self.notes(event)) >= count, timeout, f"{count} notes of {event!r}")
        return self.notes(event)

    def release(self, name="go"):
        (self.folder / name).touch()

    def processes(self):
        """All that this project's commands started, however they detached."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("FLEET_TEST_PROJECT") == str(self.folder) and is_running(process.pid):
                    found.append(process)
        return found

    def close(self):
        for app in self.apps:
            app.close()
        for worker in self.workers:
            worker.process.kill()
            worker.process.wait()
            print(f"--- worker {worker.pid}\n{worker.log[-6000:]}")
        try:
            until(lambda: not self.processes(), 10, "every child to die with its worker")
        finally:
            for process in self.processes():
                process.kill()
        for worker in self.workers:
            assert crashes_in(worker.log) == []
