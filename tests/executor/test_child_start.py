"""A child that is slow to start, or cannot, holds no slot and is named as the cause."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import fleet
from tests.support.servers import until

# Children after the first `quick` wait in their hook until the test lets go.
LOADING = """
    main = app.profile("main", budget=2, executor=EXECUTOR)

    @main.on_child_start
    def load_model():
        note("loading")
        if (HERE / "notes").read_text().count("loading") > QUICK:
            hold("loaded")

    @main.task(timeout=60)
    def timed():
        return os.getpid()

    @main.task
    def held():
        note("held")
        hold()

    @main.task
    def crash_once():
        if not (HERE / "crashed").exists():
            (HERE / "crashed").touch()
            os._exit(1)
        return "alone"
"""


def loading(project, executor, quick):
    return project.load(LOADING.replace("EXECUTOR", repr(executor)).replace("QUICK", str(quick)))


def test_a_job_that_must_run_alone_holds_no_slot_while_its_child_loads(project):
    tasks = loading(project, "thread", quick=2)
    project.worker()
    tasks.held.submit()
    project.noted("held")
    isolated = tasks.crash_once.submit()
    # Both run again alone. The second child takes `held`, and the third never finishes loading.
    project.noted("held", 2), project.noted("loading", 3)
    until(lambda: isolated.status() == "queued", what="the job to go back")
    with tasks.main.slot(wait=20):
        assert isolated.info().attempts == 0
    project.release("loaded")
    assert isolated.result(30) == "alone"


@pytest.mark.parametrize("executor", ["process", "thread"])
def test_dispatch_waits_for_a_slow_load_without_a_slot(project, executor):
    tasks = loading(project, executor, quick=0)
    with ThreadPoolExecutor(2) as threads:
        try:
            admissions = [threads.submit(tasks.timed.dispatch) for _ in range(2)]
            project.noted("loading")
            with tasks.main.slot(wait=10), tasks.main.slot(wait=10):
                pass
        finally:
            project.release("loaded")
    assert [admission.result().admitted for admission in admissions] == [True, True]


def test_run_one_waits_for_a_slow_load_without_a_slot(project):
    tasks = project.load("""
        main = app.profile("main", budget=1)
        main.on_child_start(lambda: (note("loading"), hold("loaded")))
        timed = main.task(lambda: "done", name="timed", timeout=60)
    """)
    job = tasks.timed.submit()
    with ThreadPoolExecutor(1) as threads:
        try:
            ran = threads.submit(tasks.app.run_one)
            project.noted("loading")
            with tasks.main.slot(wait=10):
                pass
        finally:
            project.release("loaded")
    assert (ran.result().id, job.result(0), job.info().attempts) == (job.id, "done", 1)


def test_a_deadline_covers_the_wait_for_a_child(project):
    tasks = loading(project, "process", quick=0)
    with pytest.raises(fleet.JobExpired):
        tasks.timed.options(deadline=2).dispatch()
    project.release("loaded")


def assert_named(project, app, cause):
    until(lambda: cause in app.narrate(), 40, "the cause to be named")
    assert "all busy" not in app.narrate()
    assert cause in " ".join(project.fleet("status", "--explain").split())
    assert "child" in project.fleet("status")
    assert cause in " ".join(project.run("fleet", "doctor").stdout.split())


def test_a_hook_that_hangs_is_logged_and_named_until_it_ends(project):
    tasks = loading(project, "process", quick=0)
    job = tasks.timed.submit()
    worker = project.worker()
    until(lambda: "on_child_start hook load_model" in worker.log, 40)
    assert_named(project, tasks.app, "on_child_start hook load_model")
    assert tasks.app.metrics()["main"].in_flight == 0
    project.release("loaded")
    assert job.wait(30).attempts == 1
    until(lambda: "load_model" not in tasks.app.narrate())


def test_a_hook_that_fails_is_named_until_it_works(project):
    tasks = project.load("""
        main = app.profile("main", budget=1)
        job = main.task(lambda: "done", name="job")

        @main.on_child_start
        def load_model():
            if not (HERE / "mended").exists():
                sys.exit("no GPU")
    """)
    job = tasks.job.submit()
    worker = project.worker()
    assert_named(project, tasks.app, "SystemExit: no GPU")
    assert "on_child_start hook load_model" in worker.log
    project.release("mended")
    assert job.result(60) == "done"
    until(lambda: "no GPU" not in tasks.app.narrate())


ISOLATING = """
    main = app.profile("main", budget=2, executor="thread", OPTIONS)

    @main.on_child_start
    def load_model():
        if (HERE / "troubled").exists():
            note("trouble")
            TROUBLE

    @main.task(retries=1, retry_delay=0)
    def isolated():
        attempt = fleet.current_job().attempt
        if attempt == 1:
            os._exit(1)
        if attempt == 2:
            # The job with the higher priority takes this child next.
            note("alone"), hold("fail")
            raise ValueError
        note("ran", "isolated")

    @main.task
    def other(name, wait=None):
        note("ran", name)
        wait and hold(wait)
"""


def isolating(project, trouble, options=""):
    return project.load(ISOLATING.replace("TROUBLE", trouble).replace("OPTIONS", options))


def leave_isolated_job_without_a_child(project, tasks):
    """A long job takes the only child, a second slot comes free, and the child for that slot runs into trouble."""
    project.noted("alone")
    project.release("troubled")
    tasks.other.options(priority=5).submit("long", "go")
    project.release("fail")
    project.noted("ran")
    project.fleet("workers", "resize", "all", 2, "-p", "main")
    project.noted("trouble")


@pytest.mark.parametrize("trouble", ["hold('mended')", "(HERE / 'mended').stat()"], ids=["hangs", "fails"])
def test_other_jobs_go_on_while_one_waits_for_a_child_to_itself(project, trouble):
    tasks = isolating(project, trouble, "key_budget=1")
    project.worker("--slots", 1)
    isolated, behind = tasks.isolated.options(key="a").submit(), tasks.other.options(key="a").submit("behind")
    leave_isolated_job_without_a_child(project, tasks)
    for number in range(3):
        tasks.other.submit(number).result(20)
    until(lambda: isolated.status() == "delayed", what="the job to step aside")
    project.release("mended")
    assert (behind.result(60), isolated.info().attempts) == (None, 3)
    assert [note.details[0] for note in project.notes("ran")] == ["long", 0, 1, 2, "isolated", "behind"]


def test_a_hook_need_not_be_hashable(project):
    tasks = project.load("""
        from dataclasses import dataclass
        main = app.profile("main", budget=2)

        @dataclass
        class Load:
            path: str

            def __call__(self):
                note("loaded")

        main.on_child_start(Load("model.bin"))
        inner = main.task(lambda: 1, name="inner")
        outer = main.task(lambda: inner.dispatch().result, name="outer")
    """)
    assert tasks.inner.dispatch().result == tasks.inner.dispatch().result == 1
    project.worker("--slots", 1)
    assert tasks.outer.submit().result(20) == 1
    assert len(project.notes("loaded")) == 2


def test_the_first_timed_dispatch_of_a_profile_logs_nothing(project, caplog):
    tasks = loading(project, "process", quick=1)
    assert tasks.timed.dispatch().admitted
    assert caplog.messages == []


def test_a_burst_waits_for_a_job_that_it_has_delayed(project):
    tasks = isolating(project, "hold('mended')")
    isolated = tasks.isolated.submit()
    worker = project.worker("--burst", "--slots", 1)
    leave_isolated_job_without_a_child(project, tasks)
    until(lambda: isolated.status() == "delayed")
    project.release("go")
    assert (worker.wait(), isolated.status()) == (0, "succeeded")
