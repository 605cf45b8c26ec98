"""Plans that find jobs, count them, and act on them. Each is a loop over bounded steps."""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count as counting

from fleet.admin.jobs import Page
from fleet.client.backend import Backend
from fleet.errors import ConfigError
from fleet.model.job_query import DEAD_LISTS, Action, JobQuery
from fleet.model.records import Cause, JobInfo
from fleet.store import jobs, search
from fleet.transport.plans import Plan
from fleet.util import checks

# Is told how many more jobs are done with.
OnStep = Callable[[int], object]

# A task and a type of error that have more kinds of message than this count as one cause.
MOST_MESSAGES = 20
_TASK_AND_TYPE = slice(8)
_ANY_NUMBER = 1_000_000

# A cursor holds the list's name, the last id that was given if its step is to be taken again, and a step's position.
_CURSOR = re.compile(rf"(\w+) (\S*) ({search.POSITION})")


def _write_cursor(query: JobQuery, position: str | None, after: str = "") -> str | None:
    return position and base64.urlsafe_b64encode(f"{query.which} {after} {position}".encode()).decode().rstrip("=")


def _read_cursor(query: JobQuery, cursor: str | None) -> tuple[str, str]:
    if not cursor:
        return "", ""
    try:
        match = _CURSOR.fullmatch(base64.urlsafe_b64decode(f"{cursor}==").decode())
    except ValueError:
        match = None
    if not match or match[1] != query.which:
        raise ConfigError(f"{repr(cursor)[:100]} is not a cursor; pass the one that the page before gave")
    return match[3], match[2]


def pin(backend: Backend, query: JobQuery) -> Plan[JobQuery]:
    """The same search with fixed times, which leaves out every job that is submitted, or ends, from now on."""
    keys = backend.keys(query.profile)
    now = yield from backend.declaring(keys.profile, lambda: search.now(keys))

    def fixed(moment: datetime | float | None) -> datetime | None:
        return moment if moment is None or isinstance(moment, datetime) else now - timedelta(seconds=moment)

    since, until = fixed(query.since), fixed(query.until)
    if since and until and since > until and since <= now:
        raise ConfigError(f"since is later than until: {since:%F %T %Z} against {until:%F %T %Z}")
    return replace(query, since=since, until=min(until or now, now))


def _find(backend: Backend, query: JobQuery, position: str, most: int) -> Plan[search.Found]:
    keys = backend.keys(query.profile)
    return backend.declaring(keys.profile, lambda: search.find(keys, query, position, most))


def find_page(
    backend: Backend, query: JobQuery, limit: int, cursor: str | None, most_steps: int | None = None
) -> Plan[Page[JobInfo]]:
    """With `most_steps`, the page may be short, and still have a cursor."""
    limit, (start, after) = checks.count("limit", limit, 1, jobs.MAX_PAGE), _read_cursor(query, cursor)
    if query.since is not None or query.until is not None:
        query = yield from pin(backend, query)
    ids: dict[str, None] = {}
    for step in counting(1):
        wanted = 1 if after else limit - len(ids)
        found = yield from _find(backend, query, start, wanted)
        new = found.ids[found.ids.index(after) + 1 :] if after in found.ids else found.ids
        new = [short_id for short_id in new if short_id not in ids]
        room, after = limit - len(ids), ""
        ids |= dict.fromkeys(new[:room])
        if len(new) > room:
            cursor = _write_cursor(query, found.overflow_at, new[room - 1])
            break
        if not found.position or len(ids) == limit or step == most_steps:
            cursor = _write_cursor(query, found.position)
            break
        start = found.position
    infos = yield from jobs.inspect_all(backend.keys(query.profile), list(ids))
    return Page([info for info in infos if info], cursor)


def count(backend: Backend, query: JobQuery) -> Plan[int]:
    query, total = (yield from pin(backend, query)), 0
    position: str | None = ""
    while position is not None:
        ids, position, _ = yield from _find(backend, query, position, _ANY_NUMBER)
        total += len(ids)
    return total


def _merged(one: Cause, other: Cause) -> Cause:
    newer = max(one, other, key=lambda cause: cause.last_at)
    return replace(newer, count=one.count + other.count, first_at=min(one.first_at, other.first_at))


def _of_any_message(cause: Cause) -> Cause:
    return replace(cause, id=cause.id[_TASK_AND_TYPE], message="*")


def causes(backend: Backend, query: JobQuery) -> Plan[list[Cause]]:
    """The dead letters that the search finds, by cause, with the most common first."""
    if query.which not in DEAD_LISTS:
        raise ConfigError(f"only dead letters have causes; search among {', '.join(DEAD_LISTS)}, not {query.which}")
    query, keys = (yield from pin(backend, query)), backend.keys(query.profile)
    groups: dict[str, dict[str, Cause]] = {}
    position: str | None = ""
    while position is not None:
        found, position = yield from search.count_causes(keys, query, position)
        for cause in found:
            group = groups.setdefault(name := cause.id[_TASK_AND_TYPE], {})
            adding = [cause]
            if name in group or (cause.id not in group and len(group) == MOST_MESSAGES):
                adding = [_of_any_message(each) for each in (*group.values(), cause)]
                group.clear()
            for each in adding:
                group[each.id] = _merged(group[each.id], each) if each.id in group else each
    listed = [cause for group in groups.values() for cause in group.values()]
    return sorted(listed, key=lambda cause: (-cause.count, cause.task, cause.type, cause.message))


class BulkAction:
    """An action on all that a pinned search finds. Its caller takes the steps, and may report or stop between them."""

    def __init__(self, backend: Backend, query: JobQuery, action: Action, cursor: str | None = None) -> None:
        query.check_action(action)
        if not isinstance(query.until, datetime) or isinstance(query.since, float):
            raise ConfigError("an action needs the fixed times that its search was counted with")
        self._backend, self._query, self._action = backend, query, action
        self._position: str | None = _read_cursor(query, cursor)[0]
        # How many jobs it has changed.
        self.done = 0

    @property
    def cursor(self) -> str | None:
        """After a step: where another BulkAction can go on, unless that was the last."""
        return _write_cursor(self._query, self._position)

    def steps(self) -> Iterator[Plan[int]]:
        """Run each plan before you take the next. It returns how many jobs it changed."""
        while self._position is not None:
            yield self._step(self._position)

    def _step(self, position: str) -> Plan[int]:
        keys = self._backend.keys(self._query.profile)
        with self._backend.sender() as sender:
            done, self._position = yield from search.act(keys, sender.next(), self._query, position, self._action)
        self.done += done
        return done


def act_on_all(backend: Backend, query: JobQuery, action: Action, on_step: OnStep) -> Plan[int]:
    bulk = BulkAction(backend, (yield from pin(backend, query)), action)
    for step in bulk.steps():
        on_step((yield from step))
    return bulk.done
