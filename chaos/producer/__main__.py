import asyncio
import signal
import sys
import time

from chaos.flow_plan import FLOW_PROFILES
from chaos.producer import flows, items, old_jobs
from chaos.producer.jobs import FEEDS, Feeder
from chaos.producer.loops import Loops
from chaos.setting import PRODUCERS, WINDOW_KEYS
from chaos.workload.common import setting


def _begin(loops: Loops) -> None:
    for feed in FEEDS:
        if feed.profile in setting.profiles:
            loops.spawn(Feeder(feed, loops).run())
    if set(FLOW_PROFILES) <= set(setting.profiles):
        loops.spawn(flows.submit_flows(loops))
    for key in WINDOW_KEYS[loops.index :: PRODUCERS] if "windows" in setting.profiles else ():
        loops.spawn(items.add_items(loops, key))
    if setting.upgrades and loops.index == 0:
        loops.spawn(old_jobs.read_outcomes(loops))


async def produce(index: int) -> None:
    file = setting.progress_file(index)
    async with asyncio.TaskGroup() as group:
        loops = Loops(index, group)
        # The loop's own handlers lose a signal when its wake-up pipe is full, as it is under this many results.
        signal.signal(signal.SIGTERM, lambda *_: loops.stop())
        _begin(loops)
        while not loops.stopping or (loops.tasks and time.monotonic() < loops.advanced_at + setting.patience):
            file.with_suffix(".new").write_text(str(loops.accepted))
            file.with_suffix(".new").replace(file)
            await asyncio.sleep(0.1)
        for task in loops.tasks:
            task.cancel()


asyncio.run(produce(int(sys.argv[1])))
