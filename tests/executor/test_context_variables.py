"""A job starts with the context variables of the import and the start-up hooks, and never with another job's."""

import asyncio
import contextvars

import pytest

pytestmark = pytest.mark.compat

TASKS = """
    import contextvars, decimal
    from concurrent.futures import ThreadPoolExecutor

    tenant, imported, plain_hook, async_hook = (contextvars.ContextVar(name, default=None) for name in "abcd")
    imported.set("import")
    decimal.setcontext(decimal.Context(prec=20))
    main = app.profile("main", budget=2, executor=EXECUTOR)
    tokens = []

    @app.on_child_start
    def start():
        tokens.append(plain_hook.set("plain hook"))

    @main.on_child_start
    async def connect():
        async_hook.set("async hook")

    @main.on_child_stop
    def stop():
        plain_hook.reset(tokens.pop())
        note("stop", async_hook.get())

    @main.task
    def plain(name):
        seen = [tenant.get(), imported.get(), plain_hook.get(), async_hook.get(), decimal.getcontext().prec]
        tenant.set(name)
        imported.set(name)
        decimal.getcontext().prec = 3
        return seen

    @main.task
    async def coroutine(name):
        await asyncio.sleep(0)
        return plain(name)

    @main.task
    def nested(name):
        plain(name)
        return plain.dispatch("inner").result
"""
CLEAN = [None, "import", "plain hook", "async hook", 20]


def load(project, executor="None"):
    return project.load(TASKS.replace("EXECUTOR", executor))


@pytest.mark.parametrize("executor", ["'process'", "'thread'", "'async'", "ThreadPoolExecutor(1)"])
def test_on_a_worker(project, executor):
    tasks = contextvars.Context().run(load, project, executor)
    jobs = [task.submit(name) for name in "abc" for task in (tasks.plain, tasks.coroutine)]
    project.burst("--slots", 1)
    assert [job.result(0) for job in jobs] == [CLEAN] * 6
    assert [note.details for note in project.notes("stop")] == [["async hook"]]


def test_in_a_blocking_caller(project):
    def caller():
        tasks = load(project)
        seen = [task.dispatch(name).result for name in "ab" for task in (tasks.plain, tasks.coroutine, tasks.nested)]
        assert seen == [CLEAN] * 6
        assert (tasks.tenant.get(), tasks.imported.get()) == (None, "import")

    contextvars.Context().run(caller)


def test_in_callers_on_a_loop(project):
    async def request(tasks):
        seen = [(await task.aio.dispatch(name)).result for name in "ab" for task in (tasks.coroutine, tasks.plain)]
        assert seen == [CLEAN] * 4
        assert (tasks.tenant.get(), tasks.imported.get()) == (None, "import")

    async def server():
        tasks = load(project)
        # Only the first request runs the hooks.
        for _ in range(2):
            await asyncio.create_task(request(tasks))

    asyncio.run(server())


def test_a_forked_child_keeps_nothing_of_the_caller_that_started_it(app):
    tenant = contextvars.ContextVar("tenant", default=None)
    who = app.profile("main", budget=1).task(lambda: tenant.get(), name="who", timeout=60)

    def request(name):
        tenant.set(name)
        return who.dispatch().result

    assert [contextvars.Context().run(request, name) for name in "ab"] == [None, None]
