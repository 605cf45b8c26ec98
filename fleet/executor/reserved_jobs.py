"""The reserved jobs of one pool, from their claim until they start or go back.

They are sent to the children that are running jobs, each with a permit. Whenever a job ends, its child takes the next
permit, names it in the job's report, and runs that job in the same slot. It never waits for the supervisor.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from fleet.executor import messages
from fleet.executor.pool_children import Child, PooledJob, run_instructions


class ReservedJobs:
    def __init__(self, on_overdue: Callable[[], None]) -> None:
        """`on_overdue` must withdraw the jobs."""
        # How many are not known to have started.
        self.count = 0
        self.unsent: deque[PooledJob] = deque()
        # The children that may have some.
        self._children: set[Child] = set()
        self._next_permit = 1
        self._on_overdue = on_overdue
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, jobs: list[PooledJob]) -> None:
        self.unsent.extend(jobs)
        self.count += len(jobs)
        if jobs and not self._timer:
            self._timer = self._loop.call_at(jobs[0].start_by, self._check_time)

    def check_time(self) -> None:
        """After a stall, the loop reads reports before it runs its timers."""
        if self._timer and self._timer.when() <= self._loop.time():
            self._timer.cancel()
            self._check_time()

    def _check_time(self) -> None:
        self._timer = None
        waiting: list[Iterable[PooledJob]] = [self.unsent, *(child.reserved.values() for child in self._children)]
        if firsts := [first.start_by for jobs in waiting if (first := next(iter(jobs), None))]:
            if min(firsts) <= self._loop.time():
                self._on_overdue()
            else:
                self._timer = self._loop.call_at(min(firsts), self._check_time)

    def offer(self, child: Child, share: int) -> list[object]:
        """Issues permits until the child has `share` jobs, and returns the instructions to send it."""
        wanted, permits = min(len(self.unsent), share - len(child.reserved)), child.process.permits
        if wanted <= 0 or not permits:
            return []
        if not (numbers := permits.issue(range(self._next_permit, self._next_permit + wanted))):
            return []
        self._next_permit = numbers.stop
        jobs = [self.unsent.popleft() for _ in numbers]
        child.reserved.update(zip(numbers, jobs, strict=True))
        self._children.add(child)
        return [(messages.RESERVE, numbers.start, jobs[-1].start_by, run_instructions(jobs))]

    def note_taken(self, child: Child, permits: Iterable[int]) -> list[PooledJob]:
        """The jobs whose permits the child has named."""
        reserved, before = child.reserved, len(child.reserved)
        jobs = [(reserved if permit in reserved else child.unnamed).pop(permit) for permit in permits]
        self.count -= before - len(reserved)
        return jobs

    def take(self, most: int) -> list[PooledJob]:
        """The first jobs that no child has started. They are no longer reserved."""
        jobs: list[PooledJob] = []
        for child in sorted(self._children, key=lambda child: next(iter(child.reserved), 0)):
            if child.reserved and len(jobs) < most:
                assert child.process.permits
                if permits := child.process.permits.withdraw(most - len(jobs)):
                    jobs += map(child.reserved.pop, permits)
                    child.process.send([(messages.FORGET, permits)])
        jobs += [self.unsent.popleft() for _ in range(min(most - len(jobs), len(self.unsent)))]
        self.count -= len(jobs)
        return jobs

    def withdraw(self) -> tuple[list[PooledJob], dict[Child, list[PooledJob]]]:
        """Ends every reservation. Returns the jobs that will never start here, and those that a child has started."""
        unstarted = self.take(self.count)
        started = {child: list(child.reserved.values()) for child in self._children if child.reserved}
        for child in started:
            child.unnamed |= child.reserved
            child.reserved.clear()
        self.count = 0
        self._children.clear()
        return unstarted, started

    def forget(self, child: Child) -> None:
        self._children.discard(child)
