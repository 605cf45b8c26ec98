"""Hands a batch of brief jobs to one child, and takes back those that it does not get to at once.

Waking a child costs several times more than a brief job. So one child runs them in turn, while each still has
an idle child kept for it. After the first, the child must take a ticket from a pipe for each job. The supervisor
can empty that pipe at any time, and the tickets that it gets are the jobs that will never start there.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile

from fleet.engine.active_job import ActiveJob
from fleet.executor import messages
from fleet.executor.child_state import Child

# Tickets cost two descriptors a child, and a supervisor cannot keep more children than this busy with brief jobs.
MOST_CHILDREN = 4
BRIEF_US = 100
_SHORTEST, _LONGEST = 3, 32
PATIENCE_SECONDS = 0.003


class Streaks:
    def __init__(self, on_overdue: Callable[[Child], None]) -> None:
        # The tasks whose last job was brief.
        self.brief: set[bytes] = set()
        # The jobs in streaks that are not known to have started.
        self.waiting = 0
        self.under_way: dict[Child, asyncio.TimerHandle] = {}
        self._on_overdue = on_overdue

    def length(self, jobs: deque[ActiveJob]) -> int:
        """How many of the first jobs make a streak, if any do."""
        count = sum(1 for _ in takewhile(lambda job: job.claim.task in self.brief, islice(jobs, _LONGEST)))
        return count if count >= _SHORTEST else 0

    def begin(self, child: Child, jobs: list[ActiveJob]) -> None:
        """The first job needs no ticket, and is the caller's to seat."""
        assert child.process.tickets
        child.streak.extend(jobs[1:])
        self.waiting += len(child.streak)
        child.process.tickets.issue(len(child.streak))
        child.process.send([(messages.STREAK, [job.instruction() for job in jobs])])
        self.under_way[child] = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._on_overdue, child)

    def advance(self, child: Child) -> ActiveJob:
        """The next job of the child's streak, which has been heard from."""
        self.waiting -= 1
        if len(child.streak) == 1:
            self.under_way.pop(child).cancel()
        return child.streak.popleft()

    def recall(self, child: Child) -> tuple[list[ActiveJob], list[ActiveJob]]:
        """Ends the child's streak. Gives the jobs that have started, and those that will not."""
        assert child.process.tickets
        self.under_way.pop(child).cancel()
        jobs = list(child.streak)
        child.streak.clear()
        self.waiting -= len(jobs)
        started = len(jobs) - child.process.tickets.withdraw()
        child.may_streak = started == len(jobs)
        return jobs[:started], jobs[started:]
