"""A task that gets a key's items in batches."""

import functools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

from fleet.api.import_names import pickle_by_name
from fleet.client.backend import Backend
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.errors import BadArguments, QueueFull, SubmitError
from fleet.model import envelope, job_options
from fleet.model.definitions import TaskDef
from fleet.model.job_options import Label
from fleet.model.records import NewJob
from fleet.model.settings import ENDLESS, RetryOptions, TaskOptions, TaskSettings
from fleet.model.submissions import NO_HOOKS, Submission, SubmitHooks, submit_hooks
from fleet.model.window import WINDOW_CHECKS, Window, WindowOptions, WindowSettings, window_settings
from fleet.store import jobs, windows
from fleet.transport.plans import Plan
from fleet.util import checks

Item = TypeVar("Item")
R = TypeVar("R")


class WindowTaskOptions(WindowOptions, RetryOptions, total=False):
    pass


def split_options(function: Callable[..., Any], options: WindowTaskOptions) -> tuple[WindowSettings, TaskOptions]:
    """Separates the options that cut the windows from those of the task that gets them."""
    owner = f"window {options.get('name', getattr(function, '__name__', ''))!r}"
    checks.known_options(owner, options, WindowTaskOptions.__annotations__)
    given: dict[str, Any] = dict(options)
    settings = window_settings(owner, {name: given.pop(name) for name in WINDOW_CHECKS if name in given})
    for name in ("timeout", "retry_delay", "backoff", "max_backoff"):
        if given.get(name) is not None:
            given[name] = checks.interval(f"{owner}: {name}", given[name], getattr(TaskSettings(""), name), 0.001)
    task_options: TaskOptions = {"retries": ENDLESS, **given}  # type: ignore[typeddict-item]
    return settings, task_options


class WindowTask(Generic[Item, R]):
    def __init__(self, backend: Backend, definition: TaskDef, settings: WindowSettings) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        self.name = definition.name
        self.settings = settings
        self._names = (definition.name, *definition.settings.aliases)
        self._task = definition
        self._backend = backend

    @property
    def aio(self) -> "AsyncWindowTask[Item]":
        return AsyncWindowTask(self)

    def __call__(self, window: Window[Item]) -> R:
        """Runs the plain function here."""
        return self._task.function(window)  # type: ignore[no-any-return]

    def add(self, key: Label, item: Item, id: Label | None = None) -> bool:
        """Stores the item at once. False if this key has seen that id recently."""
        return bool(self.add_many(key, [item], [id]))

    def add_many(self, key: Label, items: Iterable[Item], ids: Iterable[Label | None] | None = None) -> int:
        """Stores items in order, and returns how many were new. QueueFull says which were shed."""
        return run_blocking(self._add(BLOCKING, key, items, ids))

    def flush(self, key: Label) -> int:
        """Makes the key's waiting items ready now, and returns how many there are."""
        return self._backend.run(self._flush(job_options.label("a window's key", key)))

    async def _add(self, waits: WaitMode, key: Label, items: Iterable[Item], ids: Iterable[Label | None] | None) -> int:
        if isinstance(items, str | bytes | dict) or isinstance(ids, str):
            raise BadArguments("add_many takes a list of items and a list of ids; for one item, use add")
        listed = list(items)
        labels = [None] * len(listed) if ids is None else list(ids)
        if len(labels) != len(listed):
            raise BadArguments(f"there are {len(listed)} items but {len(labels)} ids")
        key = job_options.label("a window's key", key)
        with submit_hooks(self._task.registry.submit_hooks, "window") as hooks:
            encoded = [self._encode(index, item, labels[index], hooks) for index, item in enumerate(listed)]
            return await waits.plan(self._backend, self._store(key, encoded, listed))

    def _encode(self, index: int, item: Item, label: Label | None, hooks: SubmitHooks) -> NewJob:
        item_id = "" if label is None else job_options.label("an item's id", label)
        data = self._task.codec.encode(item, f"item {index} for {self.name}")
        if hooks is NO_HOOKS:
            return NewJob(item_id, envelope.pack(data))
        submission = Submission(self._task.profile, self.name, None, (item,), {}, hooks.via, {}, hooks.shared)
        return NewJob(item_id, hooks.run(submission, data))

    def _store(self, key: str, encoded: list[NewJob], items: list[Item]) -> Plan[int]:
        backend, profile = self._backend, self._task.profile
        # Redis answers with a letter for each item that it has taken, or had seen before.
        keys, letters = backend.keys(profile), ""
        try:
            while (done := len(letters)) < len(encoded):
                batch = [each[:2] for each in jobs.next_batch(encoded, done, windows.MAX_ADD)]
                behind = len(encoded) - done - len(batch)
                with backend.sender() as sender:
                    add = partial(windows.add, keys, sender.next(), names=self._names, key=key, items=batch)
                    letters += yield from backend.declaring(
                        profile, partial(add, settings=self.settings, behind=behind)
                    )
                if len(letters) < done + len(batch):
                    shed = len(encoded) - len(letters)
                    full = QueueFull(f"the queue of profile {profile!r} is full, so {shed:,} items were shed")
                    full.shed, full.shed_items = shed, range(len(letters), len(encoded))
                    raise full
        except SubmitError as error:
            error.accepted = items[: len(letters)]
            raise
        return letters.count(jobs.ACCEPTED)

    def _flush(self, key: str) -> Plan[int]:
        backend, profile = self._backend, self._task.profile
        with backend.sender() as sender:
            flush = partial(windows.flush, backend.keys(profile), sender.next(), names=self._names, key=key)
            return (yield from backend.declaring(profile, flush))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_by_name(self, self._task, through_app=False)

    def __repr__(self) -> str:
        return f"<WindowTask {self.name} of profile {self._task.profile}>"


class AsyncWindowTask(Generic[Item]):
    """`window_task.aio`: the same calls, to await."""

    def __init__(self, task: WindowTask[Item, Any]) -> None:
        self._task = task

    async def add(self, key: Label, item: Item, id: Label | None = None) -> bool:
        return bool(await self.add_many(key, [item], [id]))

    async def add_many(self, key: Label, items: Iterable[Item], ids: Iterable[Label | None] | None = None) -> int:
        return await self._task._add(AWAITING, key, items, ids)

    async def flush(self, key: Label) -> int:
        return await AWAITING.plan(self._task._backend, self._task._flush(job_options.label("a window's key", key)))
