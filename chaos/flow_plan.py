"""The flows of a run: which steps each has, and what each step must be given. All follows from the flow's number.

    opening ─▶ split ─▶ 8 parts  ─▶ join ─┐
    lead-in ─▶ abort, and its handler ────┼─▶ closing
    an empty group ───────────────────────┘

`split` returns the parts and the join as a flow of their own, and `closing` is given the failure as a value. One flow
in eight has no group: `abort` comes after `join`, and fails the flow.
"""

import zlib
from typing import Any, NamedTuple

# On a Cluster, each of these begins on another shard.
FLOW_PROFILES = ("threads", "coroutines", "flows")

OPENING, SPLIT, JOIN, LEAD_IN, ABORT, HANDLER, CLOSING = range(7)
PARTS = range(7, 15)
# The place of the flow's own job.
WHOLE = 15
PLACES = 16
# In the records, the numbers from here on belong to flows.
FIRST_NUMBER = 2**31

# A value travels with its message, stays in its step's outcome, or is stored there as a blob.
_SIZES = (*[8] * 12, 400, 600, 5000, 40_000)


class Place(NamedTuple):
    """One job of one flow."""

    flow: int
    place: int

    @classmethod
    def of(cls, number: int) -> "Place":
        return cls(*divmod(number - FIRST_NUMBER, PLACES))

    @property
    def number(self) -> int:
        return FIRST_NUMBER + self.flow * PLACES + self.place

    @property
    def profile(self) -> str:
        # A flow lives with its first step.
        place = OPENING if self.place == WHOLE else self.place
        return FLOW_PROFILES[zlib.crc32(f"{self.flow} {place}".encode()) % len(FLOW_PROFILES)]

    @property
    def value(self) -> str:
        dice = zlib.crc32(self.number.to_bytes(4))
        return f"{dice:08x}" * (_SIZES[dice % len(_SIZES)] // 8)

    @property
    def argument(self) -> Any:
        """What it must be given. A failure stands as its type."""
        if self.place == JOIN:
            return [Place(self.flow, part).value for part in PARTS]
        if self.place == CLOSING:
            return [Place(self.flow, JOIN).value, "Abort", []]
        if self.place == HANDLER:
            return "Abort"
        before = steps_of(self.flow)[self.place]
        return Place(self.flow, before[0]).value if before and self.place not in PARTS else None


def fails(flow: int) -> bool:
    return flow // 2 % 8 == 7


def steps_of(flow: int) -> dict[int, tuple[int, ...]]:
    """Each step, with those that must have ended before it starts."""
    steps = {OPENING: (), SPLIT: (OPENING,), **dict.fromkeys(PARTS, (SPLIT,)), JOIN: (*PARTS,)}
    if fails(flow):
        return steps | {ABORT: (JOIN,), HANDLER: (ABORT,)}
    return steps | {LEAD_IN: (), ABORT: (LEAD_IN,), HANDLER: (ABORT,), CLOSING: (JOIN, HANDLER)}
