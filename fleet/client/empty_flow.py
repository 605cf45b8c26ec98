"""The job of a flow that has only empty groups. It has no app or profile to be stored in, and its value is known."""

import math
import time
from typing import Any

from fleet.client.backend import Backend
from fleet.client.job import Job
from fleet.client.wait_modes import WaitMode
from fleet.errors import JobNotFound
from fleet.model.definitions import Registry
from fleet.model.flows import FLOW_TASK, Group, Part, in_order
from fleet.model.records import JobInfo
from fleet.store import jobs
from fleet.transport.address import parse_address
from fleet.transport.plans import Plan, T
from fleet.util.ids import new_ids


def _value_of(part: Part) -> list[Any]:
    last = in_order(part)[-1]
    assert isinstance(last, Group)
    return list(map(_value_of, last.parts))


def _known(value: T) -> Plan[T]:
    yield from ()
    return value


class _NoRedis(Backend):
    def run(self, plan: Plan[T]) -> T:
        try:
            next(plan)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        raise JobNotFound("a flow with no steps succeeds at once, and nothing of it is stored")

    async def run_awaited(self, plan: Plan[T], timeout: float | None = None) -> T:
        return self.run(plan)


class EmptyFlow(Job[Any]):
    """It always has its outcome at hand, as if that had been read ahead."""

    def __init__(self, part: Part) -> None:
        backend = _NoRedis(parse_address("memory://"), "fleet", 1, Registry())
        super().__init__(backend, backend.keys("none"), new_ids(1)[0])
        now = round(time.time() * 1000)
        self._ended = f"{now} {now} succeeded {FLOW_TASK} 1 {now} {now} 0 - 0/0".encode(), b""
        self._early = self._ended, math.inf
        self._part = part

    def _take_early(self) -> jobs.Ended:
        return self._ended

    def _info(self) -> Plan[JobInfo]:
        return _known(self._read(self._ended))

    def _cancel(self) -> Plan[bool]:
        return _known(False)

    def _forget(self) -> Plan[None]:
        return _known(None)

    async def _value(self, waits: WaitMode, task_name: str, value: bytes) -> Any:
        return _value_of(self._part)
