"""Runs the app's on_submit hooks, which see each job before it is sent and may give it headers."""

import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, Literal, Self

from fleet.errors import ConfigError, QueueFull, SubmitError
from fleet.model import envelope
from fleet.model.records import ErrorInfo
from fleet.util.log_events import event

Via = Literal["submit", "submit_many", "map", "call", "dispatch", "schedule", "window", "flow"]


@dataclass(frozen=True, slots=True)
class Submission:
    """A job, or an item of a window, that is about to be sent. A hook may change its `headers` and `shared`."""

    profile: str
    task: str
    # None for an item of a window, which has no job yet.
    id: str | None
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    via: Via
    headers: dict[str, str | None]
    # One dict for all that the call submits, in which a hook can keep what they have in common.
    shared: dict[object, Any]


SubmitHook = Callable[[Submission], object]


class SubmitHooks:
    """The hooks for all that one call submits. Use it in a `with` block that lasts until Redis has answered.

    A hook that is a generator goes on at the end of that block, with the error if its job was not accepted.
    """

    def __init__(self, hooks: Sequence[SubmitHook], via: Via) -> None:
        self.via = via
        self.shared: dict[object, Any] = {}
        self._hooks = hooks
        self._count = 0
        # Each has the place of its submission in the call.
        self._suspended: list[tuple[int, Context, Generator[object, None, object]]] = []

    def run(self, submission: Submission, arguments: bytes) -> bytes:
        """Returns the envelope, with the headers that the hooks have left."""
        # The submissions of one call are open together, and none may see what a hook has set for another.
        context = copy_context()
        self._count += 1
        for hook in self._hooks:
            before = dict(submission.headers) if self.via == "schedule" else None
            try:
                if type(step := context.run(hook, submission)) is GeneratorType:
                    context.run(next, step, None)
                    self._suspended.append((self._count - 1, context, step))
                if before is not None:
                    envelope.pack(b"", envelope.check_headers("the job's headers", submission.headers))
            except Exception as error:
                # A tick has no caller to hear of the error, and must not be lost to it.
                if before is None:
                    raise
                _log(hook, error, f"so a scheduled job of task {submission.task} goes without its headers")
                submission.headers.clear()
                submission.headers.update(before)
        return envelope.pack(arguments, envelope.check_headers("the job's headers", submission.headers))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        """A second call does nothing."""
        refused = self._refused(error) if self._suspended else ()
        while self._suspended:
            place, context, step = self._suspended.pop()
            context.run(_finish, step, error if place in refused else None)
            if error:
                error.__traceback__ = traceback

    def _refused(self, error: BaseException | None) -> set[int] | range:
        if isinstance(error, QueueFull) and self.via != "flow":
            return set(error.shed_items)
        return range(len(error.accepted) if isinstance(error, SubmitError) else 0, self._count if error else 0)


# An app with no hooks shares this one, which costs a submit next to nothing.
NO_HOOKS = SubmitHooks((), "submit")


def submit_hooks(hooks: Sequence[SubmitHook], via: Via) -> SubmitHooks:
    return SubmitHooks(hooks, via) if hooks else NO_HOOKS


def _finish(step: Generator[object, None, object], error: BaseException | None) -> None:
    """What became of the job is settled by now, so nothing that the hook does can change what its caller sees."""
    try:
        step.throw(error) if error else next(step)
        step.close()
        raise ConfigError("it yields more than once")
    except StopIteration:
        pass
    except BaseException as raised:
        if raised is not error:
            if not isinstance(raised, Exception):
                raise
            _log(step, raised, "after its yield")


def _log(hook: object, error: Exception, when: str) -> None:
    info, name = ErrorInfo.of(error), getattr(hook, "__name__", type(hook).__name__)
    message = f"on_submit hook {name} raised {info.type}: {info.message[:500]}, {when}"
    event(logging.ERROR, "callback_failed", message, traceback=info.traceback)
