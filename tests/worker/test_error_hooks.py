"""The child that runs on_error hooks, with its reports and its end in the test's hands."""

import asyncio
from unittest.mock import MagicMock

from fleet.executor import messages
from fleet.worker import error_hooks


def test_a_call_that_comes_once_the_child_is_known_to_be_dead_waits_for_the_next(monkeypatch):
    children = []

    def new_child(app_spec, profile, mode, on_reports, on_gone):
        children.append(MagicMock(report=lambda kind: on_reports([messages.report(kind)]), end=on_gone))
        return children[-1]

    async def play():
        hooks = error_hooks.ErrorHooks(MagicMock(), "main")
        hooks.call(MagicMock(), b"first", None)
        children[0].report(messages.READY)
        children[0].report(messages.CLOSED)
        hooks.call(MagicMock(), b"second", None)
        children[0].end("was killed by SIGSEGV")
        children[-1].report(messages.READY)

    monkeypatch.setattr(error_hooks, "ChildProcess", new_child)
    asyncio.run(play())
    assert [child.send.call_count for child in children] == [1, 1]
