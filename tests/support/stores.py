"""Drives one profile's scripts directly, on a clock that the test sets."""

from types import SimpleNamespace

from fleet.model import envelope, resources
from fleet.model.job_query import job_query
from fleet.model.records import ErrorInfo, NewJob
from fleet.model.schedule import Schedule
from fleet.model.settings import ProfileSettings
from fleet.model.window import WindowSettings
from fleet.store import jobs, keys, profiles, schedules, search, windows, work
from fleet.store.calls import Sender
from fleet.transport import scripts
from fleet.transport.address import parse_address
from fleet.transport.connection_pools import BlockingPool
from fleet.transport.server import Server
from fleet.util.ids import new_ids

SCHEDULE_KEYS = {"schedule_states", "schedule_definitions", "schedule_times", "schedule_names"}
DAY = 86_400_000
ERROR = ErrorInfo("ValueError", "no", "Traceback")


def large(text, size=40_000):
    """Bytes that are stored as a blob, and that differ with the text."""
    return text.encode().ljust(size, b".")


def succeed(claim, keep=3600, value=b"\xc0"):
    return claim.succeeded(keep, 1, value)


def fail(claim):
    return claim.failed(ERROR, 1, b" fault")


def ids(claims):
    return [claim.id.decode() for claim in claims]


def window_in(whole):
    """The window in an envelope, with its items as they are stored."""
    [window], _ = envelope.read_call(whole, SimpleNamespace(decode=lambda item, what: item))
    return window


class Store:
    def __init__(self, server, replacements=(), **settings):
        self.client = server.client
        self.keys = keys.Keys("fleet", "main", keys.SET_CLOCK + replacements)
        self._pool = BlockingPool(Server(parse_address(server.url)))
        self.sender = Sender()
        # With `twice`, every request is sent again, as after a lost reply.
        self.twice = False
        self.now = 1_800_000_000_000
        self.advance(0)
        self.declare(**settings)

    def close(self):
        self._pool.close()

    def run(self, plan):
        return self._pool.run(self._repeated(plan) if self.twice else plan, 10)

    def _repeated(self, plan):
        try:
            command = next(plan)
            while True:
                yield command
                command = plan.send((yield command))
        except StopIteration as end:
            return end.value

    def declare(self, schedules=(), **settings):
        self.run(profiles.declare(self.keys, ProfileSettings(**settings), "worker", schedules))

    def advance(self, ms):
        self.now += ms
        self.client.set(keys.clock("fleet"), self.now * 1000)

    def offer(self, short_ids, task="a", payload=b"\x92\x90\x80", headers=None, request=None, **options):
        job_keys, whole = options.pop("keys", None) or [""] * len(short_ids), envelope.pack(payload, headers)
        needs = resources.write(options.pop("weight", None), options.pop("cost", None))
        new_jobs = [NewJob(short_id, whole, key, needs) for short_id, key in zip(short_ids, job_keys, strict=True)]
        return self.run(
            jobs.submit(self.keys, request or self.sender.next(), task=task, jobs=new_jobs, options=options)
        )

    def submit(self, count=1, key=None, **options):
        """Returns the ids of the jobs that were accepted."""
        accepted = []
        for start in range(0, count, 250):
            short_ids = new_ids(min(250, count - start))
            answer = self.offer(short_ids, **options, **({"keys": [key] * len(short_ids)} if key else {}))
            accepted += [each for each, letter in zip(short_ids, answer.letters, strict=False) if letter == "+"]
        return accepted

    def add_items(self, items, key="k", request=None, headers=None, names="a", **settings):
        """Adds items that have no ids to a buffer of the window with these names."""
        options = {"names": names.split(), "key": key, "settings": WindowSettings(**settings)}
        pairs = [("", envelope.pack(item, headers)) for item in items]
        return self.run(windows.add(self.keys, request or self.sender.next(), items=pairs, **options))

    def put_schedule(self, name, whole=b"\n.", every=1, version=1, **options):
        """Of the task "a", every so many ms."""
        self.run(schedules.put(self.keys, name, str(version), Schedule(None, every, "UTC"), "a", options, whole))

    def schedule(self, schedule_id):
        return self.run(schedules.find(self.keys, schedule_id))

    def take_ticks(self):
        """Takes a batch of those that are due, and makes their jobs."""
        due, _ = self.run(schedules.due(self.keys))
        taken = self.run(schedules.take(self.keys, self.sender.next(), due)).schedules if due else []
        return [
            schedules.Tick(
                each,
                each.schedule.after(self.now),
                NewJob(new_ids(1)[0], each.envelope or b"\n.", each.options.get("key", "")),
                each.options,
            )
            for each in taken
        ]

    def fire(self, ticks, request=None):
        return self.run(schedules.fire(self.keys, request or self.sender.next(), ticks)) if ticks else ""

    def fire_schedule(self, whole):
        """Fires a tick of a new schedule of the task "a", whose job has this envelope."""
        self.put_schedule("often", whole)
        self.advance(1)
        return self.fire(self.take_ticks())

    def exchange(self, free=0, settle=(), tasks="a", worker="w", **options):
        request = self.sender.next()
        plan = work.exchange(self.keys, request, worker=worker, tasks=tasks, free=free, settle=settle, **options)
        return self.run(plan)

    def claim(self, free=1, settle=(), **options):
        return self.exchange(free, settle, **options).claim_reply.claims

    def payload(self, claim):
        return self.run(jobs.payload(self.keys, claim.id.decode())) if claim.lacks_payload else claim.payload

    def renew(self, claims):
        return self.run(work.renew(self.keys, [(claim.id, claim.token, claim.progress) for claim in claims]))

    def acquire(self, short_id, waits=True, weight=None, cost=None):
        asked = {"short_id": short_id, "holder": "h", "waits": waits, "resources": resources.write(weight, cost)}
        return self.run(work.acquire(self.keys, self.sender.next(), **asked)).token

    def release(self, short_id):
        return self.run(work.release(self.keys, self.sender.next(), short_id))

    def maintain(self, **options):
        while (maintained := self.run(work.maintain(self.keys, **options))).next_in == 0:
            pass
        return maintained

    def info(self, short_id):
        return self.run(jobs.inspect(self.keys, short_id))

    def run_admin(self, plan, *arguments):
        """Runs a plan of fleet.admin, which takes an app's backend first."""
        backend = SimpleNamespace(keys=lambda name: self.keys, declaring=lambda name, plan: plan(), sender=Sender)
        return self.run(plan(backend, *arguments))

    def listed(self, which, **filters):
        """The ids of all the jobs that a search finds."""
        ids, position = [], ""
        while position is not None:
            more, position, _ = self.run(search.find(self.keys, job_query("main", which, **filters), position, 1000))
            ids += more
        return ids

    def value(self, short_id):
        [outcome] = self.run(jobs.collect(self.keys, [short_id]))
        return outcome.partition(b"\n")[2]

    def cancel(self, short_id):
        return self.run(jobs.cancel(self.keys, Sender().next(), short_id))

    def revive(self, short_id):
        return self.run(jobs.revive(self.keys, short_id))

    def discard(self, short_id):
        return self.run(jobs.discard(self.keys, short_id))

    def size(self, name):
        """How many members one of the profile's keys has."""
        count = self.client.hlen if scripts.key_types()[name] == "hash" else self.client.zcard
        return count(self.keys.named(name))

    def metrics(self):
        return self.run(profiles.snapshot(self.keys))

    def commands(self, action):
        """How many commands Redis runs for the action, less the INFO with which a pool looks for replicas."""
        self.client.config_resetstat()
        action()
        return sum(stats["calls"] for name, stats in self.client.info("commandstats").items() if name != "cmdstat_info")

    def left_over(self):
        names = {key.decode().rsplit(":", 1)[1] for key in self.client.keys("fleet:{main}:*")}
        return names - {"state", "idle", "task_totals"}
