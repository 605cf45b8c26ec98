"""Plans that outline a flow for a person to read, and that find the flow of a step."""

from collections import Counter
from dataclasses import dataclass, field

from fleet.admin.listing import one_of_many
from fleet.client.backend import Backend
from fleet.errors import NewerFormat, Unavailable, UnknownProfile
from fleet.model.flows import StepInfo, is_step
from fleet.model.records import JobInfo, State
from fleet.store import flow_nodes, flow_trees, jobs, profiles
from fleet.transport.plans import Plan

# Of the parts that have no failure in them, an outline has this many a node, and about this many in all.
_MOST_CHILDREN, _MOST_PARTS = 10, 200
_MOST_LEVELS = 60


@dataclass
class Outline:
    """A part of a flow. The one child of a step is the flow that it has returned."""

    part: StepInfo
    # A step's job, from its turn until its outcome is forgotten.
    job: JobInfo | None = None
    children: list["Outline"] = field(default_factory=list)
    # The children that are left out, by state.
    left_out: Counter[State] = field(default_factory=Counter)

    @property
    def state(self) -> State:
        """The flow knows only that a step is under way, or that it did not succeed."""
        return self.job.state if self.job and self.part.state is not State.SUCCEEDED else self.part.state


def outline_flow(backend: Backend, job_id: str, *, whole: bool) -> Plan[Outline | None]:
    """None if the job is no flow. Every step that has failed is in it, and with `whole` so are all the others."""
    if not (tree := (yield from _read_tree(backend, job_id))):
        return None
    return (yield from _Outliner(backend, whole).outline(tree, 0))


def _read_tree(backend: Backend, job_id: str) -> Plan[StepInfo | None]:
    profile, _, short_id = job_id.partition(":")
    return flow_trees.read(backend.keys(profile), short_id, None)


def _has_failure(part: StepInfo) -> bool:
    return part.state is State.FAILED or any(map(_has_failure, part.children))


class _Outliner:
    def __init__(self, backend: Backend, whole: bool) -> None:
        self._backend = backend
        self._whole = whole
        self._parts = 0
        self._unavailable: set[str] = set()

    def outline(self, part: StepInfo, level: int) -> Plan[Outline]:
        outline, children = Outline(part), part.children
        self._parts += 1
        if part.job_id and part.profile and part.profile not in self._unavailable and part.state is not State.PENDING:
            try:
                keys = self._backend.keys(part.profile)
                outline.job = yield from jobs.inspect(keys, part.job_id.partition(":")[2])
                returned = yield from _read_tree(self._backend, part.job_id)
                children = (returned,) if returned else ()
            except (NewerFormat, Unavailable, UnknownProfile):
                # What the flow itself knows is still worth showing.
                self._unavailable.add(part.profile)
        shown = self._choose(children) if level < _MOST_LEVELS else set()
        for place, child in enumerate(children):
            if place in shown:
                outline.children.append((yield from self.outline(child, level + 1)))
            else:
                outline.left_out[child.state] += 1
        return outline

    def _choose(self, children: tuple[StepInfo, ...]) -> set[int]:
        """The places of those that have a failure, and of a few others: first those that are under way."""
        failed = {place for place, child in enumerate(children) if _has_failure(child)}
        others = [place for place in range(len(children)) if place not in failed]
        others.sort(key=lambda place: children[place].state is not State.RUNNING)
        room = None if self._whole else max(0, min(_MOST_CHILDREN, _MOST_PARTS - self._parts))
        return failed.union(others[:room])


def find_flow(backend: Backend, step_id: str) -> Plan[str | None]:
    """The id of the job whose flow has this step. An outcome does not name it, so every profile is asked."""
    own, _, short_id = step_id.partition(":")
    if not is_step(short_id):
        return None
    for profile in dict.fromkeys([own, *(yield from profiles.names(backend.namespace))]):
        if found := (yield from one_of_many(profile, flow_nodes.flow_of(backend.keys(profile), step_id), {})):
            return found
    return None
