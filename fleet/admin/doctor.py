"""Judges whether Redis is fit to hold jobs, and whether anybody runs them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fleet.admin import doctor_job, views
from fleet.admin.findings import Kind, Severity, findings
from fleet.client.backend import Backend
from fleet.errors import FleetError, Unavailable
from fleet.model.records import ProfileMetrics
from fleet.store import health
from fleet.store.calls import failover_seconds
from fleet.store.profiles import LEASE_PER_OUTAGE
from fleet.transport.info import Info
from fleet.util.checks import show_duration

_SLOW_SECONDS = 0.005
_NEARLY_FULL = 0.9

Level = Literal["ok", "warning", "problem"]
Result = tuple[Level, str]

_LEVELS: dict[Severity, Level] = {Severity.PROBLEM: "problem", Severity.WARNING: "warning"}
# These are the results of the check named "workers". Any other finding is a check of its own.
_ABOUT_WORKERS = (Kind.NO_WORKER, Kind.CHILD_NOT_READY, Kind.UNKNOWN_TASK, Kind.NOT_STARTING, Kind.WORKERS_BUSY)


class Check(NamedTuple):
    level: Level
    subject: str
    check: str
    text: str


def diagnose(backend: Backend) -> list[Check]:
    checks = []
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
    try:
        for name, profile in backend.run(views.metrics(backend)).items():
            checks += [
                Check(level, f"profile {name}", check, text) for check, (level, text) in _profile_checks(profile)
            ]
            failover = backend.run(failover_seconds(backend.keys(name)))
            if profile.lease < (needed := LEASE_PER_OUTAGE * failover):
                text = f"a failover may stop running jobs; make the lease {show_duration(needed)}, or fail over sooner"
                checks.append(Check("warning", f"profile {name}", "lease", text))
    except FleetError as error:
        checks.append(Check("problem", "profiles", "workers", str(error)))
    return checks


def _job_checks(backend: Backend, slots: range | None) -> Iterator[tuple[str, Result]]:
    try:
        seconds, announced = doctor_job.run(backend, slots)
    except FleetError as error:
        yield "job", ("problem", str(error))
        return
    yield "job", ("ok", f"a trial job was submitted, claimed, settled and read in {seconds * 1000:.0f} ms")
    if announced:
        yield "pub/sub", ("ok", "workers and waiting callers are woken at once")
    else:
        yield "pub/sub", ("warning", "no message arrived, so Fleet polls; allow sharded pub/sub and the channels")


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
        yield "cluster", ("warning", f"unless cluster-require-full-coverage{doubt} is no, one lost shard stops all")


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


def _profile_checks(profile: ProfileMetrics) -> Iterator[tuple[str, Result]]:
    found = findings(profile)
    for finding in found:
        check = "workers" if finding.kind in _ABOUT_WORKERS else finding.kind.value
        yield check, (_LEVELS.get(finding.severity, "ok"), finding.sentence)
    # A profile with no worker and no work is not held back, but one who is about to go live wants to know.
    if not any(finding.kind in _ABOUT_WORKERS for finding in found):
        served = f"served by {profile.workers:,}"
        yield "workers", ("ok", served) if profile.workers else ("warning", "no worker serves it")
