"""What flows must do, as plain Python. It is told when jobs are queued and how they end, and knows no messages."""

from dataclasses import dataclass, field

from fleet import TaskFailed

FAILURES = {"failed", "expired", "cancelled"}


@dataclass(eq=False)
class Part:
    children: list = field(default_factory=list)
    # The part that it is in, or the job whose flow it is.
    parent: "Part | None" = field(default=None, repr=False)

    def __post_init__(self):
        for child in self.children:
            child.parent = self

    def parts(self):
        """Itself and all that is in it, without the flows that its jobs have returned."""
        return [self, *(part for child in self.children for part in child.parts())]

    def jobs(self):
        return [part for part in self.parts() if isinstance(part, Job)]

    def owner(self):
        """The job whose flow it is in."""
        return self.parent if self.parent is None or isinstance(self.parent, Job) else self.parent.owner()

    def owners(self):
        return [owner, *owner.owners()] if (owner := self.owner()) else []

    def is_absorbed(self):
        return bool(self.parent) and (isinstance(self.parent, LenientGroup) or self.parent.is_absorbed())

    def has_ever_failed(self):
        return any(FAILURES & set(job.outcomes) for job in self.jobs())

    def may_start(self, child):
        return True

    def is_due(self):
        return self.parent is None or (self.parent.may_start(self) and self.parent.is_due())

    def is_failure(self, value):
        """Whether the value says that a job in here has failed."""
        jobs = [each for job in self.jobs() for each in job.family()]
        return isinstance(value, TaskFailed) and any(
            FAILURES & set(job.outcomes) for job in jobs if job.id == value.job_id
        )


@dataclass(eq=False)
class Job(Part):
    """A step, or the job of a flow that was submitted."""

    name: str = ""
    profile: str = ""
    # What its task returns, unless that is a flow.
    value: str = field(default="", repr=False)
    takes_value: bool = False
    options: dict = field(default_factory=dict)
    # The flow that it is, or goes on as.
    flow: Part | None = field(default=None, repr=False)
    id: str = ""
    times_queued: int = 0
    is_unfinished: bool = False
    is_forgotten: bool = False
    outcomes: list = field(default_factory=list)
    was_asked_to_cancel: bool = False
    was_retried: bool = False
    # How often it, or any job in it, has been retried.
    retries: int = 0

    @property
    def short_id(self):
        return self.id.partition(":")[2]

    @property
    def outcome(self):
        return self.outcomes[-1] if self.outcomes and not self.is_unfinished else None

    @property
    def is_handler(self):
        return isinstance(self.parent, OnFailure) and self.parent.children[1] is self

    @property
    def top(self):
        return [self, *self.owners()][-1]

    def go_on_as(self, flow):
        self.flow = flow
        if flow:
            flow.parent = self

    def family(self):
        return [self, *(each for job in (self.flow.jobs() if self.flow else ()) for each in job.family())]

    def may_start(self, child):
        return self.times_queued > 0

    def is_abandoned(self):
        """A flow around it is gone, or has been replaced by a later run of the task that returned it."""
        owner = self.owner()
        return bool(owner) and (owner.is_forgotten or self not in owner.family() or owner.is_abandoned())

    def has_been_stopped(self):
        """A flow around it has been cancelled, or has expired or gone."""
        return self.is_abandoned() or any(
            each.was_asked_to_cancel or {"cancelled", "expired"} & set(each.outcomes) for each in self.owners()
        )

    def may_lack_value(self):
        """A dead letter can be retried after its flow has gone on without it."""
        return self.has_been_stopped() or (self.times_queued > 1 and (self.is_handler or self.is_absorbed()))

    def note_queued(self):
        self.times_queued, self.is_unfinished, self.is_forgotten = self.times_queued + 1, True, False

    def note_retry(self):
        # The retry of a step may reach its flow once that has been stopped. Then the flow is retried too.
        self.top.retries += 2 if self.parent else 1
        self.was_retried = True

    def note_outcome(self, outcome):
        self.outcomes.append(outcome)
        self.is_unfinished = False

    def check_queued(self):
        earlier = self.outcomes if self.is_unfinished else self.outcomes[:-1]
        assert self.is_due(), f"{self} is queued before its turn"
        assert self.times_queued <= 1 + self.top.retries, f"{self} is queued twice"
        assert self.is_handler or "succeeded" not in earlier, f"{self} had finished, and is repeated"
        if self.is_handler and not self.top.retries:
            running = [job for job in self.parent.children[0].jobs() if job.is_unfinished]
            assert not running, f"{self} has not waited for {running}"

    def check_outcome(self):
        if self.outcome == "cancelled":
            assert self.was_asked_to_cancel or self.has_been_stopped(), f"{self} is cancelled for no reason"
        elif self.outcome == "expired":
            assert "deadline" in self.options or self.has_been_stopped(), f"{self} expires for no reason"

    def takes(self, value):
        before = self.parent.children[self.parent.children.index(self) - 1]
        if not self.is_handler:
            return before.gives(value)
        return before.is_failure(value) or (isinstance(value, TaskFailed) and self.has_been_stopped())

    def gives(self, value):
        return "succeeded" in self.outcomes and (self.flow.gives(value) if self.flow else value == self.value)

    def state(self):
        """What has come of a part by now: "succeeded", "failed", or None while some of it has yet to run."""
        return "failed" if self.outcome in FAILURES else self.outcome

    def check_stopped(self):
        """For a flow, once every message has arrived."""
        going_on = [job for job in self.flow.jobs() if job.is_unfinished]
        if self.is_forgotten:
            assert not going_on, f"{self} is gone, and its steps go on"
        elif self.outcome in ("cancelled", "expired"):
            # A dead letter that is retried runs, whatever has become of its flow.
            unasked = [job for job in going_on if not any(each.was_retried for each in job.family())]
            assert all(job.is_handler and self.outcome == "expired" for job in unasked), f"steps of {self} go on"

    def check_ended(self):
        """For a flow, once nothing is left to do."""
        assert not any(job.is_unfinished for job in self.family()), f"{self} hangs"
        if self.is_forgotten or self.is_abandoned():
            return
        if self.outcome in ("succeeded", "failed"):
            assert self.flow.state() == self.outcome, f"{self} has the wrong outcome, or has left steps out"
        for part in self.flow.parts() if self.outcome == "expired" else ():
            if isinstance(part, OnFailure) and part.needs_handler():
                assert part.children[1].times_queued, f"{self} has expired without {part.children[1]}"


class Chain(Part):
    def may_start(self, child):
        place = self.children.index(child)
        return place == 0 or self.children[place - 1].state() == "succeeded"

    def gives(self, value):
        return self.children[-1].gives(value)

    def state(self):
        return next((state for child in self.children if (state := child.state()) != "succeeded"), "succeeded")


class Group(Part):
    def gives(self, value):
        is_as_long = isinstance(value, list) and len(value) == len(self.children)
        return is_as_long and all(map(self.has_member, self.children, value))

    def has_member(self, child, value):
        return child.gives(value)

    def state(self):
        states = {child.state() for child in self.children}
        return None if None in states else "failed" if "failed" in states else "succeeded"


class LenientGroup(Group):
    """It may have taken a failure as a value before that step was retried."""

    def has_member(self, child, value):
        return child.gives(value) or child.is_failure(value)

    def state(self):
        is_over = [child.state() or (self.owner().top.retries and child.has_ever_failed()) for child in self.children]
        return "succeeded" if all(is_over) else None


class OnFailure(Part):
    def may_start(self, child):
        body = self.children[0]
        return child is body or body.has_ever_failed() or child.has_been_stopped()

    def needs_handler(self):
        body = self.children[0]
        return any(job.times_queued for job in body.jobs()) and body.state() != "succeeded"

    def gives(self, value):
        return self.children[0].gives(value)

    def state(self):
        body, handler = self.children
        return None if body.state() == "failed" and not handler.outcome else body.state()
