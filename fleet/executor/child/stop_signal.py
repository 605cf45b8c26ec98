"""Raises Stopped inside a plain task, in a child that runs one job at a time.

Nothing reads the channel there while a task runs. So the supervisor follows its CANCEL with a signal, and repeats that
until the job has ended. The handler looks at the stack to see where the job is, so a job that runs to its end pays
nothing for all this.
"""

import inspect
import signal
import sys
import traceback
from functools import partial
from types import FrameType
from typing import Any

from fleet import errors
from fleet.executor.attempts import Attempts
from fleet.executor.child import greenlets
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.child.leftovers import Leftovers
from fleet.executor.messages import STOP_SIGNAL
from fleet.model.current import CurrentJob
from fleet.util.host import wait_for_future

# Fleet's own code in a task, whose connections, leases and threads outlive the job. It is interrupted only as it waits.
_CLIENT = (
    *("fleet.client.", "fleet.engine.", "fleet.inline.", "fleet.store.", "fleet.transport."),
    *("fleet.executor.inline", "fleet.executor.progress"),
)
_WAIT = wait_for_future.__code__
_FUTURES = ("threading", "concurrent.futures._base")


class Stopped(errors.Stopped, KeyboardInterrupt):
    """Libraries expect only Ctrl-C to land anywhere. For that, psycopg cancels its query, and asyncio ends its loop."""


class StopSignal:
    def __init__(self, channel: Channel, attempts: CancellableAttempts, leftovers: Leftovers) -> None:
        self._channel = channel
        self._attempts = attempts
        self._leftovers = leftovers
        # A checkpoint or a read is finished first, a coroutine is cancelled instead, and the handler must not interrupt
        # itself.
        protected = (
            *(CurrentJob.checkpoint, CancellableAttempts.read_notices, CancellableAttempts.run_coroutine),
            *(self._handle, self._raise_at_return),
        )
        self._protected = {each.__code__ for each in protected}
        signal.signal(STOP_SIGNAL, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        starts = filter(None, (frame, greenlets.main_frame()))
        frames = [each for start in starts for each, _ in traceback.walk_stack(start)]
        codes = {each.f_code for each in frames}
        if Attempts._run.__code__ not in codes or self._channel.forked or not codes.isdisjoint(self._protected):
            return
        self._attempts.read_notices()
        # The outermost is this child's job. Any other is one that it has dispatched.
        calls = [each for each in frames if each.f_code is Attempts._call.__code__]
        if not calls or (token := calls[-1].f_locals["token"]) not in self._attempts.stops or _is_delicate(frames):
            return
        in_client = [each for each in frames[: frames.index(calls[0])] if _module(each).startswith(_CLIENT)]
        if in_client and not (_WAIT in codes and _module(frames[0]) not in _FUTURES):
            self._stop_after(in_client[-1], token)
        elif reason := self._attempts.take_stop(token):
            self._leftovers.note_stop(list(map(_module, frames)))
            greenlets.raise_in_main(Stopped(reason))

    def _stop_after(self, frame: FrameType, token: bytes) -> None:
        """A task may spend nearly all its time in the client, so it cannot be left to a later signal."""
        takes_slot = frame.f_code.co_name == "__enter__"
        if not (takes_slot or frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_GENERATOR) or frame.f_trace):
            frame.f_trace = partial(self._raise_at_return, token, sys.gettrace())
            # A frame is traced only while the thread has a trace function.
            sys.settrace(sys.gettrace() or (lambda *_: None))

    def _raise_at_return(self, token: bytes, earlier: Any, frame: FrameType, event: str, value: object) -> None:
        if event == "return":
            sys.settrace(earlier)
            if reason := self._attempts.take_stop(token):
                raise Stopped(reason)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_delicate(frames: list[FrameType]) -> bool:
    """Whether an exception here would leave a lock taken, or be dropped, as one in a finaliser is."""
    module, function = _module(frames[0]), frames[0].f_code.co_name
    if module in ("threading", "logging") and function.strip("_").startswith(("enter", "exit", "acquire", "release")):
        return True
    return any(each.f_code.co_name == "__del__" or _module(each) in ("weakref", "_weakrefset") for each in frames)
