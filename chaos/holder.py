"""Competes with the workers for slots, and holds each for a while, or until it is told that the lease is lost."""

import contextlib
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from chaos import workload
from chaos.records import Kind
from fleet import LeaseLost, NoSlot, Profile, Unavailable


def hold(profile: Profile, stop: threading.Event) -> None:
    journal, chance = workload.journals[profile.name], random.Random(workload.setting.number)
    try:
        while not stop.wait(0.1):
            with contextlib.suppress(NoSlot, LeaseLost, Unavailable), profile.slot(wait=1) as slot:
                if slot.lost:
                    continue
                journal.note(Kind.HOLD, token=slot.token)
                for pause in workload.beats(workload.setting.lease * chance.choice([0.05, 0.1, 0.2, 1.5])):
                    time.sleep(pause)
                    if slot.lost or stop.is_set():
                        break
                    journal.note(Kind.ALIVE, token=slot.token)
    finally:
        stop.set()


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with ThreadPoolExecutor() as pool:
        for holding in [pool.submit(hold, profile, stop) for profile in (workload.tenants, workload.processes)]:
            holding.result()


if __name__ == "__main__":
    main()
