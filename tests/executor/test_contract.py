"""The exclusive, shared and inline executors all keep the promises of JobExecutor and ExecutorOwner."""

import asyncio
import fcntl
import functools
import threading
import time

import pytest

from fleet.executor import messages
from fleet.executor.base import StopReason
from fleet.executor.factory import new_pool
from fleet.executor.inline import InlineCall, InlineExecutor
from fleet.executor.pool import ChildPool
from fleet.executor.pool_lifecycle import PoolConfig
from fleet.inline.app_spec import app_spec_of
from fleet.model import envelope
from fleet.model.records import ErrorInfo
from tests.executor.owners import Spec, StrictOwner

# A job locks a file for as long as it runs, so the test can tell whether its work is gone.
TASKS = """
    import fcntl

    @app.profile("main", budget=4, executor={executor!r}).task
    def job(token, code):
        with open(HERE / token, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            fleet.current_job().progress(1, 2)
            exec(code)
        return token
"""


class Rig:
    """One executor of any form, with its owner."""

    def __init__(self, project, form):
        tasks = project.load(TASKS.format(executor="thread" if form == "shared" else "process"))
        self.project = project
        self.inline = form == "inline"
        self.owner = StrictOwner(self._has_work)
        self.profile = tasks.app.registry.profiles["main"]
        self.task = self.profile.tasks["job"]
        config = PoolConfig(app_spec_of(tasks.app.backend), self.profile)
        self.executor = InlineExecutor(self.owner) if self.inline else new_pool(config, {b"job": self.task}, self.owner)

    def _has_work(self, token):
        with (self.project.folder / token.decode()).open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    async def until(self, condition):
        give_up = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < give_up, self.owner.states
            await asyncio.sleep(0.005)

    async def start(self, code):
        """Returns the job's token once its code runs."""
        self.executor.prepare_for(1)
        await self.until(lambda: self.executor.capacity(1) == 1)
        token = b"%d" % (len(self.owner.states) + 1)
        arguments = self.task.codec.encode_call((token.decode(), code), {}, self.task.describe_argument)
        spec = Spec(token, b"id" + token, b"job", envelope.pack(arguments))
        self.owner.give([spec])
        self.executor.start([spec], {})
        assert self.owner.states[token] == "running"
        if self.inline:
            loop = asyncio.get_running_loop()
            call = InlineCall(
                self.profile, spec, lambda action: loop.call_soon_threadsafe(action, self.executor), callers_own=True
            )
            threading.Thread(target=call.run_here).start()
        await self.until(lambda: token in self.owner.progress)
        return token

    async def end_of(self, token):
        await self.until(lambda: token in self.owner.ends)
        assert not self.owner.owed_a_change
        return self.owner.ends[token]

    async def let_inline_job_end(self):
        """Nothing can stop a job in its caller, so the executor must wait for it."""
        if self.inline:
            await asyncio.sleep(0)
            assert not self.owner.ends
            self.project.release()

    async def close(self):
        self.project.release()
        if isinstance(self.executor, ChildPool):
            self.executor.close(now=True)
            await self.until(lambda: self.executor.empty)
        await self.until(lambda: not self.executor.busy)


def on_every_form(test):
    async def run(project, form):
        rig = Rig(project, form)
        try:
            await test(rig)
            assert rig.executor.busy == 0
        finally:
            await rig.close()
        assert rig.owner.faults == []

    @pytest.mark.parametrize("form", ["exclusive", "shared", "inline"])
    @functools.wraps(test, assigned=("__name__",))
    def wrapper(project, form):
        asyncio.run(run(project, form))

    del wrapper.__wrapped__
    return wrapper


@on_every_form
async def test_a_job_is_busy_until_it_returns_or_raises(rig):
    token = await rig.start("hold()")
    assert (rig.executor.busy, rig.owner.progress[token]) == (1, b"1/2")
    rig.project.release()
    call, report = await rig.end_of(token)
    assert (call, report[messages.KIND]) == ("finished", messages.SUCCEEDED)
    assert rig.task.codec.decode(report[messages.BODY], "") == token.decode()

    call, report = await rig.end_of(await rig.start("1 / 0"))
    assert (call, report[messages.KIND]) == ("finished", messages.FAILED)
    failure = messages.Failure(*messages.unpack(report[messages.BODY]))
    assert ErrorInfo.from_bytes(failure.error).type == "ZeroDivisionError"


@on_every_form
async def test_tokens_that_it_does_not_have_are_ignored(rig):
    ended = await rig.start("")
    await rig.end_of(ended)
    token = await rig.start("hold()")
    for other in (ended, b"999"):
        rig.executor.stop(other, StopReason.CANCELLED)
        rig.executor.interrupt([other])
    rig.project.release()
    assert (await rig.end_of(token))[0] == "finished"


@on_every_form
async def test_a_stopped_job_keeps_its_first_reason_and_ends_when_its_work_is_gone(rig):
    token = await rig.start("hold()")
    rig.executor.stop(token, StopReason.CANCELLED)
    rig.executor.stop(token, StopReason.DEADLINE)
    await rig.let_inline_job_end()
    assert await rig.end_of(token) == ("stopped", StopReason.CANCELLED)


@on_every_form
async def test_an_interrupted_job_ends_when_its_work_is_gone(rig):
    token = await rig.start("hold()")
    rig.executor.interrupt([token])
    rig.executor.interrupt([token])
    await rig.let_inline_job_end()
    assert (await rig.end_of(token))[0] == ("finished" if rig.inline else "interrupted")


@on_every_form
async def test_a_job_that_ends_its_process_has_crashed_and_the_next_one_runs(rig):
    token = await rig.start("sys.exit(1)" if rig.inline else "os._exit(1)")
    assert (await rig.end_of(token))[0] == "crashed"
    assert (await rig.end_of(await rig.start("")))[0] == "finished"
