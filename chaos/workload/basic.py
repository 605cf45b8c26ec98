"""Plain jobs on each executor, keys, timeouts, crashes, programs and windows."""

import os
import random

from chaos.records import Kind
from chaos.setting import PROFILES
from chaos.workload.attempts import Attempt
from chaos.workload.common import PERSISTENT, TIMES, app, declare, dice_of, journals, setting, tenant_of, unless_default
from fleet import Window

__all__ = ["app"]

# One item of a window in so many is stored as a blob.
_LARGE_ITEM_EVERY = 32

# A window's item: its number, and bytes that follow from that.
Item = tuple[int, bytes]

threads = declare("threads", executor="thread")
coroutines = declare("coroutines", executor="async")
tenants = declare("tenants", key_budget=PROFILES["tenants"].key_cap)
processes = declare("processes")
short = declare("short", key_budget=PROFILES["short"].key_cap)
windows = declare("windows", executor="thread")


def item_of(number: int) -> Item:
    is_large = number % _LARGE_ITEM_EVERY == 0 and not setting.gentle
    return number, random.Random(number).randbytes(40_000) if is_large else b""


def _bulk_length(number: int) -> float:
    """Nearly all take no time, but a few turn slow, and now and then a run of slow ones fills the budget."""
    return 0.08 if number % 10_000 < 300 or dice_of(number) % 1000 >= 995 else 0


@threads.task(**PERSISTENT)
def on_thread(number: int) -> int:
    with Attempt("threads", number) as attempt:
        attempt.work(_bulk_length(number))
        return attempt.conclude()


@coroutines.task(**PERSISTENT)
async def on_loop(number: int) -> int:
    with Attempt("coroutines", number) as attempt:
        await attempt.work_async(_bulk_length(number))
        return attempt.conclude()


@tenants.task(key=tenant_of, timeout=setting.unit * 2, **PERSISTENT)
async def for_tenant(number: int) -> int:
    with Attempt("tenants", number, tenant_of(number)) as attempt:
        hangs = attempt.first and 11 <= attempt.dice < 14
        await attempt.work_async(600 if hangs else attempt.slow_length(0.1))
        return attempt.conclude()


@processes.task(timeout=setting.unit * 2, **PERSISTENT)
def in_process(number: int) -> int:
    with Attempt("processes", number) as attempt:
        unruly = attempt.first and not setting.gentle
        if unruly and 11 <= attempt.dice < 20:
            os._exit(1)
        elif unruly and 20 <= attempt.dice < 30:
            attempt.run_program(600)
        elif attempt.dice % 4 == 0:
            attempt.run_program(attempt.slow_length(0.3))
        else:
            attempt.work(attempt.slow_length(0.2))
        return attempt.conclude()


@short.task(key=tenant_of, timeout=setting.unit * 2, **PERSISTENT)
def briefly(number: int) -> int:
    """Now and then one turns slow, or ends its child, with reserved jobs behind it."""
    with Attempt("short", number, tenant_of(number)) as attempt:
        if attempt.first and not setting.gentle and 11 <= attempt.dice < 13:
            os._exit(1)
        attempt.work(setting.unit * 1.5 if attempt.dice >= 998 else 0.15 if attempt.dice >= 950 else 0)
        return attempt.conclude()


@windows.window(max_items=8, overlap=2, quiet=0.1, max_wait=0.5, **unless_default(remember=setting.keep), **TIMES)
def in_window(window: Window[Item]) -> None:
    with Attempt("windows", window.items[-1][0], int(window.key), window) as attempt:
        for item in window.items:
            if item != item_of(item[0]):
                journals["windows"].note(Kind.DAMAGED, key=int(window.key), number=item[0])
        attempt.work(0.1)
        if attempt.dice < 50 and attempt.first:
            raise ValueError("the first attempt fails")
