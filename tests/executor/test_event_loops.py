"""Coroutines run on the kind of event loop that the app has chosen, with every promise kept."""

import pytest

from fleet import TaskTimeout
from tests.support.servers import until

TASKS = """
    import gc, uvloop

    main = app.profile("main", budget=4, executor={executor!r}, loop_factory={factory})
    if os.environ.get("POLICY"):
        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())

    def on_uvloop():
        return isinstance(asyncio.get_running_loop(), uvloop.Loop)

    @app.on("started")
    def started(info):
        note("supervisor", any(type(each) is uvloop.Loop for each in gc.get_objects()))

    @main.on_child_start
    async def start():
        note("hook", on_uvloop())

    @main.task
    async def which():
        return on_uvloop(), bytes(2_000_000)

    @main.task(timeout=0.2, stop_grace=60)
    async def awaits_a_thread():
        await asyncio.to_thread(hold)

    @main.task(timeout=0.5)
    async def blocks():
        await asyncio.sleep(0.01)
        time.sleep(60)

    @main.task(timeout=30)
    async def bystander():
        note("bystander")
        while not (HERE / "done").exists():
            await asyncio.sleep(0.01)
        return fleet.current_job().attempt
"""


@pytest.mark.parametrize(
    ("executor", "factory", "policy"),
    [("async", None, "yes"), ("process", "uvloop.new_event_loop", ""), ("thread", "uvloop.new_event_loop", "")],
)
def test_tasks_and_hooks_run_on_it_and_a_slot_is_held_for_work_on_a_thread(project, executor, factory, policy):
    tasks = project.load(TASKS.format(executor=executor, factory=factory))
    worker = project.worker(POLICY=policy)
    assert tasks.which.call() == (True, bytes(2_000_000))
    assert project.notes("hook")[0].details == [True]
    assert project.noted("supervisor")[0].details == [False], "uvloop's timers would crash it now and then"
    with pytest.raises(TaskTimeout):
        tasks.awaits_a_thread.call()
    assert tasks.app.metrics()["main"].in_flight == 1
    project.release()
    until(lambda: tasks.app.metrics()["main"].in_flight == 0)
    worker.stop()


@pytest.mark.compat
def test_the_job_that_blocks_uvloop_is_told_from_the_others(project):
    tasks = project.load(TASKS.format(executor="async", factory="uvloop.new_event_loop"))
    project.worker()
    bystander = tasks.bystander.submit()
    project.noted("bystander")
    blocker = tasks.blocks.submit()
    with pytest.raises(TaskTimeout):
        blocker.result(30)
    project.release("done")
    assert (bystander.result(30), blocker.info().attempts) == (1, 1)
    assert len({note.pid for note in project.notes("hook")}) == 2, "nothing had to be isolated"
