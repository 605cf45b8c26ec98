"""Seeded random histories on the real scripts, judged by the model at every step."""

import os
import random
from functools import partial

import pytest

from fleet import Breaker, OverLimit, Quota
from fleet.model import envelope, resources
from fleet.model.throttling import Throttle
from fleet.store import checkpoints, formats, jobs, key_limits, profiles, throttles
from tests.support.claim_checks import ClaimChecks, Request
from tests.support.invariants import check_profile
from tests.support.model import KEYS, LEASE_MS, SET_ASIDE, UNFINISHED, Job, Model
from tests.support.quota_model import QuotaModel
from tests.support.stores import ERROR, SCHEDULE_KEYS, fail, large, succeed

SEEDS = int(os.environ.get("FLEET_TEST_SEEDS", 60))
STEPS = 200
VERSIONS = ("v1", "v2", "v3")
TOTALS = ("submitted", "shed", "succeeded", "failed", "expired", "cancelled", "retried", "revived", "leases_lost")
QUOTAS = {"tokens": Quota(20, per=2), "requests": Quota(6, per=1)}
KEY_LIMITS = {"budget": [None, 1, 2, 3], "rate": [None, None, 1, 4], "max_queue": [None, 3]}


def options_of(job):
    return {"weight": job.weight if job.weight > 1 else None, "cost": job.cost or None}


class History:
    def __init__(self, make_store, seed):
        self.chance = chance = random.Random(seed)
        rate = chance.choice([None, None, 2])
        settings = {
            "budget": chance.randint(1, 5),
            "max_queue": chance.choice([None, 4, 12]),
            "rate": rate,
            "burst": rate and chance.choice([1, 3]),
            "breaker": chance.choice([None, Breaker(0.5, min_calls=3, cooldown=2, window=4)]),
        }
        quotas = QUOTAS if chance.random() < 0.4 else {}
        batches = chance.choice([{}, {}, {}, {}, {"a": (3, 600)}, {"b": (2, 300)}, {"a": (3, 0), "b": (2, 1500)}])
        limits = {name: chance.choice(values) for name, values in KEY_LIMITS.items()}
        self.declared = settings | {"key_" + name: value for name, value in limits.items()}
        self.declared |= {"quotas": quotas, "lease": LEASE_MS / 1000, "schedules": ["a every 3000ms"]}
        self.store = make_store(**self.declared)
        quotas = {name: QuotaModel(quota.amount, quota.per * 1000) for name, quota in quotas.items()}
        self.model = Model(self.store.now, **settings, key_limits=limits, quotas=quotas, batches=batches)
        self.plain = seed % 4 == 0
        self.domains = [""] if seed % 2 == 0 else ["", "canary"]
        # Under key_budget 1 a job of an unknown task holds up its key, which test_keys.py covers.
        self.task_sets = ["a b"] if limits["budget"] == 1 or seed % 3 == 0 else ["a b", "a b", "a"]
        self.refuses = len(self.task_sets) > 1 and seed % 5 == 1
        self.weights = chance.choice([[1], [1], [2], [2] * 6 + [1], [1, 1, 1, 2, 3], [1, 1, 1, 2, 3]])
        self.pads = len(set(self.weights)) > 1
        self.throttles = chance.random() < 0.4
        # Such a job gives its start back, which test_key_limits.py covers for rates.
        self.measures = not rate and chance.random() < 0.4
        self.discarded = []
        self.claims = []
        # The tokens of the claims that were reserved, and that no slot has been handed to.
        self.reserved = set()
        self.holders = {}
        self.asked = {}
        self.count = 0

    def some_bytes(self):
        return large(str(self.chance.random()), self.chance.choice([0] * 5 + [40_000]))

    def some_resources(self):
        cost = self.chance.choice([None, 0, 0.1, 2.5, 3, 5, 8, 20]) if self.model.quotas else None
        return {"weight": self.chance.choice(self.weights), "cost": {} if cost is None else {"tokens": cost}}

    def new_job(self):
        self.count += 1
        chance = self.chance
        job = Job(f"job{self.count}", chance.choice("aab"), **self.some_resources())
        options = {"payload": self.some_bytes(), "headers": chance.choice([None, None, {"of": job.id}])}
        job.envelope = envelope.pack(options["payload"], options["headers"])
        if self.plain:
            return job, options
        job.domain, job.key = chance.choice(self.domains), chance.choice(["", "", *KEYS])
        job.priority = chance.choice([0, 0, 0, 5, -5])
        options |= {"domains": [job.domain], "keys": [job.key], "priority": job.priority}
        if chance.random() < 0.2:
            options["chosen_ids"] = True
            job.id = chance.choice([job.id, *self.discarded[-3:], *list(self.model.jobs)[-2:]])
        if chance.random() < 0.2:
            options["deadline"] = chance.choice([500, 5000, 20_000])
            job.deadline = self.model.now + options["deadline"]
        if chance.random() < 0.2:
            job.unique = options["unique"] = chance.choice(["u1", "u2"])
        return job, options

    def offer(self, job, **options):
        """Gives None for a job that is refused, as it could never start."""
        offer = partial(self.store.offer, [job.id], job.task, **options, **options_of(job))
        return offer() if self.model.fits_ever(job) else self.expect_refusal(offer)

    def expect_refusal(self, request):
        self.store.twice = False
        with pytest.raises(OverLimit):
            request()

    def note_set_aside(self):
        """When a job steps aside is up to the scripts. ClaimChecks judges whether it may stay there."""
        client, named = self.store.client, self.store.keys.named
        with client.pipeline() as read:
            read.zrange(named("oversized"), 0, -1).zrange(named("delayed"), 0, -1).zrange(named("running"), 0, -1)
            oversized, delayed, running = read.execute()
        places = {entry.split()[1].decode(): "oversized" for entry in oversized}
        places |= {entry.split()[1].decode(): "gathering" for entry in delayed}
        for job in self.model.having("queued", *SET_ASIDE):
            job.state = places.get(job.id, "queued")
            job.holds_key = job.state != "queued" and f"key/{job.key}/{job.id}".encode() in running
            assert job.state != "gathering" or job.task in self.model.batches

    def expect_answer(self, job, answer):
        model = self.model
        if twin := next((j for j in model.having(*UNFINISHED) if job.unique and j.unique == job.unique), None):
            assert answer.twin == twin.id
        elif job.id in model.jobs:
            assert answer.letters == "="
        elif not model.has_room() or model.key_is_full(job.key):
            assert answer.letters in ("", "k")
            model.totals["shed"] += 1
        else:
            assert answer.letters == "+"
            model.accept(job)
            model.totals["submitted"] += 1

    def has_rivals(self, claimant):
        return any(other != claimant and self.model.now < time + 2500 for other, time in self.asked.items())

    def submit(self):
        job, options = self.new_job()
        if not self.plain and self.chance.random() < 0.2:
            options["delay"] = self.chance.choice([300, 3000])
            job.due = self.model.now + options["delay"]
        if answer := self.offer(job, **options):
            self.expect_answer(job, answer)

    def dispatch(self):
        model, (job, options) = self.model, self.new_job()
        if not (answer := self.offer(job, dispatch="caller", **options)):
            return
        if answer.twin:
            self.expect_answer(job, answer)
            return
        model.recover()
        self.note_set_aside()
        if not answer.claim_reply:
            idle = not model.having("queued") and model.may_start(job.weight) and model.key_lets_start(job)
            is_excused = job.id in model.jobs or self.has_rivals(job.domain) or model.quota_room_at([job]) > model.now
            assert not idle or is_excused, "a free slot with nothing ahead admits"
            self.expect_answer(job, answer)
            return
        assert all(each.refused_by for each in model.startable(job.domain, job.task)), "a dispatch overtakes nobody"
        assert job.id not in model.jobs, "an id names one job"
        model.accept(job)
        model.totals["submitted"] += 1
        self.claims += answer.claim_reply.claims
        model.lease(int(self.claims[-1].token), job)

    def settlement(self, claim, hands_over):
        """Picks one, and applies it to the model. Returns it, and whether Redis must refuse it."""
        model, token = self.model, int(claim.token)
        kinds = ["succeeded"] * 4 + ["failed", "failed", "retried", "crashed", "released"]
        kinds += ([] if hands_over else ["runs_on"]) + ["throttled"] * self.throttles + ["measured"] * self.measures
        kind, version = self.chance.choice(kinds + ["refused"] * 3 * self.refuses), self.chance.choice(VERSIONS)
        if token == model.trial and kind == "failed":
            kind = "failed_trial"
        delay, value = self.chance.choice([0, 1000]), self.some_bytes()
        scope, hold = self.chance.choice(["profile", "key", "key"]), self.chance.choice([300, 1500])
        throttle = Throttle(**{"profile": None, "key": None, scope: hold / 1000})
        needs = self.some_resources()
        settlement = {
            "measured": claim.measured(resources.write(needs["weight"], needs["cost"] or None).encode()),
            "throttled": throttles.released(claim, delay / 1000, throttles.flags(throttle)),
            "succeeded": succeed(claim, 10**6, value),
            "failed": fail(claim),
            "runs_on": claim.failed(ERROR, 1, formats.FAULT + formats.KEEP_LEASE),
            "retried": claim.retried(delay / 1000, ERROR, b" fault"),
            "failed_trial": claim.failed_trial(ERROR, b" fault"),
            "crashed": claim.crashed(ERROR),
            "released": claim.released(delay / 1000),
            "refused": claim.refused(ERROR, version),
        }[kind]
        if kind != "runs_on":
            self.claims.remove(claim)
        if not (lease := model.leases.get(token)):
            return settlement, True
        job, is_over = lease.job, lease.is_over
        if kind == "throttled":
            model.throttle(job, hold, scope)
            # A job with no key has only itself to hold back.
            kind, delay = "released", max(delay, hold) if scope == "key" and not job.key else delay
        elif kind == "measured" and not is_over:
            kind, delay, job.weight, job.cost = "released", 0, needs["weight"], needs["cost"]
            model.keys[job.key].has_start_to_spare = True
        if not is_over and kind not in ("released", "refused"):
            model.record(token, kind != "succeeded")
        if kind != "runs_on":
            del model.leases[token]
        if is_over:
            return settlement, kind not in ("released", "refused", "measured")
        if kind in ("succeeded", "failed", "runs_on"):
            model.end(job, "succeeded" if kind == "succeeded" else "failed")
            job.value = value
        else:
            job.failures += kind == "retried"
            job.refused_by |= {version} if kind == "refused" else set()
            job.crashes += kind == "crashed"
            job.failed_trial |= kind == "failed_trial"
            model.totals["retried"] += kind == "retried"
            job.due = model.now + (delay if kind in ("retried", "released") else 0)
            waits_as = "delayed" if job.due > model.now else "queued"
            model.step_aside(job, "failed_trial" if kind == "failed_trial" else waits_as)
        return settlement, False

    def corrections(self, done):
        """Some of these jobs have spent less than their estimate, and any job may have spent more."""
        model, words = self.model, []
        for claim in self.claims if model.quotas else ():
            if (lease := model.leases.get(int(claim.token))) and self.chance.random() < 0.2:
                charge = lease.charges["tokens"]
                change = self.chance.choice([1, 4, 4, 45] + [-charge.amount, -charge.amount / 2] * 3 * (claim in done))
                if change > 0:
                    model.quotas["tokens"].charge(change, model.now)
                else:
                    charge.amount += change
                words += [claim.started.decode(), "tokens", repr(change)]
        return " ".join(words)

    def handovers(self, done):
        """Picks some, and applies them to the model. Returns them, and the tokens that Redis must refuse."""
        model, pairs = self.model, []
        waiting = [claim for claim in self.claims if claim.token in self.reserved and claim not in done]
        for holder in done:
            may_hold = holder.token not in self.reserved and not model.shares_slot(int(holder.token))
            if waiting and may_hold and self.chance.random() < 0.8:
                pairs.append((holder, claim := waiting.pop(0)))
                claim.padding = self.chance.choice([0, max(0, holder.slot_weight - claim.weight), self.pads])
        self.reserved -= {claim.token for _, claim in pairs}
        return pairs, [
            new.token for old, new in pairs if not model.hand_over(int(old.token), int(new.token), new.slot_weight)
        ]

    def shrunk_slots(self):
        shrunk = [claim for claim in self.claims if claim.padding and self.chance.random() < 0.4]
        for claim in shrunk:
            claim.padding = self.chance.randrange(claim.padding)
            self.model.shrink(int(claim.token), claim.slot_weight)
        return shrunk

    def keeps_order(self):
        """Jobs that were set aside for their task come back out of turn."""
        return len(self.task_sets) == 1 or not any(
            job.task == "b" or job.refused_by for job in self.model.jobs.values()
        )

    def check_details(self, claim):
        job = self.model.jobs[claim.id.decode()]
        assert (claim.weight, resources.read(claim.resources.decode())[1] or {}) == (job.weight, job.cost)
        assert (claim.failures, claim.crashes, claim.runs_singly) == (job.failures, job.crashes, job.runs_singly)
        assert claim.has_checkpoint == bool(job.checkpoint)
        assert self.store.run(checkpoints.load(self.store.keys, claim.id)) == job.checkpoint
        assert self.store.payload(claim) == job.envelope, "its headers and arguments are what was sent"

    def exchange(self):
        chance, model = self.chance, self.model
        domain, tasks, free = chance.choice(self.domains), chance.choice(self.task_sets), chance.randint(0, 3)
        reserve, short = chance.choice([0, 1, 2, 4]), chance.choice(["a b", "a b", "a"])
        lightest, padded = chance.choice([0, *self.weights]), chance.choice([1, 2, 3]) if self.pads else 1
        request = Request(domain, tasks, free, chance.choice(VERSIONS), reserve, lightest, short, padded)
        # A worker may still hold an attempt whose job it has claimed again.
        done = [claim for claim in self.claims if chance.random() < (0.25 if claim.token in self.reserved else 0.5)]
        corrections, (handovers, refused) = self.corrections(done), self.handovers(done)
        settlements = [self.settlement(claim, claim in dict(handovers)) for claim in done]
        refused += [settlement[1] for settlement, is_refused in settlements if is_refused]
        model.return_failed_trials()
        batches = " ".join(f"{task} {size} {wait}" for task, (size, wait) in model.batches.items())
        options = {"domain": domain, "batches": batches, "code_version": request.version, "corrections": corrections}
        options |= {"reserve": reserve, "lightest_slot": request.lightest_slot, "short_tasks": short.encode()}
        options |= {"handovers": handovers, "padded_weight": padded}
        options["shrunk_slots"] = [] if handovers else self.shrunk_slots()
        reply = self.store.exchange(free, [settlement for settlement, _ in settlements], tasks, **options)
        assert reply.refused == refused, "fencing"

        self.note_set_aside()
        checks = ClaimChecks(model, request, self.keeps_order(), self.has_rivals((domain, tasks)))
        checks.take(claims := reply.claim_reply.claims)
        checks.check_what_is_left(reply)
        for claim in claims:
            self.check_details(claim)
        self.claims += claims
        self.reserved.update(claim.token for claim in claims if claim.state == formats.HAS_NO_SLOT)
        if len(checks.slots) < free:
            self.asked[domain, tasks] = model.now

    def renew(self):
        if claims := [claim for claim in self.claims if self.chance.random() < 0.7]:
            renewed = self.store.renew(claims)
            leases = [(claim.token, self.model.leases.get(int(claim.token))) for claim in claims]
            assert renewed.lost == [token for token, lease in leases if not lease]
            assert renewed.ended == [token for token, lease in leases if lease and lease.is_over]
            for _, lease in leases:
                if lease:
                    self.model.renew(lease)

    def checkpoint(self):
        if self.claims:
            claim, state, store = self.chance.choice(self.claims), self.chance.randbytes(4), self.store
            lease = self.model.leases.get(int(claim.token))
            saved = store.run(checkpoints.save(store.keys, store.sender.next(), claim.id, claim.token, state))
            assert saved == bool(lease and not lease.is_over), "fencing"
            if saved:
                lease.job.checkpoint = state

    def advance(self, ms=None):
        self.store.advance(ms or self.chance.choice([1, 250, 250, 1000, 2000, 6000]))
        self.model.silence_until(self.store.now)
        recover = bool(ms) or self.chance.random() < 0.5
        self.store.maintain(recover=recover)
        if recover:
            self.model.recover()
        self.model.time_passes()
        self.model.return_failed_trials()

    def lose_leases(self):
        """Workers freeze for a lease soon after an exchange, and carry on with what they held."""
        self.exchange()
        self.advance(self.chance.choice([1, 250, LEASE_MS // 2]))
        self.renew()
        for _ in range(2):
            self.advance(LEASE_MS // 2)
            self.compare()

    def acquire(self):
        self.count += 1
        model, holder, waits = (
            self.model,
            Job(f"slot{self.count}", "", **self.some_resources()),
            self.chance.random() < 0.2,
        )
        acquire = partial(self.store.acquire, holder.id, waits, **options_of(holder))
        if not model.fits_ever(holder):
            self.expect_refusal(acquire)
            return
        token = acquire()
        model.recover()
        if token:
            model.lease(int(token), holder)
            self.holders[holder.id] = int(token)
            return
        assert (
            not model.may_start(holder.weight)
            or self.has_rivals(holder.id)
            or model.quota_room_at([holder]) > model.now
        )
        if waits:
            self.asked[holder.id] = model.now

    def release(self):
        if self.holders:
            name = self.chance.choice(sorted(self.holders))
            assert self.store.release(name) == bool(self.model.leases.pop(self.holders.pop(name), None))

    def cancel(self):
        if self.model.jobs:
            job = self.chance.choice(list(self.model.jobs.values())[-10:])
            if job.state in UNFINISHED:
                self.model.end(job, "cancelled")
            assert self.store.cancel(job.id) == (job.state == "cancelled")

    def revive_or_discard(self):
        model = self.model
        if dead := model.dead_letters():
            job = self.chance.choice(dead)
            if any(lease.job is job for lease in model.leases.values()):
                assert self.store.revive(job.id) == "running"
            elif self.chance.random() < 0.3:
                assert self.store.discard(job.id)
                self.discarded.append(model.jobs.pop(job.id).id)
            else:
                assert self.store.revive(job.id) == "done"
                kept = {"weight": job.weight, "cost": job.cost, "envelope": job.envelope, "checkpoint": job.checkpoint}
                model.accept(Job(job.id, job.task, job.domain, job.key, job.priority, **kept))
                model.totals["revived"] += 1

    def tick(self):
        """A tick waits for room in the queue, and a second try at it does nothing."""
        store, model = self.store, self.model
        is_due, ticks = store.schedule("!a").tick <= model.now, store.take_ticks()
        assert len(ticks) == (is_due and model.has_room())
        assert store.fire(ticks) + store.fire(ticks) == "+-" * len(ticks)
        for tick in ticks:
            self.expect_answer(Job(tick.job.id, "a"), jobs.Submitted("+"))

    def operate(self):
        self.model.budget, self.model.paused = self.chance.randint(1, 5), self.chance.random() < 0.2
        changes = {"budget": self.model.budget} | ({"paused": True} if self.model.paused else {})
        self.store.run(profiles.override(self.store.keys, changes, [] if self.model.paused else ["paused"]))

    def change_quota(self):
        """As a deploy does."""
        if self.model.quotas:
            amount = self.chance.choice([4, 10, 20, 30])
            self.model.quotas["tokens"].change(amount, self.model.now)
            self.store.declare(**self.declared | {"quotas": QUOTAS | {"tokens": Quota(amount, per=2)}})

    def change_key_limit(self):
        """That of one key, or that of all."""
        store, chance = self.store, self.chance
        name, key = chance.choice(list(KEY_LIMITS)), chance.choice(["", *KEYS])
        value, own = chance.choice(KEY_LIMITS[name]), self.model.keys[key].own
        if name == "budget" and value == 1 and len(self.task_sets) > 1:
            return
        if not key:
            self.model.key_limits[name] = value
            store.run(profiles.override(store.keys, {"key_" + name: value}))
            self.advance(1)
        elif name in own and chance.random() < 0.5:
            del own[name]
            store.run(key_limits.change(store.keys, key, {}, [name]))
        else:
            own[name] = value
            store.run(key_limits.change(store.keys, key, {name: value}, []))

    def compare(self):
        self.note_set_aside()
        model, metrics = self.model, self.store.metrics()
        assert {name: getattr(metrics, name) for name in TOTALS} == {name: model.totals[name] for name in TOTALS}
        assert (metrics.in_flight, metrics.queued, metrics.delayed, metrics.dead) == (
            model.usage(),
            len(model.having("queued", "oversized")) + len(model.reserved()),
            len(model.having("delayed", "failed_trial", "gathering")),
            len(model.dead_letters()),
        )
        assert self.store.run(profiles.task_totals(self.store.keys)) == model.task_totals
        assert metrics.breaker == (model.breaker and model.breaker_state())

    def finish(self):
        """Whatever has happened, healthy workers end every job and leave no slot taken."""
        store = self.store
        for job in self.model.jobs.values():
            shown = {"failed_trial": "delayed", "reserved": "queued"} | dict.fromkeys(SET_ASIDE, "queued")
            assert store.info(job.id).state == shown.get(job.state, job.state)
            assert job.state != "succeeded" or store.value(job.id) == job.value
        store.run(profiles.override(store.keys, {"budget": 5, "key_budget": 3}, ["paused"]))
        store.declare(**self.declared)
        for key in KEYS:
            store.run(key_limits.change(store.keys, key, {}, KEY_LIMITS))
        places = {"pending", "queue", "unknown", "delayed", "failed_trials", "oversized", "lease_records"}
        for _ in range(200):
            store.advance(LEASE_MS)
            store.maintain()
            for domain in self.domains:
                store.exchange(settle=[succeed(claim) for claim in store.claim(5, tasks="a b", domain=domain)])
            if not store.left_over() & places:
                break
        assert all(store.info(job.id).state.ended for job in self.model.jobs.values())
        check_profile(store.client, "fleet:{main}:")
        store.advance(15 * 86400 * 1000)
        store.exchange()
        store.maintain()
        store.advance(3600 * 1000)
        store.maintain()
        assert store.left_over() <= SCHEDULE_KEYS, "nothing grows without a limit"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_history(store, seed):
    history = History(store, seed)
    weights = {"submit": 10, "exchange": 12, "advance": 5, "renew": 2, "dispatch": 2, "cancel": 1, "tick": 1}
    weights |= {
        "acquire": 1,
        "release": 2,
        "revive_or_discard": 1,
        "operate": 0.5,
        "change_quota": 0.3,
        "change_key_limit": 0.7 * (seed % 2),
        "checkpoint": 2,
        "lose_leases": 0.5,
    }
    for step, name in enumerate(history.chance.choices(list(weights), list(weights.values()), k=STEPS)):
        history.store.twice = history.chance.random() < 0.2
        getattr(history, name)()
        history.compare()
        history.model.forget_turns()
        if step % 5 == 0:
            check_profile(history.store.client, "fleet:{main}:")
    history.finish()
