"""The violations of one run: all are counted, and the first few of each kind are kept."""

from collections import Counter
from enum import StrEnum

_EXAMPLES = 3


class Violation(StrEnum):
    BUDGET = "over budget"
    KEY_CAP = "over a key's cap"
    QUOTA = "over a quota"
    DEBT = "unpaid debt"
    BATCH = "batch too large"
    LOST = "lost job"
    LOST_VALUE = "lost result"
    DAMAGED = "damaged value"
    STALE = "stale outcome"
    OUTCOME = "wrong outcome"
    DOUBLE = "doubled job"
    COUNT = "wrong count"
    EARLY = "early start"
    WINDOW_ORDER = "window out of order"
    LOST_ITEM = "lost item"
    LOST_FLOW = "lost flow"
    STEP_REPEATED = "repeated step"
    STEP_EARLY = "early step"
    STREAM = "wrong stream"
    CHECKPOINT = "lost checkpoint"
    INHERITED = "inherited context"
    RESERVATION = "late reserved job"
    UNLOGGED = "unlogged failure"
    CROWDED_OUT = "crowded out"
    LARGE_RECORD = "payload in a script"
    SLOT_KEPT = "slot kept"
    SLOT_LEFT = "slot left"
    KEY_LEFT = "key left"
    PROCESS_LEFT = "process left"
    EXIT = "program failed"
    STALL = "no progress"
    GROWTH = "memory grows"


class Findings:
    def __init__(self) -> None:
        self.counts: Counter[Violation] = Counter()
        self.examples: dict[Violation, list[str]] = {}

    def add(self, kind: Violation, evidence: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= _EXAMPLES:
            self.examples.setdefault(kind, []).append(evidence)
