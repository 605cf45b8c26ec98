"""The app that the measures' workers run."""

import asyncio
import socket
import subprocess
import time

from fleet import Fleet, Window, current_job

app = Fleet()
WAYS = ("sleep", "socket", "c", "subprocess")


def hang(way: str) -> None:
    if way == "sleep":
        time.sleep(600)
    elif way == "socket":
        ends = socket.socketpair()
        ends[0].recv(1)
    elif way == "c":
        sum(range(10**12))
    else:
        subprocess.run(["sleep", "600"], check=False)


async def hang_async(way: str) -> None:
    if way == "sleep":
        await asyncio.sleep(600)
    elif way == "subprocess":
        await (await asyncio.create_subprocess_exec("sleep", "600")).wait()
    else:
        hang(way)


def nothing() -> None:
    pass


async def hold(seconds: float) -> None:
    await asyncio.sleep(seconds)


def ignore(window: Window[int]) -> None:
    pass


def hang_once() -> None:
    if (job := current_job()) and job.attempt == 1:
        hang("sleep")


app.profile("process", budget=4, executor="process").task(hang, timeout=1)
app.profile("thread", budget=4, executor="thread").task(hang, timeout=1)
app.profile("async", budget=4).task(hang_async, name="hang", timeout=1)

guarded = app.profile("guarded", budget=1, max_queue=1).task(nothing, deadline=0.5, fallback=nothing)
mortal = app.profile("mortal", budget=1, lease=2).task(hang_once)
bulk = app.profile("bulk", budget=256, executor="thread").task(nothing, keep_result=0)

# By how many keys a measure gives them.
capped = {n: app.profile(f"capped{n}", budget=n + 1, key_budget=1, lease=600).task(hold) for n in (10, 10_000)}
windows = {n: app.profile(f"windows{n}", budget=1).window(ignore, quiet=3600, max_wait=3600) for n in (10, 100_000)}

rated = app.profile("rated", budget=50, rate=50, executor="thread")
for name in "abc":
    rated.task(nothing, name=name)
