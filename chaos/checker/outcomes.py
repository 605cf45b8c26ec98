"""No accepted job is lost: each has one outcome, which is its last attempt's, and Fleet's totals agree."""

from array import array
from collections import Counter
from collections.abc import Mapping

from chaos.checker.findings import Findings, Violation
from chaos.checker.tears import TornWrites
from chaos.records import Ending, Kind, Outcome, Record

STATES = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.EXPIRED, Outcome.CANCELLED)
_ENDING_BEHIND = {Outcome.SUCCEEDED: Ending.RETURNED, Outcome.FAILED: Ending.ABORTED}
_OUTCOME_OF = {int(ending): outcome for outcome, ending in _ENDING_BEHIND.items()}
_COUNTED_AS: dict[int, int] = {Outcome.VALUE_GONE: Outcome.SUCCEEDED, Outcome.CRASHED: Outcome.FAILED}
# The default of `max_crashes` is 3, and one of those attempts may die before it has written anything.
_STARTS_TO_CRASH = 2
_UNREAD, _READ = 1, 2
# Redis's clock is not the monotonic one, and it rounds to milliseconds.
_CLOCK_TOLERANCE = 0.05


class Outcomes:
    """Holds 24 bytes for each job, in arrays indexed by its number."""

    def __init__(self, name: str, torn: TornWrites, findings: Findings) -> None:
        self.jobs = 0
        self.attempts = 0
        self._name = name
        self._torn = torn
        self._findings = findings
        self._accepted, self._outcome, self._ending, self._starts = (array("B") for _ in range(4))
        self._id, self._newest, self._reported = array("I"), array("q"), array("q")
        self._due: dict[int, float] = {}
        self._cancelled: set[int] = set()
        self._may_expire: set[int] = set()
        self._streamed: set[int] = set()
        # How an earlier attempt ended, for the few jobs that were started again after one had run to its end.
        self._earlier: dict[int, int] = {}

    def see(self, record: Record) -> None:
        kind, number = record.kind, record.number
        if number >= len(self._id):
            small = self._accepted, self._outcome, self._ending, self._starts
            for column in (*small, self._id, self._newest, self._reported):
                column.frombytes(bytes((number + 4096 - len(column)) * column.itemsize))
        if kind == Kind.START:
            self._start(record)
        elif kind == Kind.END and record.token == self._newest[number]:
            self._ending[number] = record.detail
        elif kind == Kind.ACCEPTED:
            self.jobs += 1
            self._accepted[number] = _READ if record.detail else _UNREAD
            self._identify(record)
        elif kind == Kind.OUTCOME:
            if self._outcome[number]:
                self._add(Violation.OUTCOME, number, "has two outcomes")
            self._outcome[number], self._reported[number] = record.detail, record.token
        elif kind == Kind.DUE:
            self._due[number] = record.time + record.extra / 1000
        elif kind == Kind.CANCEL:
            self._cancelled.add(number)
        elif kind == Kind.MAY_EXPIRE:
            self._may_expire.add(number)
        elif kind == Kind.READ_ALL:
            self._streamed.add(number)
        elif kind == Kind.DAMAGED:
            self._add(Violation.DAMAGED, number, "had an argument or a result that is not what was sent")

    def finish(self, totals: Mapping[str, int]) -> None:
        seen: Counter[int | None] = Counter()
        for number, accepted in enumerate(self._accepted):
            if accepted == _READ:
                self._judge(number)
                seen[_COUNTED_AS.get(self._outcome[number], self._outcome[number])] += 1
            # A submit that raised Unavailable may have made a job too. If it did, the job ran.
            elif accepted or self._newest[number]:
                ending = self._ending[number]
                if not ending and number in self._earlier and self._torn.excuse_rerun(self._id[number]):
                    ending = self._earlier[number]
                seen[outcome := _OUTCOME_OF.get(ending)] += 1
                if not outcome:
                    self._add(Violation.LOST, number, "has no last attempt that ran to its end")
        shown = {"submitted": seen.total(), **{each.name.lower(): seen[each] for each in STATES}}
        self._torn.check_totals(totals, shown)

    def _start(self, record: Record) -> None:
        number = record.number
        self.attempts += 1
        self._starts[number] = min(self._starts[number] + 1, _STARTS_TO_CRASH)
        self._identify(record)
        if record.token == self._newest[number]:
            self._add(Violation.DOUBLE, number, f"ran twice under token {record.token}")
        elif record.token > self._newest[number]:
            if self._ending[number]:
                self._earlier[number] = self._ending[number]
            self._newest[number], self._ending[number] = record.token, Ending.INTERRUPTED
        if (early := self._due.pop(number, 0) - record.time) > _CLOCK_TOLERANCE:
            self._add(Violation.EARLY, number, f"started {early:.3f} s before its delay was over")

    def _identify(self, record: Record) -> None:
        if self._id[record.number] not in (0, record.extra):
            self._add(Violation.DOUBLE, record.number, "was submitted once, and has two ids")
        self._id[record.number] = record.extra

    def _judge(self, number: int) -> None:
        newest, reported = self._newest[number], self._reported[number]
        if not self._outcome[number]:
            self._add(Violation.LOST, number, "was accepted, and never ended")
        elif (outcome := Outcome(self._outcome[number])) == Outcome.NOT_FOUND:
            self._add(Violation.LOST, number, "was accepted, and then Redis did not know it")
        elif outcome == Outcome.VALUE_GONE:
            if number not in self._streamed:
                self._add(Violation.LOST_VALUE, number, "succeeded, and its value was gone before anybody had read it")
        elif 0 < reported < newest:
            if not self._torn.excuse_rerun(self._id[number]):
                what = f"has the outcome of lease {reported}, though lease {newest} ran it too"
                self._add(Violation.STALE, number, what)
        elif outcome == Outcome.CANCELLED:
            if number not in self._cancelled:
                self._add(Violation.OUTCOME, number, "was cancelled, and nobody asked for that")
        elif outcome == Outcome.EXPIRED:
            if number not in self._may_expire:
                self._add(Violation.OUTCOME, number, "expired long before any deadline")
        elif outcome == Outcome.CRASHED:
            if self._starts[number] < _STARTS_TO_CRASH:
                self._add(Violation.OUTCOME, number, "failed for its crashes, and had hardly started")
        elif reported != newest or self._ending[number] != _ENDING_BEHIND.get(outcome):
            self._add(Violation.OUTCOME, number, f"{outcome.name.lower()}, which is not what its last attempt did")

    def _add(self, kind: Violation, number: int, what: str) -> None:
        self._findings.add(kind, f"{self._name}: job {number} {what}")
