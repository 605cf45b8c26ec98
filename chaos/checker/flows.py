"""A flow runs whole or not at all, each of its steps is queued once and in its turn, and it ends as it should."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from chaos import flow_plan
from chaos.checker.findings import Findings, Violation
from chaos.checker.tears import Tear
from chaos.flow_plan import Place
from chaos.records import Ending, Kind, Outcome, Record


@dataclass
class _Step:
    starts: list[Record] = field(default_factory=list)
    ends: dict[int, Record] = field(default_factory=dict)

    @property
    def last_end(self) -> Record | None:
        """The end of its newest attempt, which is the only one whose outcome Redis may take."""
        end = self.ends.get(max(start.token for start in self.starts))
        return end if end and end.detail != Ending.INTERRUPTED else None


class Flows:
    """`totals` has what flows must have added to each profile's totals, if each of their steps was queued once."""

    def __init__(self, records: Iterable[Record], tears: Sequence[Tear], findings: Findings) -> None:
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.attempts: Counter[str] = Counter()
        self.flows = 0
        self.steps = 0
        self._findings = findings
        self._torn_outcomes = {job for tear in tears for job in tear.ended}
        self._steps: defaultdict[int, defaultdict[int, _Step]] = defaultdict(lambda: defaultdict(_Step))
        self._outcomes: dict[int, Outcome | None] = {}
        self._shed: set[int] = set()
        for record in records:
            if record.number >= flow_plan.FIRST_NUMBER:
                self._see(record, Place.of(record.number))
        # A submit that raised Unavailable may have made a flow too. If it did, the flow ran.
        for flow in sorted({*self._outcomes, *self._steps}):
            self._judge(flow, dict(self._steps[flow]))

    def _see(self, record: Record, own: Place) -> None:
        if record.kind == Kind.START:
            self._steps[own.flow][own.place].starts.append(record)
        elif record.kind == Kind.END:
            self._steps[own.flow][own.place].ends[record.token] = record
        elif record.kind == Kind.ACCEPTED:
            self._outcomes[own.flow] = None
        elif record.kind == Kind.OUTCOME:
            self._outcomes[own.flow] = Outcome(record.detail)
        elif record.kind == Kind.SHED:
            self._shed.add(own.flow)
        elif record.kind == Kind.DAMAGED:
            self._add(
                Violation.DAMAGED, own, "has the wrong value" if own.place == flow_plan.WHOLE else "got the wrong value"
            )

    def _judge(self, flow: int, steps: dict[int, _Step]) -> None:
        whole, planned = Place(flow, flow_plan.WHOLE), flow_plan.steps_of(flow)
        expected = Outcome.FAILED if flow_plan.fails(flow) else Outcome.SUCCEEDED
        self.flows += 1
        self.steps += len(steps)
        self.totals[whole.profile].update(["submitted", expected.name.lower()])
        if flow in self._shed:
            self._add(Violation.OUTCOME, whole, "was refused, and ran")
        if missing := [place for place in planned if place not in steps or not steps[place].last_end]:
            self._add(Violation.LOST_FLOW, whole, f"has steps that never ran to their end: {missing}")
        elif not (outcome := self._outcomes.get(flow, expected)):
            self._add(Violation.LOST_FLOW, whole, "ran all its steps, and never ended")
        elif outcome != expected:
            self._add(Violation.OUTCOME, whole, f"has the outcome {outcome.name.lower()}")
        for place, step in steps.items():
            own = Place(flow, place)
            self.totals[own.profile].update(["submitted", "failed" if place == flow_plan.ABORT else "succeeded"])
            self.attempts[own.profile] += len(step.starts)
            if len({start.extra for start in step.starts}) > 1:
                self._add(Violation.STEP_REPEATED, own, "ran as two jobs")
            for before in planned[place]:
                self._check_order(own, min(start.time for start in step.starts), before, steps.get(before))

    def _check_order(self, own: Place, started: float, place: int, before: _Step | None) -> None:
        ends = [end for end in before.ends.values() if end.detail != Ending.INTERRUPTED] if before else []
        if not before or not any(end.time < started for end in ends):
            self._add(Violation.STEP_EARLY, own, f"started before step {place} had ended")
        elif (newest := max(before.starts, key=lambda start: start.token)).time > started and (
            newest.extra not in self._torn_outcomes
        ):
            self._add(Violation.STEP_REPEATED, Place(own.flow, place), f"ran again after step {own.place} had started")

    def _add(self, kind: Violation, own: Place, what: str) -> None:
        name = f"flow {own.flow}" if own.place == flow_plan.WHOLE else f"step {own.place} of flow {own.flow}"
        self._findings.add(kind, f"{own.profile}: {name} {what}")
