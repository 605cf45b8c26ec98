"""Shares out GPUs among several users, such as a worker's pools, so that none is given out twice.

Each user has placements, one for each process that it may start. A placement is the devices of one process. Together
they always fit, so no user waits for another's idle process. When the placements change, the processes that were
started before keep their devices until they are gone.

The placements also fit around the processes that other workers of the host run now (gpu_locks.py). So a user can have
fewer than the least that it asked for, until those processes are gone.
"""

import asyncio
import contextlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fleet.errors import ConfigError
from fleet.executor.gpu_locks import GpuLocks, Lock, Share
from fleet.util.gpu_devices import Devices
from fleet.util.log_events import event

Placement = tuple[str, ...]
_Plan = dict["GpuUser", list[Placement]]
_Counts = dict["GpuUser", int]

# Three thirds, or ten tenths, may add up to a little more than one.
_WHOLE = 1 + 1e-9
_WATCH_SECONDS = 0.5

_WITHOUT_A_GPU = ". On a host with no GPU, remove gpus= from the profile, or choose other profiles with --profile"


class Grant(NamedTuple):
    """The devices that one process has been given."""

    placement: Placement
    lock: Lock | None

    @property
    def descriptors(self) -> list[int]:
        """The process should inherit these, so that its devices stay taken for as long as it lives."""
        return [self.lock.descriptor] if self.lock else []


class Gpus:
    def __init__(self, devices: Devices, locks: GpuLocks | None = None) -> None:
        """With no `locks`, the devices are this process's alone."""
        self.devices = devices
        self.locks = locks
        self._users: list[GpuUser] = []
        # As of the last `look_at_host`.
        self._others: list[Share] = []

    def ask(self, user: "GpuUser", least: int, most: int) -> None:
        """Raises ConfigError, and changes nothing, if `least` would not fit even with no other worker on the host."""
        counts = {each: each.least for each in self._users} | {user: least}
        if self._place(counts, {}, {}, spread=False) is None:
            needs = " and ".join(f"{each.name} needs {count} x {each.size:g}" for each, count in counts.items())
            advice = "" if self.devices.names else _WITHOUT_A_GPU
            raise ConfigError(f"there are too few GPUs: {needs}, but the devices are {self.devices}{advice}")
        user.least, user.most, self._users = least, most, list(counts)
        self._divide()

    def look_at_host(self) -> None:
        if self.locks and (others := self.locks.of_others()) != self._others:
            self._others = others
            self._divide()

    async def watch_host(self) -> None:
        while True:
            # Starting a process looks again, and reports the error.
            with contextlib.suppress(OSError):
                self.look_at_host()
            await asyncio.sleep(_WATCH_SECONDS)

    def _divide(self) -> None:
        """Each user gets its least, if there is room. The rest goes to all in turn, until each has its most."""
        taken = self._taken_by_others()
        kept = {each: [*(Counter(each.in_use) & Counter(each.placements)).elements()] for each in self._users}
        counts = {each: each.least for each in self._users}
        if self._place(counts, {}, taken, spread=False) is None:
            counts = self._grow({each: min(each.least, len(kept[each])) for each in counts}, counts, taken)
        counts = self._grow(counts, {each: each.most for each in counts}, taken)
        # A process that has loaded stays where it is, unless the others do not fit around it.
        attempts = [(kept, True), (kept, False), ({}, True), ({}, False)]
        plans = (self._place(counts, keep, taken, spread=spread) for keep, spread in attempts)
        for each, placements in next(plan for plan in plans if plan is not None).items():
            each.placements = placements
            self._note_shortage(each)
        self.tell_users()

    def _grow(self, counts: _Counts, limits: _Counts, taken: Mapping[str, float]) -> _Counts:
        growing = list(counts)
        while growing:
            for each in list(growing):
                more = counts | {each: counts[each] + 1}
                if more[each] <= limits[each] and self._place(more, {}, taken, spread=False) is not None:
                    counts = more
                else:
                    growing.remove(each)
        return counts

    def _note_shortage(self, user: "GpuUser") -> None:
        before, user.shortage = user.shortage, ""
        if len(user.placements) < user.least:
            pids = [*map(str, sorted({share.pid for share in self._others}))]
            who = (
                f"processes {', '.join(pids)} of this host use" if pids[1:] else f"process {pids[0]} of this host uses"
            )
            used = [name for name in self.devices.names if any(name in share.devices for share in self._others)]
            user.shortage = f"{user.name} waits for a GPU, as {who} GPU {','.join(used)}"
        if user.shortage and not before:
            event(logging.WARNING, "gpu_waiting", user.shortage)
        elif before and not user.shortage:
            event(logging.INFO, "gpu_free", f"{user.name} has the GPUs that it waited for")

    def check_size(self, profile: str, size: float) -> None:
        if size > 1 and any(name.startswith("MIG-") for name in self.devices.names):
            raise ConfigError(f"profile {profile} has gpus={size:g}, but one process can use only one MIG device")

    def tell_users(self) -> None:
        for user in self._users:
            user.on_change()

    def has_room(self, placement: Placement, size: float) -> bool:
        loads = self._loads({user: user.in_use for user in self._users}, self._taken_by_others())
        return all(loads[name] + min(size, 1) <= _WHOLE for name in placement)

    def _taken_by_others(self) -> dict[str, float]:
        """A worker that loses a race locks too much for a moment, which must not drive out a running process."""
        own = self._loads({user: user.in_use for user in self._users}, {})
        return {
            name: min(sum(share.part for share in self._others if name in share.devices), 1 - load)
            for name, load in own.items()
        }

    def _loads(self, plan: _Plan, taken: Mapping[str, float]) -> dict[str, float]:
        loads = {name: taken.get(name, 0.0) for name in self.devices.names}
        for user, placements in plan.items():
            for placement in placements:
                for name in placement:
                    loads[name] += min(user.size, 1)
        return loads

    def _place(self, counts: _Counts, kept: _Plan, taken: Mapping[str, float], *, spread: bool) -> _Plan | None:
        """The largest go first: to the emptiest devices with `spread`, or else to the fullest that have room."""
        plan = {user: kept.get(user, [])[:count] for user, count in counts.items()}
        loads = self._loads(plan, taken)
        for user in sorted(counts, key=lambda user: -user.size):
            part, width = min(user.size, 1), math.ceil(user.size)
            while len(plan[user]) < counts[user]:
                free = [name for name, load in loads.items() if load + part <= _WHOLE]
                if len(free) < width:
                    return None
                placement = tuple(sorted(free, key=loads.__getitem__, reverse=not spread)[:width])
                # Without `spread`, the next would go to the same device, until that is full.
                copies = 1 if spread else min(counts[user] - len(plan[user]), _fit(loads[placement[0]], part))
                plan[user] += [placement] * copies
                for name in placement:
                    loads[name] += part * copies
        return plan


def _fit(load: float, part: float) -> int:
    return max(1, int((_WHOLE - load) / part))


def size_of(processes: int, size: float) -> float:
    """What so many processes of this size need together: a part of one device, or else whole ones."""
    if size >= 1:
        return processes * size
    return min(processes * size, 1) if processes <= _fit(0, size) else math.ceil(processes / _fit(0, size))


class GpuUser:
    def __init__(self, gpus: Gpus, name: str, size: float) -> None:
        """`size` is what one process needs: a part of one device, or a number of whole ones."""
        self.name = name
        self.size = size
        self.least = self.most = 0
        self.placements: list[Placement] = []
        self.in_use: list[Placement] = []
        # While other workers leave it fewer placements than its least, a clause that says so.
        self.shortage = ""
        # In a row, for each placement. A device may be broken or full, so the others are tried first.
        self.failed_starts: Counter[Placement] = Counter()
        # Called when the placements have changed, or a process of any user has gone.
        self.on_change: Callable[[], object] = lambda: None
        self._gpus = gpus

    @property
    def device_names(self) -> list[str]:
        return [name for name in self._gpus.devices.names if any(name in each for each in self.placements)]

    def ask(self, least: int, most: int) -> None:
        if (least, most) != (self.least, self.most):
            self._gpus.ask(self, least, most)

    def next_placement(self) -> Placement | None:
        """Where another process could start now, if anywhere."""
        free = self._free_placements()
        return min(free, key=lambda each: (self.failed_starts[each], self.in_use.count(each)), default=None)

    def take(self) -> Grant | None:
        """Takes the devices for another process. None if there is no room, and then `on_change` follows any news."""
        gpus, lock = self._gpus, None
        gpus.look_at_host()
        if (placement := self.next_placement()) is None:
            return None
        if gpus.locks:
            with contextlib.ExitStack() as undo:
                lock = gpus.locks.lock(placement, min(self.size, 1))
                undo.callback(gpus.locks.unlock, lock)
                # Another worker may have chosen the same devices at the same time.
                gpus.look_at_host()
                if placement not in self._free_placements():
                    return None
                undo.pop_all()
        self.in_use.append(placement)
        return Grant(placement, lock)

    def release(self, grant: Grant) -> None:
        """The process is gone, with all that it started."""
        self.in_use.remove(grant.placement)
        if self._gpus.locks and grant.lock:
            self._gpus.locks.unlock(grant.lock)
        self._gpus.tell_users()

    def _free_placements(self) -> list[Placement]:
        unused = Counter(self.placements) - Counter(self.in_use)
        return [placement for placement in unused if self._gpus.has_room(placement, self.size)]
