"""One profile makes more results than Redis has room for, and nobody reads them."""

import contextlib
import time
from random import Random

from chaos.checker.findings import Violation
from chaos.faults.full_redis import memory_limit, was_refused
from chaos.setting import FLOOD
from chaos.stage import Stage
from fleet import Fleet, Unavailable

_RESULT_BYTES = 500_000
_LEAST_ROOM = 48 << 20


def result_flood(stage: Stage, chance: Random) -> None:
    """Fleet must hold that profile back before its results have taken all the room that there was."""
    nodes, since = stage.topology.nodes, time.monotonic()
    used = max(node.info("memory")["used_memory"] for node in nodes)
    room = max(used, _LEAST_ROOM)
    with Fleet(stage.topology.url, timeout=30) as app:
        jobs = []
        with memory_limit(nodes, lambda _: used + room):
            # The delay lets the submits get ahead of the results, which may come to refuse them.
            with contextlib.suppress(Unavailable):
                for _ in range((used + room) // _RESULT_BYTES + 20):
                    jobs.append(app.submit(FLOOD, "make_bytes", [_RESULT_BYTES], delay=1))
            if not stage.until(lambda: app.metrics()[FLOOD].held_by_results or jobs[-1].status().ended):
                stage.findings.add(Violation.STALL, "the flood of results was neither finished nor held back")
            stage.pause(chance.uniform(0.5, 1))
            stored = _RESULT_BYTES * sum(job.status().ended for job in jobs)
            if stored > 0.9 * room and was_refused(stage, since):
                stage.findings.add(
                    Violation.CROWDED_OUT, f"{stored:,} bytes of results filled Redis for another profile"
                )
        for job in reversed(jobs):
            job.cancel()
        for job in jobs:
            job.forget()
