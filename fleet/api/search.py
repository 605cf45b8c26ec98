"""`app.search()`: the jobs of one profile that pass some filters."""

from collections.abc import AsyncIterator, Callable, Iterator

from fleet.admin import search
from fleet.admin.jobs import Page
from fleet.client.backend import Backend
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.model.job_query import DEAD_LISTS, Action, JobQuery
from fleet.model.records import Cause, JobInfo
from fleet.store.jobs import MAX_PAGE
from fleet.util import checks

# Is told how many jobs are done, and how many were counted: first with 0, and then after each step.
OnProgress = Callable[[int, int], object]


class Search:
    """It reads nothing until it is used, and reads again each time. Iterating gives each job's JobInfo.

    An action leaves alone every job that is submitted, or ends, after it has begun. It returns how many it changed.
    """

    def __init__(self, backend: Backend, query: JobQuery) -> None:
        self._backend = backend
        self._query = query

    @property
    def aio(self) -> "AsyncSearch":
        return AsyncSearch(self)

    def page(self, limit: int = 50, cursor: str | None = None) -> Page[JobInfo]:
        return self._backend.run(search.find_page(self._backend, self._query, limit, cursor))

    def count(self) -> int:
        return self._backend.run(search.count(self._backend, self._query))

    def causes(self) -> list[Cause]:
        """The dead letters by task, type of error and message, with the most common first."""
        return self._backend.run(search.causes(self._backend, self._query))

    def pinned(self) -> "Search":
        """The same search without the jobs that are submitted or end from now on, to count it and then act."""
        return run_blocking(self._pinned(BLOCKING))

    def retry(self, progress: OnProgress | None = None) -> int:
        """Queues the dead letters again, oldest first."""
        return run_blocking(self._act(BLOCKING, "retry", progress))

    def discard(self, progress: OnProgress | None = None) -> int:
        """Deletes the dead letters."""
        return run_blocking(self._act(BLOCKING, "discard", progress))

    def cancel(self, progress: OnProgress | None = None) -> int:
        """Ends the jobs, and stops the work of those that are running."""
        return run_blocking(self._act(BLOCKING, "cancel", progress))

    def forget(self, progress: OnProgress | None = None) -> int:
        """Deletes the jobs' outcomes, which frees their memory and their ids."""
        return run_blocking(self._act(BLOCKING, "forget", progress))

    def __iter__(self) -> Iterator[JobInfo]:
        pinned, cursor, seen = self.pinned(), None, _Seen(self._query)
        while True:
            yield from filter(seen.is_new, page := pinned.page(MAX_PAGE, cursor))
            if (cursor := page.cursor) is None:
                return

    def __repr__(self) -> str:
        given = " ".join(f"{name}={value}" for name, value in vars(self._query).items() if value is not None)
        return f"<Search {given}>"

    async def _pinned(self, waits: WaitMode) -> "Search":
        return Search(self._backend, await waits.plan(self._backend, search.pin(self._backend, self._query)))

    async def _act(self, waits: WaitMode, action: Action, progress: OnProgress | None) -> int:
        self._query.check_action(action)
        backend, query, total = self._backend, (await self._pinned(waits))._query, 0
        if progress is not None:
            checks.function("progress", progress)
            total = await waits.plan(backend, search.count(backend, query))
            await waits.call_user(progress, 0, total)
        bulk = search.BulkAction(backend, query, action)
        for step in bulk.steps():
            if await waits.plan(backend, step) and progress is not None:
                await waits.call_user(progress, bulk.done, max(bulk.done, total))
        return bulk.done


class _Seen:
    """A job that moves during a search may be found twice. A dead letter cannot be, so those take no memory here."""

    def __init__(self, query: JobQuery) -> None:
        self._ids: set[str] | None = None if query.which in DEAD_LISTS else set()

    def is_new(self, info: JobInfo) -> bool:
        if self._ids is None:
            return True
        is_new = info.id not in self._ids
        self._ids.add(info.id)
        return is_new


class AsyncSearch:
    """`search.aio`: the same calls, to await, and `async for`."""

    def __init__(self, blocking: Search) -> None:
        self._search = blocking
        self._backend = blocking._backend
        self._query = blocking._query

    async def page(self, limit: int = 50, cursor: str | None = None) -> Page[JobInfo]:
        return await AWAITING.plan(self._backend, search.find_page(self._backend, self._query, limit, cursor))

    async def count(self) -> int:
        return await AWAITING.plan(self._backend, search.count(self._backend, self._query))

    async def causes(self) -> list[Cause]:
        return await AWAITING.plan(self._backend, search.causes(self._backend, self._query))

    async def pinned(self) -> "AsyncSearch":
        return (await self._search._pinned(AWAITING)).aio

    async def retry(self, progress: OnProgress | None = None) -> int:
        return await self._search._act(AWAITING, "retry", progress)

    async def discard(self, progress: OnProgress | None = None) -> int:
        return await self._search._act(AWAITING, "discard", progress)

    async def cancel(self, progress: OnProgress | None = None) -> int:
        return await self._search._act(AWAITING, "cancel", progress)

    async def forget(self, progress: OnProgress | None = None) -> int:
        return await self._search._act(AWAITING, "forget", progress)

    async def __aiter__(self) -> AsyncIterator[JobInfo]:
        pinned, cursor, seen = await self.pinned(), None, _Seen(self._query)
        while True:
            for info in filter(seen.is_new, page := await pinned.page(MAX_PAGE, cursor)):
                yield info
            if (cursor := page.cursor) is None:
                return
