from types import SimpleNamespace

import pytest

import fleet

FLOW_KEYS = (
    "flows",
    "flow_nodes",
    "flow_calls",
    "staged_flows",
    "step_restarts",
    "fetching_steps",
    "outbox",
    "pending",
)
JOB_KEYS = ("jobs", "outcomes", "blobs", "blob_links", "expiry", "finished", "dead", "queue", "deadlines")


def declare(app, **options):
    """Tasks in two profiles. `ran` lists their calls, and `broken` has the values that `check` fails on."""
    near, far = app.profile("near", budget=2, **options), app.profile("far", budget=2, **options)
    ran, broken = [], set()

    @near.task(keep_result=0)
    def add(x, by=1):
        ran.append(("add", x))
        return x + by

    @far.task
    def check(x):
        ran.append(("check", x))
        if x in broken:
            raise ValueError(f"{x} is broken")
        return x

    @far.task
    def total(values):
        ran.append(("total", len(values)))
        return sum(values)

    @near.task
    def tidy(error, name="tidy"):
        ran.append((name, error.type))

    @far.task
    def fan_out(count):
        ran.append(("fan_out", count))
        return fleet.group(add.step(n).then(check) for n in range(count)).then(total)

    @far.task
    def make(size):
        return b"x" * size

    measure = near.task(lambda value, extra=b"": len(value) + len(extra), name="measure")
    return SimpleNamespace(**locals())


@pytest.fixture
def tasks(app):
    return declare(app)


def left_in(server):
    """The keys of profiles that hold anything of a job or a flow."""
    return [key for key in server.client.scan_iter() if key.decode().rpartition(":")[2] in FLOW_KEYS + JOB_KEYS]
