"""The checks of `fleet doctor`: whether Redis is fit to hold jobs, and whether each profile's jobs are run."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fleet.admin.findings import Kind, Severity, findings
from fleet.admin.listing import Unreadable, one_of_many
from fleet.admin.profiles import readable_metrics
from fleet.client.backend import Backend
from fleet.client.wait_modes import start_in_background
from fleet.errors import FleetError, Unavailable
from fleet.model import envelope
from fleet.model.metrics import ProfileMetrics
from fleet.model.records import NewJob
from fleet.model.settings import ProfileSettings
from fleet.store import health, jobs, profiles, work
from fleet.store.calls import Sender
from fleet.store.keys import Keys
from fleet.store.profiles import LEASE_PER_OUTAGE
from fleet.transport.info import Info
from fleet.transport.plans import Plan, failover_seconds
from fleet.util.checks import show_duration
from fleet.util.ids import new_ids
from fleet.util.text import many

_SLOW_SECONDS = 0.005
_NEARLY_FULL = 0.9
_TEST_TASK = "test"
# None, in MessagePack.
_TEST_VALUE = b"\xc0"

Level = Literal["ok", "warning", "problem"]
Result = tuple[Level, str]

_LEVELS: dict[Severity, Level] = {Severity.PROBLEM: "problem", Severity.WARNING: "warning"}
# These are the results of the check named "workers". Any other finding is a check of its own.
_ABOUT_WORKERS = (
    Kind.NO_WORKER,
    Kind.CHILD_NOT_READY,
    Kind.LOADING,
    Kind.UNKNOWN_TASK,
    Kind.OVERDUE,
    Kind.NOT_STARTING,
    Kind.WORKERS_BUSY,
)


class Check(NamedTuple):
    """One row of the output. The field names are the keys in `--json`."""

    level: Level
    subject: str
    check: str
    text: str


def diagnose(backend: Backend) -> list[Check]:
    checks: list[Check] = []
    topology = backend.address.topology
    servers: dict[str, range | None] = {**backend.run(health.shards())} if topology == "cluster" else {"redis": None}
    for name, slots in servers.items():
        try:
            found = backend.run(health.examine(slots[0] if slots else None))
        except Unavailable as error:
            if len(servers) == 1:
                raise
            checks.append(Check("problem", name, "connection", str(error)))
            continue
        results = list(_server_checks(found, topology, backend.connections.server.wait_for_replica))
        if found.info.get("role", "master") == "master":
            results += _job_checks(backend, slots)
        checks += [Check(level, name, check, text) for check, (level, text) in results]
    unreadable: Unreadable = {}
    try:
        for name, profile in backend.run(readable_metrics(backend, unreadable)).items():
            failover = backend.run(one_of_many(name, failover_seconds(backend.keys(name).state), unreadable))
            results = list(_profile_checks(profile, failover or 0))
            checks += [Check(level, f"profile {name}", check, text) for check, (level, text) in results]
    except FleetError as error:
        checks.append(Check("problem", "profiles", "workers", str(error)))
    return checks + [Check("problem", f"profile {name}", "workers", str(error)) for name, error in unreadable.items()]


def _job_checks(backend: Backend, slots: range | None) -> Iterator[tuple[str, Result]]:
    try:
        seconds, announced = _run_test_job(backend, slots)
    except FleetError as error:
        yield "job", ("problem", str(error))
        return
    yield "job", ("ok", f"a test job went from submit to result in {seconds * 1000:.0f} ms")
    if announced:
        yield "pub/sub", ("ok", "workers and waiting callers are woken at once")
    else:
        yield "pub/sub", ("warning", "no message arrived, so Fleet polls; allow sharded pub/sub, on Fleet's channels")


def _server_checks(found: health.Health, topology: str, waits: bool) -> Iterator[tuple[str, Result]]:
    info = found.info
    version = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info.get('redis_version')}"
    yield "version", ("problem", info.too_old) if info.too_old else ("ok", version)
    yield "eviction", _eviction(info)
    yield "persistence", _persistence(info)
    yield "replication", _replication(info, waits)
    trip = f"a round trip takes {found.round_trip * 1000:.2f} ms"
    slow = found.round_trip > _SLOW_SECONDS
    yield "latency", ("warning", f"{trip}, and a slot stands idle that long between jobs") if slow else ("ok", trip)
    if topology == "cluster" and found.needs_every_shard is not False:
        doubt = "" if found.needs_every_shard else ", which could not be read,"
        yield (
            "cluster",
            ("warning", f"unless cluster-require-full-coverage{doubt} is no, losing one shard stops them all"),
        )


def _eviction(info: Info) -> Result:
    policy, limit = info.get("maxmemory_policy", "unknown"), int(info.get("maxmemory", 0))
    if info.drops_keys:
        return "problem", info.drops_keys
    if policy.startswith("allkeys"):
        return "warning", f"{policy} would drop jobs once a memory limit is set; set maxmemory-policy to noeviction"
    if policy == "unknown":
        return "warning", "it does not report its eviction policy; make sure that it never evicts keys"
    if "maxmemory" not in info:
        return "ok", f"{policy}, with a memory limit that it does not report"
    if not limit:
        return "ok", "no memory limit"
    used = int(info["used_memory"]) / limit
    text = f"{policy}, with {used:.0%} of the memory limit in use"
    if used < _NEARLY_FULL:
        return "ok", text
    return "problem" if used >= 1 else "warning", f"{text}; submits fail while Redis is full"


def _persistence(info: Info) -> Result:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return "problem", "the last write to disk failed; see Redis's log"
    if info.get("aof_enabled") == "1":
        return "ok", "append-only file"
    return "warning", "a restart would lose the jobs since the last snapshot, if any; set appendonly to yes"


def _replication(info: Info, waits: bool) -> Result:
    if info.get("role", "master") != "master":
        return "problem", "this is a replica; give the primary's address, or Sentinel's"
    replicas, in_sync = len(info.replicas), sum(replica.keeps_up for replica in info.replicas)
    if not replicas:
        return "warning", "no replica, so jobs last only as long as this host's disk"
    text = f"{in_sync} of {replicas} replicas in sync"
    if not waits:
        return "warning", f"{text}, but with wait_for_replica=no a failover can lose jobs"
    return "ok" if in_sync == replicas else "warning", text


def _profile_checks(profile: ProfileMetrics, failover: float) -> Iterator[tuple[str, Result]]:
    found = findings(profile)
    for finding in found:
        check = "workers" if finding.kind in _ABOUT_WORKERS else finding.kind.value
        yield check, (_LEVELS.get(finding.severity, "ok"), finding.sentence)
    # A profile with no worker and no work is not held back, but an operator who is about to go live wants to know.
    if not any(finding.kind in _ABOUT_WORKERS for finding in found):
        served = f"served by {many(profile.workers, 'worker')}"
        yield "workers", ("ok", served) if profile.workers else ("warning", "no worker serves it")
    if profile.lease < (needed := LEASE_PER_OUTAGE * failover):
        text = f"a failover may stop running jobs; make the lease {show_duration(needed)}, or fail over sooner"
        yield "lease", ("warning", text)


def _run_test_job(backend: Backend, slots: range | None) -> tuple[float, bool]:
    """Takes one job from its submit to its result. Returns the seconds taken, and whether its end was announced.

    The job has a profile of its own, which is never listed and is then deleted. On a Cluster, that profile is
    in one of these hash slots.
    """
    keys = health.spare_keys(backend.namespace, slots)
    running = start_in_background(_time_test_job(backend, keys))
    try:
        return running.result()
    finally:
        running.cancel()
        # If Redis refuses this, it took no write either, or the job's own error says more.
        with contextlib.suppress(FleetError):
            backend.run(health.delete(keys))


async def _time_test_job(backend: Backend, keys: Keys) -> tuple[float, bool]:
    pool, listener = backend.connections.on_loop, backend.connections.for_leases.subscriber
    subscribed, announced = asyncio.Event(), asyncio.Event()

    def on_message(message: bytes | None) -> None:
        (subscribed if message is None else announced).set()

    async def wait_for(event: asyncio.Event) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), backend.timeout)

    await pool.run(profiles.configure(keys, ProfileSettings(budget=1), "producer"), backend.timeout)
    listener.subscribe(keys.endings, on_message)
    try:
        await wait_for(subscribed)
        started = time.monotonic()
        await pool.run(_test_job_plan(keys), backend.timeout)
        seconds = time.monotonic() - started
        if not listener.polls:
            await wait_for(announced)
        return seconds, announced.is_set()
    finally:
        listener.unsubscribe(keys.endings, on_message)


def _test_job_plan(keys: Keys) -> Plan[None]:
    sender, [short_id] = Sender(), new_ids(1)
    yield from jobs.submit(keys, sender.next(), task=_TEST_TASK, jobs=[NewJob(short_id, envelope.pack(_TEST_VALUE))])
    claimed = yield from work.exchange(keys, sender.next(), worker="doctor", tasks=_TEST_TASK, free=1)
    if not (claims := claimed.claim_reply.claims):
        raise FleetError("the test job was submitted, but could not be taken from the queue")
    yield from work.renew(keys, [(claim.id, claim.token, claim.progress) for claim in claims])
    yield from work.exchange(keys, sender.next(), worker="doctor", settle=[claims[0].succeeded(60, 1, _TEST_VALUE)])
    yield from work.maintain(keys)
    [outcome] = yield from jobs.collect(keys, [short_id])
    if not isinstance(outcome, bytes):
        raise FleetError("the test job ended, but its result could not be read")
