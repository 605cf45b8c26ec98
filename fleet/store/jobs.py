"""Plans for producers and operators: submitting jobs, reading how they stand, and changing that."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from fleet.errors import UnknownProfile
from fleet.model.records import Attempt, JobInfo, NewJob
from fleet.store import blobs, formats, outbox, outcomes
from fleet.store.calls import Reply, Request, Sender, call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, plain
from fleet.util import checks

MAX_PUSH = 1000
MAX_SUBMIT = 250
MAX_COLLECT = 500
MAX_FORGET = 250
MAX_PAGE = 500
_MOST_INSPECTED = 100
# A request takes more than one job only while they stay under this size together.
MAX_BYTES = 256 * 1024
# One read of outcomes takes on no more blobs once they come to this size.
_MOST_BLOB_BYTES = 512 * 1024
# How long Redis keeps an outcome that no worker reported, unless the job's options say otherwise.
DEFAULT_KEEP_SECONDS = 3600

# Redis never drops a smaller value, so there is no need to report that it was read; see lua/outcomes/lib/outcomes.lua.
LEAST_DROPPED = 256

ACCEPTED = "+"
TAKEN = "="

_NO_OUTCOME = {b"unfinished": True, b"missing": False, b"large": None}


# A stored outcome's first line, and the value or the error that follows it.
Ended = tuple[bytes, bytes]


class Collected(NamedTuple):
    # For each of the first ids its outcome, or None if that is too large, or else whether the job exists.
    answers: list[Ended | bool | None]
    # The successes of the first ids that were to be read ahead, each with the seconds for which it stays readable.
    successes: list[tuple[Ended, float]]


class Submitted(NamedTuple):
    # One for each job, until the queue was full: ACCEPTED, TAKEN if its chosen id is, or "k" if its key was full.
    letters: str = ""
    twin: str | None = None
    breaker_open: bool = False
    claim_reply: formats.ClaimReply | None = None
    lease: float = 0

    def for_each(self, count: int) -> list["Submitted"]:
        """The reply that each of the `count` jobs would have got by itself, if this one has only letters."""
        alone = {letter: Submitted(letter) for letter in {*self.letters, ""}}
        return [alone[self.letters[place : place + 1]] for place in range(count)]


class Limits(NamedTuple):
    budget: int
    max_queue: int | None


_ONE_ACCEPTED = Submitted(ACCEPTED)


def next_batch(new_jobs: Sequence[NewJob], start: int, most: int) -> Sequence[NewJob]:
    """As many jobs from `start` on as one script call may take."""
    batch, size = new_jobs[start : start + most], 0
    for count, new_job in enumerate(batch):
        size += len(new_job.payload)
        if count and size > MAX_BYTES:
            return batch[:count]
    return batch


def can_push(jobs: Sequence[NewJob], options: Mapping[str, object] | None) -> bool:
    """Whether these jobs will be plain, and need no blob."""
    for job in jobs:
        if job.key or len(job.payload) > blobs.MAX_INLINE:
            return False
    return not options


def most_at_once(jobs: Sequence[NewJob], options: Mapping[str, object]) -> int:
    """How many such jobs one request may have."""
    return MAX_PUSH if can_push(jobs, options) else MAX_SUBMIT


def push(
    keys: Keys,
    request: Request,
    task: str,
    ids: Sequence[str],
    envelopes: Sequence[bytes],
    behind: int | str = 0,
    resources: str = "",
) -> Plan[Submitted]:
    """Offers jobs that `can_push`."""
    sender, number = request
    arguments = {"sender": sender, "number": number, "task": task, "behind": behind, "ids": ids, "envelopes": envelopes}
    arguments["resources"] = resources
    accepted = (yield from call("push", keys, arguments, takes_over=True))["accepted"]
    return _ONE_ACCEPTED if accepted == 1 else Submitted(ACCEPTED * accepted)


def submit(
    keys: Keys,
    request: Request,
    task: str,
    jobs: Sequence[NewJob],
    options: Mapping[str, object] | None = None,
    behind: int | None = 0,
) -> Plan[Submitted]:
    """lua/jobs/submit.lua lists the options.

    `behind` is how many more jobs the sender holds behind these, which are shed with them. With None it will offer
    again what a full queue turns away, so nothing counts as shed.
    """
    also_shed = "" if behind is None else behind
    ids, envelopes, job_keys, resources = zip(*jobs)  # noqa: B905 - strict would cost each call 0.2 µs
    if can_push(jobs, options):
        return push(keys, request, task, ids, envelopes, also_shed, " ".join(resources) + " " if any(resources) else "")
    options = {**(options or {}), "keys": job_keys} if any(job_keys) else options or {}
    options = {**options, "needs": resources} if any(resources) else options
    if options.get("chosen_ids"):
        for short_id in ids:
            checks.exact_name("a job id", short_id)
    arguments = {"sender": request[0], "number": request[1], "task": task, "behind": also_shed, "ids": ids}
    arguments["options"] = json.dumps(options) if options else "{}"
    return blobs.with_uploads(keys, partial(_submit, keys, arguments, envelopes))


def check_resources(keys: Keys, needs: Iterable[tuple[str, str]]) -> Plan[None]:
    """Raises OverLimit if a job with any of these pairs of resources and key could never start."""
    distinct = [pair for pair in dict.fromkeys(needs) if pair[0]]
    for start in range(0, len(distinct), MAX_PUSH):
        resources, job_keys = zip(*distinct[start : start + MAX_PUSH], strict=True)
        yield from call(
            "check_resources", keys, {"resources": resources, "job_keys": job_keys}, durable=False, takes_over=True
        )


def _submit(
    keys: Keys, arguments: dict[str, Any], envelopes: Sequence[bytes], uploads: blobs.Uploads
) -> Plan[Submitted]:
    stored = [blobs.upload_arguments(uploads, *each) for each in enumerate(envelopes, 1)]
    arguments = {**arguments, "envelopes": stored, "uploads": uploads.argument}
    reply = yield from call("submit", keys, arguments, before=uploads.commands, takes_over=True)
    if not reply["lease_ms"]:
        twin = reply["twin"] and reply["twin"].decode()
        return Submitted(reply["letters"].decode(), twin, bool(reply["breaker_open"]))
    claim_reply = formats.read_claims(reply)
    for claim in claim_reply.claims:
        claim.payload, claim.lacks_payload = envelopes[0], False
    return Submitted(ACCEPTED, claim_reply=claim_reply, lease=reply["lease_ms"] / 1000)


def withdraw(keys: Keys, task: str, short_id: str, request: Request) -> Plan[Submitted]:
    """Brings the answer to the request of a dispatch, or else keeps that request from being carried out."""
    return submit(keys, request, task, [NewJob(short_id, b"", "")], {"withdrawn": True})


def _about_job(name: str, keys: Keys, arguments: dict[str, Any], *, durable: bool = True) -> Plan[Reply]:
    """Where there is no profile, there is no job, and the reply is empty."""
    try:
        return (yield from call(name, keys, arguments, durable=durable))
    except UnknownProfile:
        return {}


def _change(name: str, keys: Keys, arguments: dict[str, Any]) -> Plan[Reply]:
    """The job may be a flow or a step, so that the change goes on to others."""
    reply = yield from _about_job(name, keys, arguments)
    yield from outbox.flush_after(keys, reply)
    return reply


def _once(name: str, keys: Keys, request: Request, short_id: str) -> Plan[Reply]:
    return _change(name, keys, {"sender": request[0], "number": request[1], "id": short_id})


def inspect(keys: Keys, short_id: str) -> Plan[JobInfo | None]:
    return (yield from inspect_all(keys, [short_id]))[0]


def inspect_all(keys: Keys, short_ids: Sequence[str]) -> Plan[list[JobInfo | None]]:
    infos: list[JobInfo | None] = []
    while asked := short_ids[len(infos) : len(infos) + _MOST_INSPECTED]:
        if not (reply := (yield from _about_job("inspect", keys, {"ids": asked}, durable=False))):
            return [None] * len(short_ids)
        # It may have ended a flow or a step at its deadline.
        yield from outbox.flush_after(keys, reply)
        rows = zip(asked, reply["jobs"], strict=False)
        infos += [outcomes.read_inspection(keys.profile, short_id, row, reply["now_ms"]) for short_id, row in rows]
    return infos


def attempts(keys: Keys, short_id: str) -> Plan[list[Attempt]]:
    return outcomes.read_attempts((yield plain(b"HGET", keys.named("attempt_history"), short_id)) or b"")


def collect(keys: Keys, short_ids: Sequence[str]) -> Plan[list[bytes | bool]]:
    """For each of the first ids its outcome with its value, or else whether the job exists."""
    answers = (yield from collect_up_to(keys, short_ids, 0)).answers
    return [b"\n".join(answer) if isinstance(answer, tuple) else bool(answer) for answer in answers]


def collect_up_to(keys: Keys, short_ids: Sequence[str], largest: int, ahead: str = "") -> Plan[Collected]:
    """It leaves out an outcome of more than `largest` bytes, unless that is 0. `ahead` has ids, with spaces between."""
    arguments = {"largest": largest, "ahead": ahead, "ids": short_ids}
    reply = yield from _about_job("collect", keys, arguments)
    if reply and reply["answers"] is None:
        reply = yield from _about_job("collect_and_end", keys, arguments)
    answers: list[Any] = []
    names, size = {}, 0
    for stored in reply.get("answers") or [b"missing"] * len(short_ids):
        line, has_ended, body = stored.partition(b"\n")
        answer = (line, body) if has_ended else _NO_OUTCOME.get(line, (b"", b""))
        if has_ended and not body and (blob := outcomes.find_blob(line)):
            is_large = largest and int(blob[2]) > largest
            if size > _MOST_BLOB_BYTES or (is_large and len(answers) >= len(short_ids)):
                break
            if is_large:
                answer = None
            else:
                names[len(answers)], size = blob[1], size + int(blob[2])
        answers.append(answer)
    if names:
        for place, value in zip(names, (yield from keys.read("blobs", list(names.values()))), strict=True):
            answers[place] = answers[place][0], value or b""
    successes = []
    for ended in answers[len(short_ids) :]:
        words = ended[0].split(b" ", 3)
        if len(words) < 4 or words[2] != b"succeeded":
            break
        successes.append((ended, (int(words[1]) - reply["now_ms"] - 1) / 1000))
    return Collected(answers[: len(short_ids)], successes)


def read_ended_message(message: bytes) -> tuple[list[str], Ended | None]:
    """The ids in a message on the `endings` channel, and the outcome if one came along."""
    ids, _, outcome = message.partition(b"\n")
    line, _, value = outcome.partition(b"\n")
    return ids.decode().split(), (line, value) if outcome else None


def task_of_success(ended: Ended) -> str | None:
    """The name of the job's task, if it has succeeded."""
    words = ended[0].split(b" ", 4)
    return words[3].decode(errors="replace") if len(words) == 5 and words[2] == b"succeeded" else None


def mark_read(keys: Keys, short_ids: Sequence[str]) -> Plan[None]:
    for start in range(0, len(short_ids), MAX_COLLECT):
        yield from _about_job("mark_read", keys, {"ids": short_ids[start : start + MAX_COLLECT]}, durable=False)


def take_on_error(keys: Keys, request: Request, short_id: str) -> Plan[bool]:
    """Whether the caller is the one to run the on_error of this job, which has expired or has failed as a flow."""
    return bool((yield from _once("take_on_error", keys, request, short_id)).get("taken", True))


def payload(keys: Keys, short_id: str) -> Plan[bytes | None]:
    """The job's whole envelope, if it is still kept."""
    [record] = yield from keys.read("jobs", [short_id])
    if record is None:
        return None
    stored, is_apart = formats.read_record(record)
    return (yield from blobs.read_arguments(keys, [(short_id, stored)]))[0] if is_apart else stored


def cancel(keys: Keys, request: Request, short_id: str) -> Plan[bool | None]:
    """Whether the job is cancelled now, or None if there is no such job."""
    state = (yield from _once("cancel", keys, request, short_id)).get("state")
    return None if state is None else bool(state == b"cancelled")


def revive(keys: Keys, short_id: str) -> Plan[str]:
    """Returns "done", "missing" if it is no dead letter, or "running" if its work has not stopped yet."""
    status: bytes = (yield from _once("revive", keys, Sender().next(), short_id)).get("status", b"missing")
    return status.decode()


def discard(keys: Keys, short_id: str) -> Plan[bool]:
    return bool((yield from _once("discard", keys, Sender().next(), short_id)).get("status") == b"done")


def forget(keys: Keys, request: Request, short_id: str) -> Plan[str]:
    """Returns "done" or "missing"; or, if the job is still there, "unfinished", or "needed" by its flow."""
    status: bytes = (yield from _once("forget", keys, request, short_id)).get("status", b"missing")
    return status.decode()


def free(keys: Keys, short_ids: Sequence[str]) -> Plan[Limits | None]:
    """Forgets up to MAX_FORGET outcomes of jobs with random ids. Returns the profile's limits, if Redis has it."""
    reply = yield from _about_job("free", keys, {"ids": short_ids}, durable=False)
    # Jobs that were flows have steps to forget. A map's submits wait for this, so it leaves that to a worker if it can.
    if not reply.get("relay_is_told"):
        yield from outbox.flush_after(keys, reply)
    return Limits(reply["budget"], reply["max_queue"]) if reply else None


def abandon(keys: Keys, request: Request, short_ids: Sequence[str]) -> Plan[None]:
    """Of up to MAX_FORGET jobs, cancels those that are not running, and forgets them and the successes."""
    yield from _change("abandon", keys, {"sender": request[0], "number": request[1], "ids": short_ids})
