"""Runs tasks' on_error hooks instead of jobs, each on a thread. fleet/worker/error_hooks.py sends them."""

import selectors
from collections.abc import Callable, Mapping
from functools import partial

from fleet.executor import failures, messages
from fleet.executor.callbacks import call_safely
from fleet.executor.child.channel import Channel
from fleet.executor.messages import PAYLOAD, TOKEN, Instruction
from fleet.model.definitions import TaskDef
from fleet.util.host import start_thread


def serve(channel: Channel, tasks: Mapping[str, TaskDef], ready: Callable[[], None]) -> None:
    def run(instruction: Instruction) -> None:
        copy, info = failures.local_codec.decode(instruction[PAYLOAD], "a failure")
        if (task := tasks.get(info.task)) and (hook := task.settings.on_error):
            call_safely(f"on_error of task {task.name}", lambda: hook(failures.rebuild(copy, info), info))
        channel.send(messages.report(messages.SUCCEEDED, instruction[TOKEN]))

    # If gevent has turned the threads into greenlets, they run during a select, but would not during a read.
    waiting = selectors.DefaultSelector()
    waiting.register(channel.socket, selectors.EVENT_READ)
    ready()
    while (instructions := channel.receive() if waiting.select() else []) is not None:
        for instruction in instructions:
            if not start_thread(partial(run, instruction), "fleet-on-error"):
                run(instruction)
