"""One frame of `fleet top`, fitted to the terminal.

All text goes to Rich as Text, never as a str, so that no task's name or error is read as markup.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import Console, ConsoleOptions
from rich.text import Text

from fleet.admin.findings import Severity, findings
from fleet.cli.status import unlisted_facts
from fleet.cli.top.snapshot import ProfileRow, Snapshot
from fleet.cli.top.table import Column, Section, amount, cell, duration
from fleet.model.metrics import ProfileMetrics
from fleet.model.records import JobInfo

_BAR = 8
_STATES = {"active": "green", "loading": "yellow", "draining": "yellow", "paused": "yellow"}
_SEVERITIES = {Severity.PROBLEM: "red", Severity.WARNING: "yellow", Severity.LIMIT: "cyan", Severity.NOTE: "dim"}


class Frame:
    def __init__(self, title: str) -> None:
        self.title = title
        # The last snapshot that could be read, and why there is no newer one.
        self.snapshot: Snapshot | None = None
        self.error: str | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield from self.lines(options.max_width, console.height, options.ascii_only)

    def lines(self, width: int, height: int | None, ascii_only: bool) -> list[Text]:
        lines = list(self._heading(live=height is not None))
        sections = [each for each in _sections(self.snapshot, ascii_only) if each.rows] if self.snapshot else []
        lines_left = None if height is None else height - len(lines)
        for section, rows in zip(sections, _rows_for_each(sections, lines_left), strict=True):
            for line in [Text(), *section.lines(width, rows, ascii_only)] if rows else ():
                lines.append(Text(line.plain, "dim") if self.error else line)
        for line in lines:
            line.rstrip()
            line.truncate(width, overflow="crop" if ascii_only else "ellipsis")
        return lines

    def _heading(self, live: bool) -> Iterator[Text]:
        snapshot = self.snapshot
        at = f"  {snapshot.at:%H:%M:%S} UTC" if snapshot else ""
        yield Text.assemble(("fleet top  ", "bold cyan"), cell(self.title), (at + "  q to quit" * live, "dim"))
        if self.error:
            yield cell(f"Cannot read Redis; trying again.{' This is the last that was seen.' * bool(snapshot)}", "red")
            yield cell(self.error, "red")
        elif snapshot is None:
            yield Text("Connecting.", "dim")
        elif not (snapshot.profiles or snapshot.unreadable):
            yield Text("No profiles yet. A worker declares them.")
        elif not any(row.published for row in snapshot.profiles):
            yield Text("Run `fleet coordinator` to see waits and desired workers too.", "dim")


def _rows_for_each(sections: Sequence[Section], lines_left: int | None) -> list[int]:
    """Every section gets one row. The first then gets up to half of what is left, and then they take turns."""
    if lines_left is None or not sections:
        return [len(section.rows) for section in sections]
    shares = [0] * len(sections)
    each = list(range(len(sections)))
    for index in each + [0] * ((lines_left - 3 * len(each)) // 2) + each * lines_left:
        # A first row comes with a blank line and a header.
        cost = 1 if shares[index] else 3
        if shares[index] < len(sections[index].rows) and cost <= lines_left:
            shares[index] += 1
            lines_left -= cost
    return shares


def _sections(snapshot: Snapshot, ascii_only: bool) -> list[Section]:
    profiles = [row.metrics for row in snapshot.profiles]
    notes = [[cell(name, "bold"), cell(f"cannot be read: {why}", "red")] for name, why in snapshot.unreadable.items()]
    notes += [[cell(profile.name, "bold"), text] for profile in profiles if (text := _notes(profile))]
    workers = [
        [
            *(cell(w.name), cell(w.profile + (f"/{w.domain}" if w.domain else ""))),
            *(cell(w.state, _STATES.get(w.state, "")), cell(f"{w.running}/{w.slots}"), cell(w.executor, "dim")),
        ]
        for w in snapshot.workers
    ]
    running = [
        [cell(job.id, "dim"), cell(job.task), _ago(job.started_at, snapshot), _progress(job, ascii_only)]
        for job in snapshot.running
    ]
    dead = [
        [cell(job.id, "dim"), cell(job.task), _ago(job.finished_at, snapshot), _error(job)] for job in snapshot.dead
    ]
    task = Column("TASK", widest=24)
    return [
        _profiles(snapshot.profiles, ascii_only),
        Section([Column("NOTES", widest=24), Column("")], notes),
        Section(
            [
                Column("WORKER"),
                Column("PROFILE"),
                Column("STATE"),
                Column("BUSY", True),
                Column("EXECUTOR", drop_rank=1),
            ],
            workers,
        ),
        Section(
            [Column("RUNNING"), task, Column("FOR", True), Column("PROGRESS")],
            running,
            sum(profile.running_jobs for profile in profiles),
        ),
        Section(
            [Column("DEAD LETTER"), task, Column("AGO", True), Column("ERROR")],
            dead,
            sum(profile.dead for profile in profiles),
        ),
    ]


def _profiles(rows: Sequence[ProfileRow], ascii_only: bool) -> Section:
    known = any(row.published for row in rows)
    columns = [
        *(Column("PROFILE", widest=24), Column("SLOTS", True), Column("", drop_rank=1), Column("QUEUED", True)),
        *(Column("DELAYED", True, drop_rank=3), Column("DONE/S", True), Column("OK", True, drop_rank=4)),
        *(Column("FAILED", True, drop_rank=2), Column("EXPIRED", True, drop_rank=6)),
        *(Column("SHED", True, drop_rank=6), Column("DEAD", True, drop_rank=5), Column("WORKERS", True)),
    ]
    timings = [
        Column("WAIT P95", True, drop_rank=1),
        Column("RUN P95", True, drop_rank=7),
        Column("OLDEST", True, drop_rank=8),
    ]
    return Section(columns + timings * known, [_profile(row, known, ascii_only) for row in rows])


def _profile(row: ProfileRow, with_timings: bool, ascii_only: bool) -> list[Text]:
    p = row.metrics
    workers = cell(str(p.workers))
    if row.published:
        desired = row.published.desired_in_all_domains
        workers.append(f" of {desired}", "dim" if desired == p.workers else "yellow")
    recent = [row.published.recent_duration(name) if row.published else None for name in ("queue_p95", "call_p95")]
    timings = [*recent, p.oldest_waiting or None]
    return [
        *(cell(p.name, "bold"), cell(f"{p.in_flight}/{p.budget}")),
        _bar(p.in_flight / p.budget, "yellow" if p.in_flight >= p.budget else "green", ascii_only),
        *(amount(p.queued, "yellow"), amount(p.delayed), amount(row.rate), amount(p.succeeded)),
        *(amount(p.failed, "red"), amount(p.expired, "red"), amount(p.shed, "red"), amount(p.dead, "red"), workers),
        *(duration(seconds) for seconds in timings if with_timings),
    ]


def _notes(profile: ProfileMetrics) -> Text:
    notes = [cell(finding.brief, _SEVERITIES[finding.severity]) for finding in findings(profile)]
    return Text("; ").join(notes + [cell(fact, "dim") for fact in unlisted_facts(profile)])


def _bar(share: float, style: str, ascii_only: bool) -> Text:
    full, empty = "#." if ascii_only else "■·"
    filled = _BAR if share >= 1 else min(_BAR - 1, max(1, round(share * _BAR))) if share > 0 else 0
    return Text.assemble((full * filled, style), (empty * (_BAR - filled), "dim"))


def _ago(then: datetime | None, snapshot: Snapshot) -> Text:
    return duration(max(0, (snapshot.at - then).total_seconds()) if then else None)


def _progress(job: JobInfo, ascii_only: bool) -> Text:
    if job.progress is None:
        return Text()
    done, total = job.progress
    return _bar(done / total, "cyan", ascii_only).append(f" {done:g} of {total:g}") if total else Text(f"{done:g}")


def _error(job: JobInfo) -> Text:
    return cell(f"{job.error.type}: {job.error.message}"[:500] if job.error else job.state, "red")
