"""Raises Stopped inside a plain task, in a child that runs one job at a time.

Nothing reads the channel there while a task runs. So the supervisor follows its CANCEL with a signal, and repeats that
until the job has ended. The handler looks at the stack to see where the job is, so a job that runs to its end pays
nothing for all this.
"""

import signal
import traceback
from types import FrameType

from fleet import errors
from fleet.executor.attempts import Attempts
from fleet.executor.child import greenlets
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.child.leftovers import Leftovers
from fleet.executor.messages import STOP_SIGNAL
from fleet.model.current import CurrentJob


class Stopped(errors.Stopped, KeyboardInterrupt):
    """Libraries expect only Ctrl-C to land anywhere. For that, psycopg cancels its query, and asyncio ends its loop."""


def raise_on_signal(channel: Channel, attempts: CancellableAttempts, leftovers: Leftovers) -> None:
    def handle(number: int, frame: FrameType | None) -> None:
        frames = [each for start in (frame, greenlets.main_frame()) if start for each, _ in traceback.walk_stack(start)]
        codes = {each.f_code for each in frames}
        if Attempts._run.__code__ not in codes or channel.forked or not codes.isdisjoint(protected):
            return
        if channel.has_unread():
            attempts.read_notices()
        # The outermost is this child's job. Any other is one that it has dispatched.
        tokens = [each.f_locals["token"] for each in frames if each.f_code is Attempts._call.__code__]
        if tokens and (reason := attempts.take_stop(tokens[-1])):
            leftovers.note_stop(frames)
            raise Stopped(reason)

    # A checkpoint is finished first, a coroutine is cancelled instead, and the handler must not interrupt itself.
    protected = {each.__code__ for each in (CurrentJob.checkpoint, CancellableAttempts.run_coroutine, handle)}
    signal.signal(STOP_SIGNAL, handle)
