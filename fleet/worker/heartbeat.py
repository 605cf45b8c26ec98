"""A consumer's heartbeat: one script call that says it is alive, and maintains its profile.

Maintenance recovers the leases of dead workers and expires old jobs. The reply brings the operator's instructions,
and says whether jobs are waiting, which makes up for any wake-up that was missed.
"""

import logging
import os
import socket
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from fleet.admin.findings import UNREAD_RESULTS
from fleet.engine import events
from fleet.store import formats, work, workers
from fleet.store.calls import Request, Sender
from fleet.transport.plans import Plan
from fleet.util.alarm import Alarm
from fleet.util.log_events import event
from fleet.worker.consumer import Consumer

# A silent worker is listed for this long, or for a shorter lease. It beats three times as often.
_LIVE_SECONDS = 15.0
_JOBS_LISTED = 10
_REMINDER_SECONDS = 60.0
# A caller that waits for a job gets this long to run its on_error, once it has expired.
_CALLER_SECONDS = 0.5
# The pause between two batches of expired jobs, so that the log and the listeners keep up.
_REPORT_PAUSE = 0.02
_EPOCH = time.monotonic()


class Heartbeat:
    def __init__(self, consumer: Consumer, apply_instructions: Callable[[Consumer, dict[str, Any]], None]) -> None:
        self._consumer = consumer
        self._session = consumer.session
        self._apply_instructions = apply_instructions
        # The serial of the last instructions that were applied, so that Redis does not send them again.
        self._applied_instructions = ""
        self._alarm = Alarm()
        self._poll_at = 0.0
        self._claimed = 0
        self._remind_at = 0.0
        self._unknown_tasks: set[str] = set()
        self._beats = Sender()
        self._sender = Sender()
        # The request for expired jobs that has had no reply. Redis gives its jobs to nobody else.
        self._unanswered: Request | None = None
        self.has_beaten = False

    def beat_now(self) -> None:
        self._alarm.wake()

    def on_message(self, message: bytes | None) -> None:
        """Takes the messages of the profile's wake channel. All but those about instructions are for the consumer."""
        if not (message and message.startswith(b"instructions ")):
            self._consumer.on_message(message)
        elif message.decode().removeprefix("instructions ") == self._consumer.worker:
            self.beat_now()

    async def run(self) -> None:
        while True:
            await self._alarm.wait()
            await self.beat()

    async def beat(self) -> None:
        consumer = self._consumer
        maintained, _ = await self._session.persist(partial(self._plan, self._beats.next()))
        self._session.lease, now, self.has_beaten = maintained.lease, time.monotonic(), True
        if now >= self._poll_at:
            # All of a worker's consumers poll at the same moment, so that an idle process wakes only once for them.
            self._poll_at = now + consumer.poll_interval - (now - _EPOCH) % consumer.poll_interval
            if maintained.waiting:
                consumer.wake()
        self._alarm.wake_by(min(self._poll_at, now + min(maintained.next_in, self._live_for() / 3)))
        consumer.relay.wake(consumer.profile.name, maintained.outbox)
        consumer.relay.poll(maintained.peers)
        events.log_maintenance(consumer.profile.name, maintained)
        self._warn_of_unknown(maintained.unknown_tasks)
        if maintained.held_by_results and now >= self._remind_at:
            self._remind_at = now + _REMINDER_SECONDS
            message = f"profile {consumer.profile.name}: {UNREAD_RESULTS}"
            event(logging.WARNING, "held_by_results", message, profile=consumer.profile.name)
        if maintained.has_expired:
            report = partial(self._report_expired, _CALLER_SECONDS)
            took = not consumer.error_hooks.behind and (await self._session.persist(report))[0]
            self._alarm.wake_by(time.monotonic() + (_REPORT_PAUSE if took else _CALLER_SECONDS / 2))
        consumer.expect_maintenance(maintained.in_grace or maintained.has_expired)
        if maintained.instructions:
            self._applied_instructions = maintained.instructions.pop("serial")
            self._apply_instructions(consumer, maintained.instructions)
            self.beat_now()

    def _warn_of_unknown(self, tasks: set[str]) -> None:
        """Once for each task, for as long as its jobs wait."""
        profile, known = self._consumer.profile, self._consumer.runner.tasks
        for task in sorted(tasks - self._unknown_tasks):
            if task.encode() not in known and task not in profile.tasks:
                message = (
                    f"task {task} of profile {profile.name} is not in this worker's code, so its jobs wait for another"
                    " worker; restart this one if the code has changed"
                )
                event(logging.WARNING, "task_unknown", message, profile=profile.name, task=task)
        self._unknown_tasks = tasks

    async def leave(self) -> None:
        """Reports the jobs that have just expired, as no other worker may come, and takes this one off the list."""
        session, consumer = self._session, self._consumer
        if await session.attempt(workers.leave(session.keys, consumer.domain, consumer.worker), 1):
            await session.attempt(self._report_last_expired(), 1)

    def _report_last_expired(self) -> Plan[None]:
        # The stop may have cancelled `run` while it waited for a reply.
        if self._unanswered:
            yield from self._report_expired(0)
        yield from self._report_expired(0)

    def _report_expired(self, older_than: float) -> Plan[bool]:
        """Reports some expired jobs, and says whether there were any."""
        consumer, tasks = self._consumer, self._consumer.runner.tasks
        request = self._unanswered = self._unanswered or self._sender.next()
        expired = yield from work.take_expired(self._session.keys, request, older_than, tasks)
        self._unanswered = None
        events.report_expired(consumer.profile.name, expired, tasks, consumer.listeners, consumer.error_hooks.call)
        return bool(expired.jobs)

    def _live_for(self) -> float:
        return min(self._session.lease, _LIVE_SECONDS)

    def _plan(self, request: Request) -> Plan[work.MaintenanceResult]:
        consumer, name = self._consumer, self._consumer.profile.name
        running = (job.claim.id.decode() for job in consumer.runner.jobs.values() if job.has_work and job.holder)
        loading = consumer.pool.loading if consumer.accepting else ""
        working = "loading" if loading else "active"
        record = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "state": "draining" if consumer.stopping else "paused" if consumer.paused else working,
            "executor": consumer.profile.executor,
            "running": consumer.runner.busy,
            "jobs": [formats.job_id(name, short_id) for short_id in islice(running, _JOBS_LISTED)],
            "children": consumer.pool.ready,
        }
        if loading:
            record["loading"] = loading
        if (seconds := consumer.pool.load_seconds) is not None:
            record["load_seconds"] = round(seconds, 3)
        if consumer.gpus:
            record["gpus"] = consumer.gpus.device_names
        if trouble := consumer.pool.trouble:
            record["trouble"] = trouble
        active, self._claimed = consumer.claimed > self._claimed, consumer.claimed
        worker = work.WorkerRecord(
            consumer.worker,
            self._live_for(),
            consumer.accepting,
            consumer.slots,
            active,
            record,
            self._applied_instructions,
        )
        return work.maintain(self._session.keys, domain=consumer.domain, heartbeat=worker, request=request)
