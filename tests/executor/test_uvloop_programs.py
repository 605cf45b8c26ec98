"""uvloop starts programs without `subprocess`. They belong to their job all the same."""

from tests.support.projects import is_running


def test_a_cancelled_job_takes_its_programs_on_uvloop_with_it(project):
    tasks = project.load("""
        import uvloop

        main = app.profile("main", budget=1, executor="thread")

        async def start_programs():
            direct = await asyncio.create_subprocess_exec("sleep", "60")
            script = "setsid sleep 60 >/dev/null & echo $! $FLEET_CHILD"
            shell = await asyncio.create_subprocess_shell(script, stdout=subprocess.PIPE, env={"PATH": os.defpath})
            orphan, *folder = (await shell.communicate())[0].decode().split()
            note("started", direct.pid, int(orphan), folder == [os.environ["FLEET_CHILD"]])
            await direct.wait()

        @main.task(stop_grace=60)
        def work():
            uvloop.run(start_programs())
    """)
    job = tasks.work.submit()
    project.worker()
    [started] = project.noted("started")
    *programs, has_folder = started.details
    job.cancel()
    with tasks.main.slot(wait=20):
        assert has_folder and not any(map(is_running, programs))
    assert is_running(started.pid)
