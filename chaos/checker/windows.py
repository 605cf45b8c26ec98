"""A key's windows run strictly in order, never change, and together hold each accepted item once."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from chaos.checker.findings import Findings, Violation
from chaos.checker.freezes import Excuses
from chaos.checker.tears import TornWrites
from chaos.records import Ending, Kind, Record

Items = list[tuple[int, int]]
"""Each item, and whether it is overlap."""


@dataclass
class _Key:
    added: int = 0
    delivered: int = 0
    # The latest window, its leases, and whether an attempt at it has returned.
    ref: int | None = None
    items: Items = field(default_factory=list)
    tokens: set[int] = field(default_factory=set)
    done: bool = True


class Windows:
    def __init__(self, name: str, excuses: Excuses, torn: TornWrites, findings: Findings) -> None:
        self.jobs = 0
        self.attempts = 0
        self._name = name
        self._excuses = excuses
        self._torn = torn
        self._findings = findings
        self._keys: defaultdict[int, _Key] = defaultdict(_Key)
        self._opening: tuple[Record, Items] | None = None

    def see(self, record: Record, now: float) -> None:
        if record.kind == Kind.START:
            self.attempts += 1
            self._opening = record, []
        elif record.kind == Kind.ITEM and self._opening:
            start, items = self._opening
            items.append((record.number, record.detail))
            if len(items) == record.extra:
                self._run(start, items, now)
        elif record.kind == Kind.END:
            key = self._keys[record.key]
            key.done = key.done or (record.token in key.tokens and record.detail == Ending.RETURNED)
        elif record.kind == Kind.ADDED:
            self._keys[record.key].added = record.number
        elif record.kind == Kind.DAMAGED:
            self._add(Violation.DAMAGED, record.key, f"got an item {record.number} that is not what was sent")

    def finish(self, totals: Mapping[str, int]) -> None:
        for name, key in self._keys.items():
            if key.delivered < key.added:
                self._add(Violation.LOST_ITEM, name, f"accepted {key.added} items, and delivered {key.delivered}")
            elif not key.done:
                self._add(Violation.LOST_ITEM, name, "never finished its last window")
        self._torn.check_totals(totals, {"submitted": self.jobs, "succeeded": self.jobs})

    def _run(self, start: Record, items: Items, now: float) -> None:
        key, numbers = self._keys[start.key], [number for number, _ in items]
        if start.extra == key.ref:
            key.tokens.add(start.token)
            if items != key.items:
                self._add(Violation.WINDOW_ORDER, start.key, f"had a window change to {numbers} at {now:.3f}")
            return
        if numbers[-1] < key.delivered and self._excuses.cover(start, now):
            return
        first = key.delivered - sum(overlap for _, overlap in items)
        if not key.done:
            self._add(Violation.WINDOW_ORDER, start.key, f"moved on at {now:.3f} from a window that had not succeeded")
        if numbers != list(range(first, first + len(items))):
            kind = Violation.LOST_ITEM if numbers[-1] >= first + len(items) else Violation.WINDOW_ORDER
            self._add(kind, start.key, f"got {numbers} at {now:.3f}, when item {key.delivered} was next")
        self.jobs += 1
        key.ref, key.items, key.tokens, key.done = start.extra, items, {start.token}, False
        key.delivered = max(key.delivered, max(numbers) + 1)

    def _add(self, kind: Violation, key: int, what: str) -> None:
        self._findings.add(kind, f"{self._name}: key {key} {what}")
