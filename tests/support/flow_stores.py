"""Drives the scripts of several profiles one request at a time, as the callers, workers and relays of flows do."""

import re

from fleet import Fleet, Step
from fleet.client.wait_modes import run_blocking
from fleet.model import envelope, step_values
from fleet.model.flows import FLOW_MARK, FLOW_TASK
from fleet.model.records import as_exception
from fleet.store import jobs, keys, outbox, outcomes, work
from fleet.store.calls import Sender
from fleet.store.step_values import fetch
from fleet.transport import scripts
from fleet.transport.plans import Refusal
from tests.support.invariants import check_profile

LEASE_MS = 10_000
# With a job or a message in any of these, there is more to come.
UNFINISHED = ("queue", "pending", "delayed", "unknown", "lease_records", "outbox", "step_restarts")
# These stay when all else has gone.
LASTING = {"state", "idle", "task_totals", "dedup", "dedup_times", "demand"}


def with_effort(limit, folder):
    """Lua modules under which a script does this little for flows, so that small flows go the ways of large ones."""
    constants = {
        "effort": {"LIMIT": limit},
        "tree": {"PAGE": 2, "MOST_INLINE": 2},
        "sweeps": {"PAGE": 2},
        "outbox": {"MOST_MESSAGES": 3, "MOST_WAITING": 1},
    }
    changed = []
    for name, values in constants.items() if limit else ():
        source = (scripts.LUA / f"flows/lib/{name}.lua").read_text()
        for constant, value in values.items():
            source, count = re.subn(rf"(?m)^local {constant} = \d+$", f"local {constant} = {value}", source)
            assert count == 1
        (path := folder / f"{name}-{limit}.lua").write_text(source)
        changed.append((name, str(path)))
    return tuple(changed)


def _one(command):
    return (yield command)


class _NotWaiting:
    """A way to wait that hands the plan back."""

    async def plan(self, backend, plan):
        return plan


class Request:
    """A plan that is under way."""

    def __init__(self, store, plan):
        self._store, self._plan = store, plan
        self.command = self.value = None
        self._go_on(plan.send, None)

    def _go_on(self, resume, reply):
        try:
            self.command = resume(reply)
        except StopIteration as end:
            self.command, self.value = None, end.value

    def step(self):
        try:
            reply = self._store.send(self.command)
        except Refusal as refusal:
            self._go_on(self._plan.throw, refusal)
        else:
            self._go_on(self._plan.send, reply)


class FlowStore:
    """`after_script` is called with each script's command, once that has run."""

    def __init__(self, server, settings, modules=(), after_script=lambda command: None):
        self.client, self.after_script = server.client, after_script
        self.app = Fleet(server.url)
        self.backend = self.app.backend
        self.backend.environment.lua_modules = keys.SET_CLOCK + modules
        self.profiles = {name: self.app.profile(name, lease=LEASE_MS / 1000, **each) for name, each in settings.items()}
        self.tasks = {}
        self.now = 1_800_000_000_000
        self.advance(0)
        for name in settings:
            self.backend.run(self.backend.declare(self.backend.registry.find_profile(name), "worker"))
        self._sender = Sender()

    def close(self):
        self.app.close()

    def keys(self, profile):
        return self.backend.keys(profile)

    def advance(self, ms):
        self.now += ms
        self.client.set(keys.clock("fleet"), self.now * 1000)

    def send(self, command):
        if command.pause:
            return self.advance(500)
        reply = self.backend.run(_one(command))
        if command.script:
            self.after_script(command)
        return reply

    def run(self, plan):
        request = Request(self, plan)
        while request.command:
            request.step()
        return request.value

    def task(self, profile, function, name, **settings):
        self.tasks[name] = self.profiles[profile].task(function, name=name, **settings)
        return self.tasks[name]

    def submitting(self, step):
        return run_blocking(step._submit(_NotWaiting()))

    def relaying(self, source, receiver):
        return outbox.forward(self.keys(source), receiver, lambda *_: None, self.backend.declaring, lambda: True)

    def exchange(self, profile, free=0, settle=(), **options):
        options |= {"worker": "w", "tasks": " ".join(self.tasks), "free": free, "settle": settle, "relays": True}
        return self.run(work.exchange(self.keys(profile), self._sender.next(), **options))

    def maintain(self, profile):
        return self.run(work.maintain(self.keys(profile)))

    def arguments(self, profile, claim):
        whole = self.run(jobs.payload(self.keys(profile), claim.id.decode())) if claim.lacks_payload else claim.payload
        return envelope.read_call(whole or b"", self._definition(profile, claim.task.decode()).codec)[0]

    def returned(self, profile, claim, value):
        """The settlement for a task that has returned this."""
        task = self._definition(profile, claim.task.decode())
        if isinstance(value, Step):
            return claim.continued(value._encode_for(task, 1))
        return claim.succeeded(task.settings.keep_result, 1, task.codec.encode(value, "it"))

    def result(self, job_id):
        """A flow's value or its error; None if it has not ended, or is not there."""
        profile, _, short_id = job_id.partition(":")
        if not (stored := self.client.hget(self.keys(profile).named("outcomes"), short_id)):
            return None
        info, value = outcomes.read_outcome(profile, short_id, stored)
        if info.error:
            return as_exception(info.error, job_id, info.state)
        assert value[0] == FLOW_MARK
        data = self.run(fetch(self.keys(profile), value[1:])).data
        return step_values.read(data, self._definition(profile, FLOW_TASK).codec, "the result")

    def deliver_all(self):
        for _ in range(1000):
            routes = [(name, receiver) for name in self.profiles for receiver in self._receivers(name)]
            if not routes:
                return
            # Another relay has them, and has died or stalled.
            if any([self.run(self.relaying(*route)) for route in routes]):  # noqa: C419 - each must run
                self.advance(1000)
        raise AssertionError("messages never stop")

    def is_idle(self):
        return not self.client.exists(*(self.keys(name).named(key) for name in self.profiles for key in UNFINISHED))

    def left_over(self):
        names = (key.decode().removeprefix("fleet:") for key in self.client.keys("fleet:{*"))
        return {name for name in names if name.rpartition(":")[2] not in LASTING}

    def check(self, torn=False):
        for name in self.profiles:
            check_profile(self.client, f"fleet:{{{name}}}:", torn)

    def _receivers(self, profile):
        batches = self.client.zrange(self.keys(profile).named("outbox"), 0, -1)
        return dict.fromkeys(batch.partition(b" ")[0].decode() for batch in batches)

    def _definition(self, profile, task):
        return self.backend.registry.task(profile, task)
