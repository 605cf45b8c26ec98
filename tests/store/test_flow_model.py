"""Seeded random histories of nested flows on the real scripts, judged by the model after every script."""

import contextlib
import os
import random
from functools import partial
from pathlib import Path

import pytest

from chaos import sabotage
from fleet import DecodeError, QueueFull, TaskFailed, group
from fleet.model.flows import FLOW_TASK
from fleet.store import jobs
from fleet.store.calls import Sender
from fleet.store.flows import StoredFlow
from fleet.transport import scripts
from fleet.transport.plans import Refusal
from tests.support.flow_model import Chain, Group, Job, LenientGroup, OnFailure
from tests.support.flow_stores import LEASE_MS, FlowStore, Request, with_effort
from tests.support.stores import DAY, ERROR, fail

SEEDS = range(int(os.environ.get("FLEET_TEST_SEEDS", 32)))
STEPS = 120
# It has a line for each job, with its id, task, outcome and flow. It moves the clock on, so no two outcomes are alike.
LOOK = """
local lines = {}
local function add(id, task, outcome)
  lines[#lines + 1] = table.concat({ id, task, outcome, redis.call("HGET", KEYS[3], "job " .. id) or "" }, "|")
end
for _, id in ipairs(redis.call("HKEYS", KEYS[1])) do
  if redis.call("HEXISTS", KEYS[2], id) == 0 then
    add(id, string.match(redis.call("HGET", KEYS[1], id), "^%S+ %S+ (%S+)"), "")
  end
end
for _, id in ipairs(redis.call("HKEYS", KEYS[2])) do
  local outcome, task = string.match(redis.call("HGET", KEYS[2], id), "^(%d+ %d+ %a+) (%S+)")
  add(id, task, outcome)
end
redis.call("INCRBY", KEYS[4], 1000)
return table.concat(lines, "\\n")
"""


def any_task(*arguments):
    """The history itself plays the workers."""


class History:
    """Each job has a task of its own, by whose name it is known."""

    def __init__(self, server, seed, folder, modules=()):
        self.chance = chance = random.Random(seed)
        settings = {
            name: {
                "budget": chance.choice([1, 3, 8]),
                "max_queue": chance.choice([None, None, 1, 3]),
                "key_budget": chance.choice([None, 1]),
                "keep_dead": chance.choice([14 * 86_400, 14 * 86_400, 100]),
            }
            for name in ["a", "b", "c"][: chance.choice([1, 2, 3, 3])]
        }
        effort = chance.choice([None, 4, 8, 20])
        self.store = FlowStore(server, settings, with_effort(effort, folder) + modules, self.look)
        # In a calm history nobody cancels, retries or sets a deadline, so each step has exactly one outcome.
        self.is_calm = seed % 4 == 0
        self.failing = chance.choice([0, 0.1, 0.3])
        self.jobs, self.flows = {}, []
        # The flow that each attempt has returned, by its ref.
        self.returned = {}
        self.seen = {name: {} for name in settings}
        self.queued = dict.fromkeys(settings, 0)
        self.claims = {name: [] for name in settings}
        self.requests, self.copies = [], []
        self._look = server.client.register_script(LOOK)

    # Making flows

    def new_job(self, takes_value=False):
        chance, name = self.chance, f"t{len(self.jobs)}"
        value = name.ljust(chance.choice([0, 0, 0, 600, 600, 40_000]), ".")
        job = self.jobs[name] = Job(name=name, profile=chance.choice(list(self.seen)), value=value)
        job.takes_value = takes_value
        job.options = chance.choice([{}] * 6 + [{"key": "k"}, {"priority": 1}, {"delay": 0.5}])
        if not self.is_calm and chance.random() < 0.1:
            job.options = job.options | {"deadline": chance.choice([2, 20])}
        self.store.task(job.profile, any_task, name, keep_result=chance.choice([0, 3600]))
        return job

    def new_part(self, depth):
        chance = self.chance
        kind = chance.choice([Job, Chain, Chain, Group, LenientGroup, OnFailure]) if depth else Job
        if kind is Job:
            return self.new_job()
        if kind is OnFailure:
            return OnFailure([self.new_part(depth - 1), self.new_job(takes_value=True)])
        if kind is Chain:
            later = (self.new_part(depth - 1) if chance.random() < 0.3 else self.new_job(True) for _ in range(2))
            return Chain([self.new_part(depth - 1), *later][: chance.randint(2, 3)])
        size = chance.choice([0, 1, 2, 2, 3, 6])
        return kind([self.new_part(chance.randrange(depth) if size < 6 else 0) for _ in range(size)])

    def task_of(self, job):
        return self.store.tasks[job.name].options(**job.options)

    def argument_of(self, job):
        """Some are large enough to be stored apart."""
        return job.name * (20_000 if job.name.endswith("7") else 1)

    def step_of(self, part):
        if isinstance(part, Job):
            return self.task_of(part).step(self.argument_of(part))
        if isinstance(part, Group):
            return group(map(self.step_of, part.children), return_exceptions=isinstance(part, LenientGroup))
        step = self.step_of(part.children[0])
        for child in part.children[1:]:
            join = step.then if isinstance(part, Chain) else step.on_failure
            is_given_value = isinstance(child, Job) and child.takes_value
            step = join(self.task_of(child), self.argument_of(child)) if is_given_value else join(self.step_of(child))
        return step

    # Telling the model what each script did

    def look(self, command):
        """One script can do much in a row, so every change is noted before any is judged."""
        profile, keys = command.profile, self.store.keys(command.profile)
        found = self._look([*map(keys.named, ("jobs", "outcomes", "flow_nodes")), "fleet:clock"])
        self.store.now += 1
        before, now, changed = self.seen[profile], {}, []
        for short_id, task, outcome, ref in (line.split("|") for line in found.decode().splitlines()):
            job = self.jobs[short_id if task == FLOW_TASK else task]
            now[job], earlier = outcome, before.get(job, "none")
            assert job.id in ("", f"{profile}:{short_id}"), f"{job} is two jobs"
            job.id = f"{profile}:{short_id}"
            if earlier and outcome != earlier:
                job.note_queued()
                self.queued[profile] += 1
                changed.append(job.check_queued)
            if outcome and outcome != earlier:
                job.note_outcome(outcome.split()[2])
                changed.append(job.check_outcome)
            if job.parent:
                job.go_on_as(self.returned.get(ref))
        for job in before.keys() - now.keys():
            # A value may be used up by the script that stores it.
            if job.is_unfinished and self.store.client.hexists(keys.named("task_totals"), f"{job.name} succeeded"):
                job.note_outcome("succeeded")
            job.is_forgotten, job.is_unfinished = True, False
        self.seen[profile] = now
        for check in changed:
            check()

    # Requests that take their time

    def begin(self, plan):
        self.requests.append(request := Request(self.store, plan))
        for _ in range(self.chance.choice([1, 1, 3, 50])):
            self.step(request)

    def step(self, request):
        if request in self.requests:
            # A relay's requests must do no harm however late they come.
            if (script := request.command.script) and {"source", "receiver"} & set(script.args):
                self.copies.append(request.command)
            if self.chance.random() < 0.15:
                self.send_copy(request.command)
            try:
                request.step()
            except QueueFull:
                request.command = None
            if not request.command:
                self.requests.remove(request)

    def send_copy(self, command):
        with contextlib.suppress(Refusal):
            self.store.send(command)

    def go_on(self):
        if self.requests:
            self.step(self.chance.choice(self.requests))

    def die(self):
        if self.requests:
            self.requests.remove(self.chance.choice(self.requests))

    def arrive_late(self):
        if self.copies:
            self.send_copy(self.chance.choice(self.copies))

    def relay(self):
        self.begin(self.store.relaying(*self.chance.choices(list(self.seen), k=2)))

    def deliver_all(self):
        self.store.deliver_all()
        for job in self.jobs.values():
            if job.flow and job.times_queued:
                job.check_stopped()

    # Callers

    def submit(self):
        while not (root := self.new_part(self.chance.randint(1, 3))).jobs():
            pass
        flow = self.jobs[name] = Job(name=(name := f"flow{len(self.jobs)}"), profile=root.jobs()[0].profile)
        flow.go_on_as(root)
        if not self.is_calm and self.chance.random() < 0.3:
            flow.options = {"deadline": self.chance.choice([1, 5, 30])}
        self.flows.append(flow)
        self.begin(self.store.submitting(self.step_of(root).options(id=name, **flow.options)))

    def some_job(self, condition):
        """Flows are picked more often than steps."""
        found = [job for job in self.jobs.values() if job.id and not job.is_forgotten and condition(job)]
        weights = [4 if job.flow else 1 for job in found]
        return self.chance.choices(found, weights)[0] if found and not self.is_calm else None

    def cancel(self):
        if job := self.some_job(lambda job: job.is_unfinished or job.outcome == "failed"):
            job.was_asked_to_cancel = True
            self.begin(jobs.cancel(self.store.keys(job.profile), Sender().next(), job.short_id))

    def retry(self):
        if job := self.some_job(lambda job: job.outcome in ("failed", "expired")):
            job.note_retry()
            self.begin(jobs.revive(self.store.keys(job.profile), job.short_id))

    def discard(self):
        if job := self.some_job(lambda job: job.outcome in ("failed", "expired")):
            self.begin(jobs.discard(self.store.keys(job.profile), job.short_id))

    def forget(self):
        if job := self.some_job(lambda job: job.outcome and job.parent is None):
            self.check_result(job)
            self.begin(jobs.forget(self.store.keys(job.profile), Sender().next(), job.short_id))

    def check_result(self, flow):
        result = self.store.result(flow.id)
        if flow.outcome == "succeeded":
            assert flow.gives(result), f"{flow} has the wrong value"
        elif flow.outcome == "failed":
            names = [f"step {job.name} ({job.id}) " for job in flow.family() if job.has_ever_failed()]
            assert result.message.startswith(tuple(names)) or flow.was_asked_to_cancel, (
                f"{flow} names no step that failed"
            )
        else:
            assert isinstance(result, TaskFailed)

    # Workers

    def attempt(self, profile, claim, is_healthy):
        job, chance = self.jobs[claim.task.decode()], self.chance
        if not job.is_unfinished or job.is_abandoned():
            return claim.released(0)
        try:
            *given, own = self.store.arguments(profile, claim)
        except DecodeError:
            assert job.may_lack_value(), f"what {job} needs is gone"
            return fail(claim)
        assert own == self.argument_of(job)
        assert job.takes(*given) if job.takes_value else not given, f"{job} is given the wrong value"
        if not is_healthy and chance.random() < self.failing:
            return fail(claim)
        if not is_healthy and chance.random() < 0.1:
            return chance.choice([claim.retried(0.2, ERROR), claim.released(0), claim.crashed(ERROR)])
        if len(job.owners()) > 2 or chance.random() > 0.15:
            return self.store.returned(profile, claim, job.value)
        flow = self.new_part(chance.randint(0, 2))
        settlement = self.store.returned(profile, claim, self.step_of(flow))
        self.returned[StoredFlow.unpack(settlement[3]).ref] = flow
        return settlement

    def exchange(self, profile=None, is_healthy=False):
        chance = self.chance
        profile = profile or chance.choice(list(self.seen))
        done = [claim for claim in self.claims[profile] if is_healthy or chance.random() < 0.7]
        settlements = [self.attempt(profile, claim, is_healthy) for claim in done]
        reply = self.store.exchange(profile, 8 if is_healthy else chance.randint(0, 4), settlements)
        self.claims[profile] = [claim for claim in self.claims[profile] if claim not in done] + reply.claim_reply.claims
        for receiver in reply.outbox if chance.random() < 0.6 and not is_healthy else ():
            self.begin(self.store.relaying(profile, receiver))

    def advance(self, ms=None):
        self.store.advance(ms or self.chance.choice([100, 1000, 1000, 3000, LEASE_MS, 70_000]))
        for profile in self.seen:
            if ms or self.chance.random() < 0.7:
                self.store.maintain(profile)

    def settle(self, is_healthy=False):
        """Whatever has happened, healthy workers and relays end every flow."""
        for turn in range(300):
            self.deliver_all()
            if self.store.is_idle():
                break
            for profile in self.seen:
                self.exchange(profile, is_healthy or turn > 20)
            if not any(self.claims.values()):
                self.advance(500)
        assert self.store.is_idle()
        self.store.check()
        for job in self.jobs.values():
            if job.flow and job.times_queued:
                job.check_ended()
        for flow in self.flows:
            if flow.outcome and not flow.is_forgotten:
                self.check_result(flow)

    def finish(self):
        store = self.store
        self.requests.clear()
        self.settle()
        for _ in range(5):
            if not (
                failed := [
                    each for each in self.flows if each.outcome in ("failed", "expired") and not each.is_forgotten
                ]
            ):
                break
            for flow in failed:
                flow.note_retry()
                assert store.run(jobs.revive(store.keys(flow.profile), flow.short_id)) == "done"
            self.settle(is_healthy=True)
        assert not failed, "a retry goes on to the end"
        for profile, count in self.queued.items():
            totals = store.client.hmget(store.keys(profile).state, "total:submitted", "total:revived")
            assert sum(int(each or 0) for each in totals) == count or not self.is_calm, "no job was queued unseen"
        if self.chance.random() < 0.7:
            for flow in self.flows:
                store.run(jobs.forget(store.keys(flow.profile), Sender().next(), flow.name))
        else:
            self.advance(15 * DAY)
        self.deliver_all()
        for _ in range(5):
            self.arrive_late()
        self.deliver_all()
        assert all(job.is_forgotten for job in self.jobs.values() if job.times_queued), "steps go with their flow"
        # What a caller or a worker stored and never had accepted stays for a while.
        self.advance(700_000)
        self.deliver_all()
        assert not store.left_over()

    def play(self):
        weights = {"submit": 1.5, "exchange": 16, "relay": 3, "go_on": 8, "die": 1, "arrive_late": 2, "advance": 2}
        weights |= {"cancel": 1, "retry": 3, "discard": 0.4, "forget": 0.4, "deliver_all": 2, "settle": 0.3}
        self.submit()
        for step, name in enumerate(self.chance.choices(list(weights), list(weights.values()), k=STEPS)):
            getattr(self, name)()
            if step % 20 == 0:
                self.store.check()
        self.finish()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_history_of_flows(server, seed, lua_folder):
    history = History(server, seed, lua_folder)
    with contextlib.closing(history.store):
        history.play()


@pytest.mark.parametrize("rule", ["outbox", "inbox", "sweeping"])
def test_the_model_catches_a_broken_outbox(own_server, tmp_path, lua_folder, monkeypatch, rule):
    server, patch = own_server(), sabotage.PATCHES[rule]
    broken = tmp_path / Path(patch.file).name
    broken.write_text((sabotage.ROOT / patch.file).read_text().replace(patch.old, patch.new))
    monkeypatch.setattr(scripts, "_scripts", partial(dict, scripts._scripts(), **{broken.stem: str(broken)}))
    with pytest.raises(AssertionError, match=r"hangs|twice|repeated|steps go"):
        for seed in range(40):
            server.client.flushall()
            history = History(server, seed, lua_folder, ((broken.stem, str(broken)),))
            with contextlib.closing(history.store):
                history.play()
