"""The producer that release 0.1 runs. It submits jobs and adds items until an upgrade shuts it out."""

import asyncio
import contextlib
import os

from chaos.producer.items import add_items
from chaos.producer.loops import Loops
from chaos.records import Kind, digest
from chaos.setting import OLD_NUMBERS, WINDOW_KEYS
from chaos.workload import basic
from chaos.workload.common import journals, setting
from fleet import NewerFormat, Unavailable

# Each profile's task, and its jobs a second. It does not wait for them, so the upgrade finds a backlog.
_FEEDS = {
    "threads": (basic.on_thread, 400),
    "coroutines": (basic.on_loop, 400),
    "tenants": (basic.for_tenant, 20),
    "processes": (basic.in_process, 3),
    "short": (basic.briefly, 20),
}


async def _submit_jobs(profile: str, ids_file: int) -> None:
    (task, count), journal = _FEEDS[profile], journals[profile]
    for turn, first in enumerate(range(0, OLD_NUMBERS - count, count)):
        numbers = range(first, first + count)
        with contextlib.suppress(Unavailable):
            jobs = await task.options(delay=3 * (turn % 4 == 3)).aio.submit_many([(each,) for each in numbers])
            for number, job in zip(numbers, jobs, strict=True):
                is_read = count < 100 or number % setting.read_every == 0
                journal.note(Kind.ACCEPTED, detail=is_read, number=number, extra=digest(job.id))
                if is_read:
                    os.write(ids_file, f"{profile} {number} {job.id}\n".encode())
        await asyncio.sleep(1)


async def produce() -> None:
    ids_file = os.open(setting.old_jobs_file, os.O_WRONLY | os.O_APPEND)
    try:
        async with asyncio.TaskGroup() as group:
            loops = Loops(0, group)
            for profile in _FEEDS.keys() & setting.profiles:
                loops.spawn(_submit_jobs(profile, ids_file))
            for key in WINDOW_KEYS if "windows" in setting.profiles else ():
                loops.spawn(add_items(loops, key))
    except* NewerFormat:
        print("shut out by the upgrade")


if __name__ == "__main__":
    asyncio.run(produce())
