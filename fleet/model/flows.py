"""What a flow is made of, and its limits. `fleet.Step` builds these parts, and `client/flows.py` sends them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fleet.errors import PayloadTooLarge
from fleet.model.definitions import TaskDef
from fleet.model.records import State

MAX_STEPS = 1_000_000
# Of groups and on_failure within each other.
MAX_NESTING = 100
# Of tasks that return a flow, whose step returns a flow, and so on.
MAX_RETURNS = 10_000
# The arguments of all steps together.
MAX_BYTES = 256 * 1024 * 1024

# What a submitted flow has in place of a task's name. No task can have this name.
FLOW_TASK = "<flow>"
# No encoded value begins with this byte. A flow that a task returns does, and so does the stored result of a flow.
FLOW_MARK = 0xC1


def is_step(short_id: str) -> bool:
    return "~" in short_id


class Size(NamedTuple):
    """An empty group counts as a step."""

    steps: int
    bytes: int
    nesting: int

    def checked(self) -> "Size":
        if self.steps > MAX_STEPS:
            raise PayloadTooLarge(
                f"a flow may have {MAX_STEPS:,} steps; give each step more work, or have steps return flows"
            )
        if self.bytes > MAX_BYTES:
            raise PayloadTooLarge(
                f"the arguments of a flow's steps may take {MAX_BYTES >> 20} MiB together;"
                " store the data elsewhere, and pass where it is"
            )
        if self.nesting > MAX_NESTING:
            raise PayloadTooLarge(f"groups and on_failure may be nested {MAX_NESTING} deep")
        return self


@dataclass(slots=True)
class Call:
    """One job. With `takes_input`, the value before it goes in front of its arguments."""

    task: TaskDef
    # The job options, as the scripts take them.
    options: Mapping[str, object]
    headers: Mapping[str, str] | None
    key: str
    arguments: bytes
    takes_input: bool
    # The args and kwargs as they were given, for on_submit hooks.
    given: tuple[Sequence[Any], Mapping[str, Any]]


@dataclass(slots=True, repr=False, eq=False)
class Then:
    before: "Part"
    after: "Part"


@dataclass(slots=True, repr=False, eq=False)
class Group:
    parts: Sequence["Part"]
    return_exceptions: bool


@dataclass(slots=True, repr=False, eq=False)
class OnFailure:
    body: "Part"
    handler: Call


Part = Call | Then | Group | OnFailure


def in_order(part: Part) -> list[Part]:
    """The parts of a chain, none of which is a chain itself."""
    parts, unread = [], [part]
    while unread:
        if type(each := unread.pop()) is Then:
            unread += each.after, each.before
        else:
            parts.append(each)
    return parts


class Continuation:
    """The base class of `Step`, for the code that runs a task which returns one."""

    __slots__ = ()

    def _encode_for(self, task: TaskDef, depth: int) -> bytes:
        """The body of the report of a job that goes on as this flow. `depth` is how many flows that job is within."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class StepInfo:
    """A part of a flow. Only a "step" has a job, a profile and a task, and only the other kinds have children.

    A step is PENDING until its turn comes, and then RUNNING until the flow hears how it has ended. Its job says more.
    """

    kind: Literal["step", "chain", "group", "on_failure"]
    state: State
    job_id: str | None = None
    profile: str | None = None
    task: str | None = None
    # Those that were read, in order, out of `count`.
    children: tuple["StepInfo", ...] = ()
    count: int = 0
