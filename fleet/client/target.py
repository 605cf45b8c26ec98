"""Where a job is sent: turns calls into payloads, and payloads into queued jobs."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fleet.client.job import Job
from fleet.codec import Classes, Codec
from fleet.errors import BadArguments, EncodeError, QueueFull, SubmitError, UnknownProfile
from fleet.store import jobs, profiles
from fleet.store.keys import Keys
from fleet.store.plans import Plan, Sender, new_ids

if TYPE_CHECKING:
    from fleet.client.app import Fleet

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Target:
    """One task of one profile. Without `function`, only its name is known here."""

    def __init__(
        self, app: "Fleet", profile: str, task: str, function: Callable[..., Any] | None = None
    ) -> None:
        self._app = app
        self._profile = profile
        self._task = task
        self._function = function
        self._signature = inspect.signature(function) if function else None
        parameters = self._signature.parameters.values() if self._signature else ()
        self._positional = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
        self._fitting_shapes: set[tuple[object, ...]] = set()

    @cached_property
    def keys(self) -> Keys:
        return self._app.backend.keys(self._profile)

    @cached_property
    def codec(self) -> Codec:
        """Made on first use, when the classes that annotations name have been defined."""
        classes = Classes(self._app.classes)
        if self._function:
            classes.add_annotations(self._function)
        return Codec(classes, self._app.max_payload)

    def encode(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bytes:
        shape = (len(args), *kwargs)
        if self._signature and shape not in self._fitting_shapes:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise BadArguments(f"{self._task}{self._signature}: {error}") from None
            if len(self._fitting_shapes) < 64:
                self._fitting_shapes.add(shape)
        return self.codec.encode_call(args, kwargs, self._describe)

    def encode_many(self, calls: Iterable[tuple[object, ...]]) -> list[bytes]:
        payloads: list[bytes] = []
        try:
            for args in calls:
                if not isinstance(args, tuple):
                    raise BadArguments(
                        f"give a tuple of arguments, such as (x,), not a {type(args).__name__}"
                    )
                payloads.append(self.encode(args, {}))
        except (BadArguments, EncodeError) as error:
            raise type(error)(f"item {len(payloads)}: {error}. Nothing was submitted.") from None
        return payloads

    def _describe(self, at: int | str | None) -> str:
        if at is None:
            return f"the arguments of {self._task}"
        if isinstance(at, int):
            at = self._positional[at] if at < len(self._positional) else at + 1
        return f"argument {at!r} of {self._task}"

    def submit(self, payloads: Sequence[bytes]) -> Plan[list[Job[Any]]]:
        accepted: list[Job[Any]] = []
        try:
            while len(accepted) < len(payloads):
                batch = _batch(payloads, len(accepted))
                behind = len(payloads) - len(accepted) - len(batch)
                count = yield from self._offer(batch, behind)
                accepted += [Job(self._app, self.keys, short_id) for short_id, _ in batch[:count]]
                if count < len(batch):
                    raise self._queue_full(len(payloads) - len(accepted), len(payloads))
        except SubmitError as error:
            error.accepted = accepted
            raise
        return accepted

    def _offer(self, batch: list[tuple[str, bytes]], behind: int) -> Plan[int]:
        senders = self._app.backend.senders
        try:
            sender = senders.pop()
        except IndexError:
            sender = Sender()
        try:
            try:
                return (yield from jobs.submit(self.keys, sender, task=self._task, jobs=batch, behind=behind))
            except UnknownProfile as error:
                if self._profile not in self._app.profiles:
                    raise (yield from self._app.explain_unknown(self._profile, error)) from None
            yield from profiles.declare(self.keys, self._app.profiles[self._profile].settings, "producer")
            return (yield from jobs.submit(self.keys, sender, task=self._task, jobs=batch, behind=behind))
        finally:
            senders.append(sender)

    def _queue_full(self, shed: int, offered: int) -> QueueFull:
        what = "the job was shed" if offered == 1 else f"the last {shed:,} of {offered:,} jobs were shed"
        error = QueueFull(f"the queue of profile {self._profile!r} is full, so {what}")
        error.shed = shed
        return error


def _batch(payloads: Sequence[bytes], start: int) -> list[tuple[str, bytes]]:
    """As many payloads as one script call may take, each with a new id."""
    batch: list[bytes] = []
    size = 0
    for payload in payloads[start : start + jobs.MAX_SUBMIT]:
        size += len(payload)
        if batch and size > jobs.MAX_BYTES:
            break
        batch.append(payload)
    return list(zip(new_ids(len(batch)), batch, strict=True))
