"""Shares out GPUs among several users, such as a worker's pools, so that none is given out twice.

Each user has placements, one for each process that it may start. A placement is the devices of one process. Together
they always fit, so no user waits for another's idle process. When the placements change, the processes that were
started before keep their devices until they are gone.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from fleet.errors import ConfigError
from fleet.util.gpu_devices import Devices

Placement = tuple[str, ...]
_Plan = dict["GpuUser", list[Placement]]

# Three thirds, or ten tenths, may add up to a little more than one.
_WHOLE = 1 + 1e-9

_WITHOUT_A_GPU = ". On a host with no GPU, remove gpus= from the profile, or choose other profiles with --profile"


class Gpus:
    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self._users: list[GpuUser] = []

    def ask(self, user: "GpuUser", least: int, most: int) -> None:
        """Gives the user at least so many placements, or raises ConfigError and changes nothing.

        What is left over goes to all users in turn, until each has its most.
        """
        wishes = {each: (each.least, each.most) for each in self._users} | {user: (least, most)}
        counts = {each: wish[0] for each, wish in wishes.items()}
        if self._place(counts, {}, spread=False) is None:
            needs = " and ".join(f"{each.name} needs {count} x {each.size:g}" for each, count in counts.items())
            advice = "" if self.devices.names else _WITHOUT_A_GPU
            raise ConfigError(f"there are too few GPUs: {needs}, but the devices are {self.devices}{advice}")
        growing = list(counts)
        while growing:
            for each in list(growing):
                more = counts | {each: counts[each] + 1}
                if more[each] <= wishes[each][1] and self._place(more, {}, spread=False) is not None:
                    counts = more
                else:
                    growing.remove(each)
        user.least, user.most, self._users = least, most, list(counts)
        # A process that has loaded stays where it is, unless the others do not fit around it.
        kept = {each: [*(Counter(each.in_use) & Counter(each.placements)).elements()] for each in counts}
        attempts = [(kept, True), (kept, False), ({}, True), ({}, False)]
        plan = next(filter(None, (self._place(counts, keep, spread=spread) for keep, spread in attempts)))
        for each, placements in plan.items():
            each.placements = placements
        self.tell_users()

    def check_size(self, profile: str, size: float) -> None:
        if size > 1 and any(name.startswith("MIG-") for name in self.devices.names):
            raise ConfigError(f"profile {profile} has gpus={size:g}, but one process can use only one MIG device")

    def tell_users(self) -> None:
        for user in self._users:
            user.on_change()

    def has_room(self, placement: Placement, size: float) -> bool:
        loads = self._loads({user: user.in_use for user in self._users})
        return all(loads[name] + min(size, 1) <= _WHOLE for name in placement)

    def _loads(self, plan: _Plan) -> dict[str, float]:
        loads = dict.fromkeys(self.devices.names, 0.0)
        for user, placements in plan.items():
            for placement in placements:
                for name in placement:
                    loads[name] += min(user.size, 1)
        return loads

    def _place(
        self, counts: Mapping["GpuUser", int], kept: Mapping["GpuUser", Sequence[Placement]], *, spread: bool
    ) -> _Plan | None:
        """The largest go first: to the emptiest devices with `spread`, or else to the fullest that have room."""
        plan = {user: list(kept.get(user, ())[:count]) for user, count in counts.items()}
        loads = self._loads(plan)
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
        """Where another process could start now, if anywhere. Whoever starts it adds that to `in_use`."""
        unused = Counter(self.placements) - Counter(self.in_use)
        free = [placement for placement in unused if self._gpus.has_room(placement, self.size)]
        return min(free, key=lambda each: (self.failed_starts[each], self.in_use.count(each)), default=None)

    def release(self, placement: Placement) -> None:
        """The process is gone, with all that it started."""
        self.in_use.remove(placement)
        self._gpus.tell_users()
