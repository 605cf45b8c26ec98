"""Tells the on_submit hooks of a map what became of each job. They are users' code, so this runs in the caller."""

from collections import deque
from typing import Any

from fleet.client.submitter import Submitter
from fleet.errors import SubmitError
from fleet.model.records import NewJob
from fleet.model.submissions import SubmitHooks


class MapHooks:
    """Each job has hooks of its own, since those of a full key are overtaken by later jobs."""

    def __init__(self, submitter: Submitter) -> None:
        # The background loop adds the ids of the jobs that Redis has accepted.
        self.accepted: deque[str] = deque()
        self._submitter = submitter
        self._open: dict[str, SubmitHooks] = {}
        # It is shared by the jobs that are made between two calls of `finish_accepted`.
        self._shared: dict[object, Any] = {}

    def new_job(self, args: tuple[Any, ...], short_id: str) -> NewJob:
        hooks = self._open[short_id] = self._submitter.hooks("map")
        hooks.shared = self._shared
        try:
            return self._submitter.new_job(args, {}, hooks, short_id)
        except BaseException as error:
            self._open.pop(short_id).__exit__(type(error), error, error.__traceback__)
            raise

    def finish_accepted(self) -> None:
        self._shared = {}
        while self.accepted:
            if hooks := self._open.pop(self.accepted.popleft(), None):
                hooks.__exit__(None, None, None)

    def close(self, cause: Exception | None) -> None:
        self.finish_accepted()
        error = SubmitError("the map ended before the job was queued")
        error.__cause__ = cause
        while self._open:
            self._open.popitem()[1].__exit__(SubmitError, error, None)
