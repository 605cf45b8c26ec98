"""`breakpoint()` in a task: under `fleet-worker --debug` on a real terminal, and in an ordinary worker."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

import pytest

from fleet import TaskFailed
from tests.support.projects import BIN
from tests.support.servers import until

APP = """
import uvloop

main = app.profile("main", budget=2, lease=2, loop_factory=uvloop.new_event_loop)

@app.on_child_start
async def connect():
    global loop
    loop = asyncio.get_running_loop()

@app.on_child_stop
def close():
    note("closed")

@main.task(timeout=0.2, retries=3)
def plain(number):
    breakpoint()
    return number + inner.call()

@main.task(timeout=0.2, retries=3)
async def awaited(number):
    await asyncio.sleep(0)
    breakpoint()
    return number + await inner.aio.call()

@main.task
async def inner():
    return int(asyncio.get_running_loop() is loop and isinstance(loop, uvloop.Loop))

@main.task
async def sleeps():
    note("sleeps")
    await asyncio.sleep(100)
"""
# Makes the terminal the controlling one, as a shell does, so that Ctrl-C is a signal.
ON_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, project, *args):
        self._end, theirs = os.openpty()
        command = [BIN / "python", "-c", ON_TERMINAL, BIN / "fleet-worker", "tasks:app", *args]
        self.process = subprocess.Popen(command, cwd=project.folder, env=project._env(TERM="dumb"), stdin=theirs)
        os.close(theirs)
        self.screen, self._seen = "", 0

    def type(self, text):
        os.write(self._end, text.encode())

    def expect(self, text):
        def shown():
            with contextlib.suppress(OSError):
                while select.select([self._end], [], [], 0)[0] and (data := os.read(self._end, 4096)):
                    self.screen += data.decode()
            return text in self.screen[self._seen :]

        until(shown, what=f"{text!r} on the terminal")
        self._seen = self.screen.index(text, self._seen) + len(text)

    def close(self):
        print(self.screen)
        self.process.kill()
        self.process.wait()
        os.close(self._end)


@pytest.mark.compat
def test_a_session_outlasts_the_timeout_and_the_lease(project):
    tasks = project.load(APP + 'main.task(lambda: note("tick"), name="tick", every=0.5)')
    with contextlib.closing(Terminal(project, "--debug")) as terminal:
        project.noted("tick")
        for task, stay in ((tasks.plain, 0.3), (tasks.awaited, 2.5)):
            job = task.submit(20)
            terminal.expect("(Pdb) ")
            terminal.type("p number + 1\n")
            terminal.expect("21\r\n(Pdb) ")
            time.sleep(stay)
            terminal.type("\x03")
            terminal.expect("--KeyboardInterrupt--")
            assert tasks.app.metrics()["main"].in_flight == 1
            terminal.type("continue\n")
            assert (job.result(30), job.info().attempts) == (21, 1)
        assert "lease" not in terminal.screen

        job = tasks.sleeps.submit()
        project.noted("sleeps")
        terminal.type("\x03")
        terminal.expect("the worker has stopped")
        assert (terminal.process.wait(30), job.status(), job.info().attempts) == (0, "queued", 0)
        assert (len(project.notes("closed")), "Traceback" in terminal.screen) == (1, False)


@pytest.mark.compat
def test_with_reload_a_save_waits_for_the_session_and_quitting_keeps_the_job(project):
    tasks, source = project.load(APP), project.folder / "tasks.py"
    job = tasks.plain.submit(20)
    with contextlib.closing(Terminal(project, "--debug", "--reload", "--grace", "0.2")) as terminal:
        terminal.expect("(Pdb) ")
        source.write_text(source.read_text().replace("    breakpoint()", "    number *= 2\n    breakpoint()"))
        terminal.expect("tasks.py changed")
        time.sleep(0.6)
        terminal.type("p number + 1\n")
        terminal.expect("21\r\n(Pdb) ")
        # From Python 3.14 on, pdb asks whether to quit.
        terminal.type("quit\ny\n" if sys.version_info >= (3, 14) else "quit\n")
        terminal.expect("the worker has stopped")
        terminal.expect("(Pdb) ")
        terminal.type("p number + 1, fleet.current_job().attempt\n")
        terminal.expect("(41, 1)\r\n(Pdb) ")
        terminal.process.send_signal(signal.SIGKILL)
        until(lambda: not project.processes())
        assert (job.status(), job.info().attempts) == ("queued", 0)


def test_an_ordinary_worker_says_how_to_reach_a_breakpoint(project):
    tasks = project.load(APP)
    jobs = [tasks.plain.submit(1), tasks.awaited.submit(1)]
    project.burst("--slots", "1", PYTHONBREAKPOINT="")
    for job in jobs:
        with pytest.raises(TaskFailed, match=r"breakpoint\(\) needs a terminal.*fleet-worker --debug"):
            job.result(0)
        assert job.info().attempts == 1
