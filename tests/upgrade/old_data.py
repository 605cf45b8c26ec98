"""Has an earlier release fill Redis with every kind of data that it can store, and keeps a copy of that."""

import json
import shutil
import textwrap

from chaos.releases import WORKER
from tests.support.projects import PRELUDE, Project
from tests.support.servers import RedisServer
from tests.upgrade.releases import make_due

PROFILES = ("main", "ordered", "shaky", "windows")

# Both releases run this. What fails or hangs does so until the file "mended" exists.
TASKS = """
    import contextlib, dataclasses, sqlite3
    from fleet import Abort, Breaker, Window, current_job, receipts

    SETTINGS = {"executor": "thread", "lease": 600}
    main = app.profile("main", budget=10, key_budget=1, rate=5000, max_queue=1000, **SETTINGS)
    ordered = app.profile("ordered", budget=5, **SETTINGS)
    shaky = app.profile("shaky", budget=2, breaker=Breaker(min_calls=2, cooldown=3600), **SETTINGS)
    windows = app.profile("windows", budget=4, **SETTINGS)
    WINDOW = {"max_items": 3, "overlap": 1, "quiet": 3600, "max_wait": 3600, "retry_delay": 3600}


    @app.register
    @dataclasses.dataclass
    class Point:
        x: int


    def connect():
        return contextlib.closing(sqlite3.connect(HERE / "effects.db", timeout=60))


    def take_effect(name, *subject, **step):
        with connect() as connection, connection:
            def insert():
                connection.execute("INSERT INTO effects VALUES (?)", [name])

            receipts.once(connection, insert, *subject, **step)


    def misbehave(how):
        if (HERE / "mended").exists():
            return
        if how.startswith("held"):
            note("held")
            hold()
        if how.startswith("dead"):
            raise Abort("no")
        if how.startswith("failing"):
            raise OSError("not now")


    def echo(value):
        note("echo", str(value)[:20])
        return value


    def work(how, padding=b""):
        take_effect(how)
        if how == "held":
            current_job().progress(1, 4)
        misbehave(how)
        return how


    def digest(window: Window):
        shown = f"{window.key}: {' '.join(item[:2] for item in window.items)}, {window.overlap} old"
        take_effect(shown, window)
        take_effect(f"by the job's hash, {shown}", step="job")
        misbehave(window.key)
        return window.items


    def note_error(error, info):
        note("on_error", info.id)


    in_main = main.task(echo, on_error=note_error)
    in_order = ordered.task(echo)
    work_main = main.task(work, retries=5, retry_delay=3600, on_error=note_error)
    work_shaky = shaky.task(work, retries=5, retry_delay=3600)
    digests = windows.window(digest, **WINDOW)
    digests_shaky = shaky.window(digest, **WINDOW)
    brief = windows.window(digest, name="brief", quiet=0.05)
    if "LACKS_TASKS" not in os.environ:
        newer = main.task(echo, name="newer")
        newer_digests = windows.window(digest, name="newer_digest", **WINDOW)


    @main.task(cron="30 2 29 2 *", timezone="Europe/Paris")
    def by_cron():
        note("tick", "cron")


    @main.task(every=86400 * 300)
    def by_interval():
        note("tick", "interval")
"""

FILL = """
    import logging, redis
    from urllib.parse import quote
    from tasks import *

    assert Path(fleet.__file__).is_relative_to(os.environ["PYTHONPATH"])
    logging.disable()
    client, jobs = redis.Redis.from_url(os.environ["FLEET_URL"], protocol=2), {}
    with connect() as connection, connection:
        receipts.setup(connection)
        connection.execute("CREATE TABLE effects (name TEXT)")


    def add(task, key, items=("i1", "i2", "i3")):
        task.add_many(key, items, ids=[item[:2] for item in items])
        profile = "shaky" if task is digests_shaky else "windows"
        box = client.hget("fleet:{%s}:boxes" % profile, f"{task.name}/{quote(key, safe='')}")
        jobs[f"window {key}"] = app.job(f"{profile}:{box.split()[0].decode()}")


    def make_due(name, job):
        profile, short_id = job.id.split(":")
        key = "fleet:{%s}:%s" % (profile, name)
        client.zadd(key, {member: 1 for member in client.zrange(key, 0, -1) if short_id.encode() in member})


    def command(*words):
        subprocess.run([sys.executable, "-m", "fleet", *words], check=True)


    # Jobs that end or fail here, in the caller.
    jobs["result"], jobs["large result"] = in_main.submit(Point(1)), in_main.submit(b"r" * 700_000)
    jobs["dead"], jobs["large dead"] = work_main.submit("dead"), work_main.submit("dead large", b"d" * 700_000)
    jobs["retrying"] = work_main.options(key="behind a retry").submit("failing")
    for key in ("done", "dead", "dead, revived", "failing"):
        add(digests, key)
    add(digests, "dead/large @\\N{SNOWMAN}", ["i1" + "a" * 300_000, "i2" + "b" * 300_000, "i3"])
    add(newer_digests, "failing, unknown")
    app.drain()
    make_due("delayed", jobs["retrying"])
    app.drain()

    # The breaker opens, and two trials fail.
    jobs["shaky 1"], jobs["shaky 2"] = work_shaky.submit("failing 1"), work_shaky.submit("failing 2")
    app.drain("shaky")
    jobs["failed trial"] = work_shaky.submit("failing trial")
    add(digests_shaky, "failing trial")
    for _ in range(2):
        client.hset("fleet:{shaky}:state", "breaker:until", int(time.time() * 1000) - 1000)
        assert app.run_one("shaky")
    jobs["behind the breaker"] = work_shaky.submit("fine")

    # A worker sets aside the tasks that it lacks, and is killed while it runs others.
    make_due("delayed", jobs["window failing, unknown"])
    jobs["unknown"], jobs["unknown keyed"] = newer.submit("unknown"), newer.options(key="u").submit("unknown keyed")
    jobs["leased"] = work_main.submit("held")
    jobs["leased keyed"] = work_main.options(key="capped").submit("held keyed")
    jobs["leased cancelled"] = work_main.submit("held cancelled")
    jobs["leased expired"] = work_main.options(deadline=3600).submit("held expired")
    add(digests, "held")
    worker = subprocess.Popen([sys.executable, *sys.argv[1:], "tasks:app"], env=os.environ | {"LACKS_TASKS": "1"})
    try:
        for _ in range(5000):
            is_set_aside = [app.metrics()[name].unknown for name in ("main", "windows")] == [2, 1]
            if is_set_aside and (HERE / "notes").read_text().count('["held"') == 5 and jobs["leased"].info().progress:
                break
            time.sleep(0.01)
    finally:
        worker.kill()
        worker.wait()
    jobs["leased cancelled"].cancel()
    make_due("deadlines", jobs["leased expired"])
    slot = main.acquire()

    # Jobs that wait.
    jobs["queued"], jobs["large queued"] = in_main.submit("queued"), in_main.submit(b"q" * 700_000)
    jobs["like a window"] = in_main.submit("window a b 0 1\\n{x}")
    jobs["delayed"] = in_main.options(delay=3600).submit("delayed")
    jobs["unique"] = in_main.options(unique="only one").submit("unique")
    jobs["deadline"] = in_main.options(deadline=3600).submit("deadline")
    jobs["domain"] = in_main.options(domain="canary", key="k").submit("domain")
    jobs["blocked"] = in_main.options(key="capped").submit("blocked")
    jobs["behind a retry"] = in_main.options(key="behind a retry").submit("behind a retry")
    jobs["cancelled"] = in_main.submit("cancelled")
    jobs["cancelled"].cancel()
    jobs["expired"] = in_main.options(deadline=3600).submit("expired")
    make_due("deadlines", jobs["expired"])
    jobs["expired"].wait()
    with contextlib.suppress(fleet.JobExpired):
        in_main.options(deadline=0.2).call("expired call")
    for priority, key, name in [(0, "a", "a1"), (0, "a", "a2"), (0, "b", "b1"), (-5, None, "low"), (5, None, "high")]:
        jobs[name] = in_order.options(priority=priority, key=key).submit(name)
    command("profile", "set", "ordered", "--budget", "1")
    command("profile", "pause", "ordered")

    jobs["window dead, revived"].retry()
    add(digests, "open")
    add(digests, "cancelled")
    jobs["window cancelled"].cancel()
    digests.add_many("failing", ["i4", "i5"])
    digests.add("waiting", "i1", id="i1")
    brief.add("quiet", "i1")
    (HERE / "jobs.json").write_text(json.dumps({name: job.id for name, job in jobs.items()}))
    os._exit(0)
"""

# Prints what a user can see of each job and each profile, but for what changes with time alone.
DESCRIBE = """
    import hashlib
    from tasks import *


    def shown(read):
        try:
            text = repr(read())
        except fleet.FleetError as error:
            return type(error).__name__
        return text if len(text) < 500 else hashlib.sha256(text.encode()).hexdigest()


    described = {}
    for name, job_id in json.loads((HERE / "jobs.json").read_text()).items():
        job = app.job(job_id)
        info = job.info()
        varying = {} if info.state.ended else {"queue_duration": None, "call_duration": None}
        described[name] = dataclasses.asdict(info) | varying | {"arguments": shown(job.arguments)}
        if info.state.ended:
            described[name]["result"] = shown(job.result)
    for name, metrics in app.metrics().items():
        described[f"profile {name}"] = dataclasses.asdict(metrics) | {"rate_limited": None}
        described[f"dead letters of {name}"] = {"ids": [info.id for info in app.jobs(name)]}
        described[f"results of {name}"] = {"ids": [info.id for info in app.results(name)]}
    print(json.dumps(described, default=str))
"""


class OldData:
    """Its worker has been dead for longer than a lease."""

    def __init__(self, release, folder):
        self._folder = folder
        (folder / "tasks.py").write_text(PRELUDE + textwrap.dedent(TASKS))
        (folder / "fill.py").write_text(textwrap.dedent(FILL))
        (folder / "describe.py").write_text(textwrap.dedent(DESCRIBE))
        server = RedisServer(folder)
        project = Project(folder, server.url, None)
        try:
            release.python(project, "fill.py", *WORKER)
            for profile in PROFILES:
                make_due(server.client, profile, "leases", "worker_times", "domains")
            self.described = json.loads(release.python(project, "describe.py"))
            ticks = server.client.zrange("fleet:{main}:schedules", 0, -1, withscores=True)
            self.next_ticks = {member.split()[0].decode(): tick / 1000 for member, tick in ticks}
            self.dumps = {key.decode(): server.client.dump(key) for key in server.client.scan_iter()}
        finally:
            server.stop()
            project.close()
        self.on_error_ran_for = [note.details[0] for note in project.notes("on_error")]
        self.ids = json.loads((folder / "jobs.json").read_text())

    def restore(self, client_for):
        for key, dump in self.dumps.items():
            client_for(key).restore(key, 0, dump)

    def load(self, project):
        """Gives the project the user's database, and imports the tasks with today's code."""
        for name in ("effects.db", "jobs.json", "describe.py"):
            shutil.copy(self._folder / name, project.folder)
        return project.load(TASKS)
