"""200,000 jobs come through an upgrade under load, whose first upgrader is killed halfway."""

import signal
import struct
import textwrap
import time

import pytest
import redis

from fleet.store import migrations
from fleet.store.keys import Keys
from fleet.transport.address import parse_address
from fleet.transport.connection_pools import BlockingPool
from fleet.transport.server import Server
from tests.support.projects import peak
from tests.support.servers import until
from tests.upgrade.releases import left_of_format_1, make_due, state

BUDGET, OLD_LEASES = 200, 16
# The old release's jobs are numbered from 0. Each of its producers, and each window, has a range of its own.
JOBS, ENDED, WINDOWS = 200_000, 20_000, 2_000
FIRST_WINDOW, FIRST_OF_OLD_LOAD, FIRST_OF_NEW_LOAD = 1_000_000, 2_000_000, 3_000_000
SPAN = struct.Struct("qdd")

TASKS = f"""
    import struct

    main = app.profile("main", budget={BUDGET}, lease=600)
    spans = os.open(HERE / "spans", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


    def ran(number, started):
        os.write(spans, struct.pack("{SPAN.format}", number, started, time.monotonic()))


    @main.task(retries=1)
    async def job(number):
        ran(number, time.monotonic())


    @main.task(name="newer")
    async def newer(number):
        ran(number, time.monotonic())


    @main.window(max_items=1000, quiet=3600)
    async def digest(window):
        assert window.items == items_of(int(window.key))
        ran(int(window.key), time.monotonic())


    def items_of(key):
        return {{{FIRST_WINDOW}: [b"x" * 100_000] * 100, {FIRST_WINDOW + 1}: [1] * 1000}}.get(key, [key, "item"])


    @main.task
    async def held(until):
        started = time.monotonic()
        note(until)
        while not (HERE / until).exists():
            await asyncio.sleep(0.1)
        ran(-1, started)
"""

# A worker would take too long over this, so the old release's store is driven directly.
FILL = f"""
    from tasks import *
    from fleet.records import ErrorInfo
    from fleet.store import work
    from fleet.store.plans import Sender

    sender, error = Sender(), ErrorInfo("OSError", "not now " * 40, "Traceback")


    def exchange(**options):
        plan = work.exchange(main.keys, sender.next(), worker="w", tasks="job digest", waits=False, **options)
        return app.backend.run(plan)


    def settle_all(how):
        while (reply := exchange(free={BUDGET})).handover.claims or reply.queued:
            exchange(settle=[how(claim) for claim in reply.handover.claims])


    job.submit_many([(number,) for number in range({ENDED})])
    settle_all(lambda claim: claim.succeeded(3600, 1, app.target("main", "job").codec.encode("r" * 600, "result")))
    job.submit_many([(number,) for number in range({ENDED}, 50_000)])
    newer.submit_many([(number,) for number in range(50_000, 60_000)])
    for key in range({FIRST_WINDOW}, {FIRST_WINDOW + WINDOWS}):
        digest.add_many(key, items_of(key))
        digest.flush(key)
    settle_all(lambda claim: claim.retried(3600, error))
    for first in range(60_000, 80_000, 100):
        job.options(key=first).submit_many([(number,) for number in range(first, first + 100)])
    job.submit_many([(number,) for number in range(80_000, {JOBS})])
    held.options(domain="frozen").submit_many([("old",)] * {OLD_LEASES})
"""

LOAD = """
from tasks import *
first = number = int(sys.argv[1])
try:
    while number < first + 500_000 and not (HERE / "enough").exists():
        job.submit_many([(each,) for each in range(number, number + 10)])
        number += 10
        if number == first + 10:
            note("loading")
        time.sleep(0.01)
except fleet.NewerFormat:
    pass
note("accepted", first, number)
"""


def cpu_seconds_of_each_script(server):
    """Upgrades a copy while nothing else uses Redis. Unlike SLOWLOG, CPU time leaves out the machine's other work."""
    for key in server.client.scan_iter():
        server.client.copy(key, key, destination_db=1)
    url, spent = server.url.removesuffix("0") + "1", []

    def cpu_seconds():
        info = server.client.info("cpu")
        return info["used_cpu_user_main_thread"] + info["used_cpu_sys_main_thread"]

    def measured(plan):
        reply = None
        while True:
            try:
                command = plan.send(reply)
            except StopIteration:
                return
            before = cpu_seconds()
            reply = yield command
            if command.script:
                spent.append(cpu_seconds() - before)

    pool = BlockingPool(Server(parse_address(url)))
    pool.run(measured(migrations.upgrade(Keys("fleet", "main"), takes_over=True, patient=False)), 30)
    pool.close()
    with redis.Redis.from_url(url) as copy:
        copy.flushdb()
    return spent


@pytest.mark.timeout(400)
def test_a_large_upgrade_under_load_with_a_kill_halfway(old_release, project, server, proxy):
    client, tasks = server.client, project.load(TASKS)
    (project.folder / "fill.py").write_text(textwrap.dedent(FILL))
    old_release.python(project, "fill.py")
    sizes = {name: client.hlen(f"fleet:{{main}}:{name}") for name in ("jobs", "outcomes", "history", "boxes")}
    unfinished = JOBS - ENDED + WINDOWS + OLD_LEASES
    assert sizes == {"jobs": unfinished, "outcomes": ENDED, "history": 30_000 + WINDOWS, "boxes": WINDOWS}
    spent = cpu_seconds_of_each_script(server)
    assert len(spent) > WINDOWS and max(spent) < 0.020

    # One old worker works on the backlog. Another is frozen, so that its jobs run on through the whole upgrade.
    frozen = old_release.worker(project, "--domain", "frozen")
    old_jobs = project.noted("old", OLD_LEASES)
    frozen.signal(signal.SIGSTOP)
    busy = old_release.worker(project)
    old_load = old_release.start(project, "-c", LOAD, FIRST_OF_OLD_LOAD)
    project.noted("loading")
    until(lambda: client.hlen("fleet:{main}:outcomes") > ENDED + 1000)

    def kill_halfway(request):
        if client.hlen("fleet:{main}:attempts") > sizes["history"] / 2:
            upgrader.process.kill()
            return "close"
        return None

    proxy.lose = kill_halfway
    upgrader = project.start("python", "-c", "from tasks import *; job.submit(-2)", url=proxy.url)
    assert upgrader.wait(60) == -signal.SIGKILL
    assert state(client, "main", "upgrade") and client.hlen("fleet:{main}:history") > 10_000
    assert (old_load.wait(), busy.wait() in (0, 1)) == (0, True)

    new_load = project.start("python", "-c", LOAD, FIRST_OF_NEW_LOAD)
    workers = [project.worker("--slots", BUDGET) for _ in range(2)]
    waiting = tasks.held.options(priority=1).submit_many([("new",)] * BUDGET)
    # The busy worker has left leases too, if it was slow to drain.
    records = client.hvals("fleet:{main}:lease_records")
    old_leases = sum(record.split()[1] == b"recalled" for record in records)
    assert old_leases >= OLD_LEASES and left_of_format_1(client) == []
    project.noted("new", BUDGET - old_leases, timeout=60)
    assert tasks.app.metrics()["main"].in_flight == BUDGET
    assert sum(job.status() == "queued" for job in waiting) == old_leases
    project.release("new")

    frozen.process.kill()
    until(lambda: not {note.pid for note in old_jobs} & {each.pid for each in project.processes()})
    old_spans = [(note.time, time.monotonic()) for note in old_jobs]
    for job_id, record in client.hgetall("fleet:{main}:lease_records").items():
        if record.split()[1] == b"recalled":
            client.zadd("fleet:{main}:leases", {job_id: 1}, xx=True)
    make_due(client, "main", "delayed")
    project.release("old")
    project.noted("loading", 2)
    project.release("enough")
    assert new_load.wait() == 0
    workers.append(project.worker("--domain", "frozen"))

    def is_finished():
        time.sleep(0.2)
        return not client.exists("fleet:{main}:jobs")

    until(is_finished, 240)
    for worker in workers:
        worker.stop()

    spans = list(SPAN.iter_unpack((project.folder / "spans").read_bytes()))
    accepted = [range(ENDED, JOBS), range(FIRST_WINDOW, FIRST_WINDOW + WINDOWS)]
    accepted += [range(*note.details) for note in project.noted("accepted", 2)]
    assert {number for number, _, _ in spans} == {-1}.union(*accepted)
    assert BUDGET - old_leases + OLD_LEASES <= peak([span[1:] for span in spans] + old_spans) <= BUDGET
    metrics = tasks.app.metrics()["main"]
    assert metrics.succeeded == metrics.submitted == ENDED + sum(map(len, accepted)) + OLD_LEASES + BUDGET
