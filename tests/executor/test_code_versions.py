"""A worker runs one version of the code, and moves to the next as a whole."""

import itertools
import os

import pytest

import fleet
from tests.support.projects import PRELUDE
from tests.support.servers import until

APP = """
main, other = app.profile("main", budget=4), app.profile("other", budget=1)
main.on_child_start(lambda: note("child"))
other.task(lambda: VERSION, name="answer")

@main.task
def answer(wait=None):
    note("started")
    wait and hold(wait)
    return VERSION

@main.task
def lazy(wait=None):
    import helper
    note("started")
    wait and hold(wait)
    return helper.VERSION
"""
_TIMES = itertools.count(10**9, 10)


def edit(project, name, source):
    """Python takes a file of the same size and second for unchanged."""
    path = project.folder / f"{name}.py"
    path.with_suffix(".new").write_text(source)
    os.utime(path.with_suffix(".new"), (next(_TIMES),) * 2)
    path.with_suffix(".new").replace(path)


def answers_of_two_children(project, task, name):
    started = len(project.notes("started"))
    jobs = task.submit_many([(name,)] * 2)
    project.noted("started", started + 2)
    project.release(name)
    return [job.result(30) for job in jobs]


def test_an_edit_reaches_every_child_of_every_profile(project):
    tasks = project.load('VERSION = "old"' + APP)
    worker = project.worker("--slots", 2)
    assert tasks.other.submit("answer").result(30) == "old"
    running = tasks.answer.submit("first")
    project.noted("started")
    edit(project, "tasks", PRELUDE + 'VERSION = "new"' + APP)
    assert tasks.answer.call() == "new"
    project.release("first")
    assert (running.result(30), running.info().attempts) == ("old", 1)
    assert answers_of_two_children(project, tasks.answer, "second") == ["new", "new"]
    assert tasks.other.submit("answer").result(30) == "new"
    assert worker.log.count("tasks.py has changed") == 1


def test_an_edit_of_a_module_that_a_task_imports_reaches_every_child(project):
    tasks = project.load(APP)
    edit(project, "helper", 'VERSION = "old"')
    project.worker("--slots", 2)
    running = tasks.lazy.submit("first")
    project.noted("started")
    edit(project, "helper", 'VERSION = "new"')
    assert tasks.lazy.call() == "new"
    project.release("first")
    assert running.result(30) == "old"
    assert answers_of_two_children(project, tasks.lazy, "second") == ["new", "new"]


def test_a_child_that_loaded_the_old_code_slowly_does_not_bring_it_back(project):
    source = APP + 'other.on_child_start(lambda: (note("slow"), hold("loaded")))'
    tasks = project.load('VERSION = "old"' + source)
    project.worker()
    waiting = tasks.other.submit("answer")
    project.noted("slow")
    edit(project, "tasks", PRELUDE + 'VERSION = "new"' + source)
    assert tasks.answer.call() == "new"
    project.release("loaded")
    assert waiting.result(30) == "new"


def test_the_options_and_tasks_of_the_new_code_apply(project):
    source = """
main = app.profile("main", budget=1)

@main.task(OPTIONS)
def flaky():
    return 10 // (fleet.current_job().attempt - 1)
"""
    tasks = project.load(source.replace("OPTIONS", ""))
    project.worker("--max-jobs-per-child", 1)
    added = tasks.main.submit("added")
    until(lambda: tasks.app.metrics()["main"].unknown == 1)
    assert tasks.flaky.submit().wait(30).state == "failed"
    source = source.replace("OPTIONS", "retries=1, retry_delay=0, on_error=lambda *_: note('error')")
    edit(project, "tasks", PRELUDE + source + "main.task(hold, name='added', timeout=0.1)")
    assert tasks.flaky.submit().result(30) == 10
    assert added.wait(30).error.type == "TaskTimeout"
    project.noted("error")


@pytest.mark.parametrize("cause", ["edit", "setting"])
def test_a_task_that_a_child_lacked_comes_back(project, cause):
    source = """
main = app.profile("main", budget=1)
stays = main.task(lambda: 1, name="stays")
if not (HERE / "off").exists():
    goes = main.task(lambda: 2, name="goes")
"""
    tasks = project.load(source)
    worker = project.worker()
    if cause == "edit":
        edit(project, "tasks", PRELUDE + source.partition("if not")[0])
    else:
        project.release("off")
    job = tasks.goes.submit()
    until(lambda: tasks.app.metrics()["main"].unknown == 1)
    assert tasks.stays.call() == 1
    assert "no longer declares task goes" in worker.log
    if cause == "edit":
        edit(project, "tasks", PRELUDE + source)
    else:
        (project.folder / "off").unlink()
    assert (job.result(40), job.info().attempts) == (2, 1)


def test_a_module_that_differs_in_every_child_does_not_keep_replacing_them(project):
    tasks = project.load(
        APP
        + """
VERSION = "same"

@main.on_child_start
def generate():
    (HERE / f"{os.getpid()}.new").write_text(f"PID = {os.getpid()}")
    (HERE / f"{os.getpid()}.new").replace(HERE / "generated.py")
    import generated
"""
    )
    project.worker("--slots", 2)

    def started_no_child(name):
        before = len(project.notes("child"))
        answers_of_two_children(project, tasks.answer, name)
        return len(project.notes("child")) == before

    assert any(started_no_child(f"round-{number}") for number in range(12))


NOTEBOOK = """
app = Fleet()
main = app.profile("main", budget=2)
SUFFIX, settings = "", {"prefix": ""}

def helper():
    return "old"

@main.task
def answer(wait=None):
    note("started")
    wait and hold(wait)
    return settings["prefix"] + helper() + SUFFIX
"""


@pytest.mark.compat
@pytest.mark.parametrize(
    ("cell", "new"),
    [("def helper(): return 'new'", "new"), ("SUFFIX = 'er'", "older"), ("settings['prefix'] = 'b'", "bold")],
)
def test_forked_children_agree(project, cell, new):
    prelude = project.load("")
    notebook = {"__name__": "__main__", "Fleet": fleet.Fleet, "note": prelude.note, "hold": prelude.hold}
    exec(NOTEBOOK, notebook)
    with notebook["app"] as app, fleet.Worker(app, grace=0) as worker:
        worker.start("main", slots=2)
        running = notebook["answer"].submit("first")
        project.noted("started")
        exec(cell, notebook)
        assert notebook["answer"].call() == new
        project.release("first")
        assert running.result(30) == "old"
        assert answers_of_two_children(project, notebook["answer"], "second") == [new, new]
        assert answers_of_two_children(project, notebook["answer"], "third") == [new, new]
        assert len({note.pid for note in project.notes("started")}) == 3


def test_on_error_hooks_move_too(project):
    source = "\nfail = app.profile('main', budget=1).task(sys.exit, name='fail', on_error=lambda *_: note(VERSION))"
    tasks = project.load('VERSION = "old"' + source)
    project.worker("--max-jobs-per-child", 1)
    tasks.fail.submit()
    project.noted("old")
    edit(project, "tasks", PRELUDE + 'VERSION = "new"' + source)
    tasks.fail.submit()
    project.noted("new")


def test_each_of_many_edits_in_a_row_counts(project):
    tasks = project.load("VERSION = 0" + APP)
    project.worker("--slots", 1)
    profiles = [tasks.main, tasks.other]
    for version in range(7):
        edit(project, "tasks", PRELUDE + f"VERSION = {version}" + APP)
        assert profiles[version % 2].submit("answer").result(30) == version
    assert [profile.submit("answer").result(30) for profile in profiles] == [6, 6]


def test_every_new_function_in_a_notebook_counts(project):
    notebook = {"__name__": "__main__", "Fleet": lambda: fleet.Fleet(project.url), "note": lambda event: None}
    exec(NOTEBOOK + "other = app.profile('other', budget=1).task(lambda: helper(), name='other')", notebook)
    tasks = [notebook["answer"], notebook["other"]]
    with notebook["app"] as app, fleet.Worker(app, grace=0) as worker:
        worker.start("main", slots=1), worker.start("other", slots=1)
        for version in range(7):
            exec(f"def helper(): return '{version}'", notebook)
            assert tasks[version % 2].call() == str(version)
        assert [task.call() for task in tasks] == ["6", "6"]


# Each import gets the next number.
NUMBERED = """
import fcntl
VERSION = "same"
with open(HERE / "count", "a") as count:
    fcntl.flock(count, fcntl.LOCK_EX)
    NUMBER = os.fstat(count.fileno()).st_size
    count.write(".")
"""
GENERATED = """
sys.dont_write_bytecode = True
(HERE / "generated.py").write_text(f"FIELDS = {NUMBER // 2 % 2}")
import generated
"""


@pytest.mark.parametrize(
    "source",
    [GENERATED, "main.task(hold, name=f'ping{NUMBER}')", "main.task(hold, name=f'ping{NUMBER // 2 % 2}')"],
    ids=["module", "task", "two tasks"],
)
def test_code_that_differs_between_imports_soon_stops_replacing_children(project, source):
    tasks = project.load(APP + NUMBERED + source)
    worker = project.worker("--slots", 1, "--max-jobs-per-child", 1)
    for _ in range(10):
        tasks.answer.call()
    assert worker.log.count("has changed") <= 2


def test_edits_that_land_during_an_import_are_noticed(project):
    source = APP + "\nif (HERE / 'slow').exists():\n    note('importing'), hold((HERE / 'slow').read_text())"
    edit(project, "helper", "VERSION = 0")
    tasks = project.load(source + "\nfrom helper import VERSION")
    project.worker("-p", "main", "-p", "other", "--slots", 2)
    for version in (1, 2):
        assert tasks.other.submit("answer").result(30) == version - 1
        # This takes up any child that there is, so that the next job starts one.
        running = tasks.answer.submit(f"end-{version}")
        project.noted("started", 2 * version - 1)
        (project.folder / "slow").write_text(f"import-{version}")
        first = tasks.answer.submit(f"end-{version}")
        project.noted("importing", version)
        edit(project, "helper", f"VERSION = {version}")
        (project.folder / "slow").unlink()
        project.release(f"import-{version}")
        project.noted("started", 2 * version)
        project.release(f"end-{version}")
        assert (running.result(30), first.result(30)) == (version - 1, version)
    project.fleet("workers", "resize", "all", 3, "-p", "main")
    tasks.answer.submit_many([("last",)] * 3)
    project.noted("started", 7)
    assert tasks.other.submit("answer").result(30) == 2


@pytest.mark.parametrize("use", ["from helper import VERSION", ""], ids=["at import", "in the task"])
def test_a_deploy_by_symlink_reaches_every_child(project, use):
    tasks = project.load(APP)
    source = f"{PRELUDE}HERE = Path({str(project.folder)!r})\n{APP}"
    for release in ("old", "new"):
        (project.folder / release / "lib").mkdir(parents=True)
        edit(project, f"{release}/lib/helper", f"VERSION = {release!r}")
        edit(
            project,
            f"{release}/site_app",
            f"{source}sys.path.insert(0, f'{{Path(__file__).resolve().parent}}/lib')\n{use}",
        )
    link = project.folder / "current"
    link.symlink_to("old")
    project.worker("--slots", 2, spec="site_app:app", PYTHONPATH=str(link))
    running = tasks.lazy.submit("first")
    project.noted("started")
    link.unlink(), link.symlink_to("new")
    assert tasks.lazy.call() == "new"
    project.release("first")
    assert running.result(30) == "old"
    assert answers_of_two_children(project, tasks.lazy, "second") == ["new", "new"]


def test_profiles_may_load_different_modules_of_one_name(project):
    source = """
VERSION = "same"
for profile in (main, other):
    profile.on_child_start(lambda name=profile.name: (sys.path.append(str(HERE / name)), __import__("model")))
"""
    tasks = project.load(APP + source)
    for name in ("main", "other"):
        (project.folder / name).mkdir()
        edit(project, f"{name}/model", f"NAME = {name!r}")
    worker = project.worker()
    assert tasks.answer.call() == tasks.other.submit("answer").result(30)
    assert "has changed" not in worker.log
