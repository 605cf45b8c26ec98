"""How many slots and children one consumer has, given its profile, its operator's wish, the budget and the GPUs."""

from fleet.executor.gpus import GpuUser
from fleet.model.definitions import ProfileDef
from fleet.util.host import cpu_count

_SHARED_SLOTS = 32
_MOST_ADAPTIVE_SLOTS = 1000


def children_for(profile: ProfileDef, slots: int | None, budget: int) -> tuple[int, int]:
    """The fewest children that will do, and the most that are of use. With `slots` None, the worker chooses."""
    least = max(1, profile.settings.warm)
    if profile.executor != "process":
        return (0, 0) if slots == 0 else (least, least)
    return (least, max(least, budget)) if slots is None else (slots, slots)


class Sizing:
    """Making it, or resizing it, raises ConfigError if the children would not fit on the GPUs."""

    def __init__(self, profile: ProfileDef, gpus: GpuUser | None, slots: int | None) -> None:
        self._profile = profile
        self._gpus = gpus
        self._budget = profile.settings.budget
        # An adaptive budget can only find a capacity that the workers have the slots to reach. They do not follow its
        # changes either, or each test of a lower budget would end children.
        self._adaptive_max = profile.settings.adaptive.max if profile.settings.adaptive else 0
        if profile.executor == "process":
            self._suitable: int = max(cpu_count(), profile.settings.warm)
        elif profile.own_executor:
            self._suitable = getattr(profile.own_executor, "slots", _SHARED_SLOTS)
        else:
            self._suitable = max(_SHARED_SLOTS, min(self._adaptive_max, _MOST_ADAPTIVE_SLOTS))
        self.resize(slots)

    def resize(self, slots: int | None) -> None:
        """With None, the slots follow the budget, up to what suits the executor."""
        if self._gpus:
            self._gpus.ask(*children_for(self._profile, slots, self._budget))
        self.chosen = slots
        self.update()

    def follow(self, budget: int) -> bool:
        """Takes the budget in force, and returns whether that matters."""
        if (budget := max(budget, self._adaptive_max)) == self._budget:
            return False
        self._budget = budget
        self.resize(self.chosen)
        return True

    def update(self) -> None:
        """Call it when another consumer or worker may have taken GPUs from this one, or left it some."""
        gpus, suitable = self._gpus, self._suitable
        wanted = self._budget if self.chosen is None else self.chosen
        if gpus and self._profile.executor == "process":
            # Other workers of the host may leave it no device. One slot keeps it asking for jobs, for when they go.
            suitable = max(1, len(gpus.placements))
            self.slots = min(wanted, suitable)
        else:
            self.slots = min(wanted, suitable) if self.chosen is None else wanted
        # A higher budget may give it more slots, up to this.
        self.most_slots = self.chosen or suitable + bool(gpus and suitable >= self._budget)
        least, most = children_for(self._profile, self.chosen, self._budget)
        self.children = max(least, min(most, self.slots))
        self.warm = min(self._profile.settings.warm, self.children)
