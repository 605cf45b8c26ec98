"""`fleet-worker --reload`, with real edits under a real worker."""

import os
import signal

import pytest

from fleet.worker.source_files import SourceFiles
from tests.support.servers import until

APP = """
main = app.profile("main", budget=2, executor="thread")
(HERE / "made_at_import.py").write_text(f"AT = {time.time()}")

@main.task
def version():
    import helper
    return helper.VERSION

@main.task
def held():
    note("held", fleet.current_job().attempt)
    hold()

@main.task
def generate():
    (HERE / "generated.py").write_text(f"AT = {time.time()}")
    (HERE / "output").mkdir()
    subprocess.run(["cp", HERE / "generated.py", HERE / "output"], check=True)

for plugin in HERE.glob("plugins/*.py"):
    exec(plugin.read_text())
"""
PLUGIN = """
extra = app.profile("extra", budget=3, executor="thread")
extra.task(lambda: note("tick"), name="tick", every=0.2)
app.on("succeeded", lambda info: note("listener"))
"""


def starts(worker):
    return worker.log.count(" serves ")


def test_edits_take_effect_and_cost_no_job_an_attempt(project):
    tasks, folder = project.load(APP), project.folder
    source, helper = (folder / "tasks.py").read_text(), folder / "helper.py"
    helper.write_text("VERSION = 1")
    (folder / "tasks.py").write_text(source + "def broken(:")
    worker = project.start("fleet-worker", "tasks:app", "--reload", PYTHONDONTWRITEBYTECODE="")
    until(lambda: "save a file to start it again" in worker.log)
    assert "SyntaxError" in worker.log

    # An editor that writes a new file and renames it over the old one.
    first = tasks.version.submit()
    (folder / "tasks.py.tmp").write_text(source)
    os.replace(folder / "tasks.py.tmp", folder / "tasks.py")
    assert first.result(30) == 1
    tasks.generate.call()
    job = tasks.held.submit()
    project.noted("held")

    # The cached bytecode looks fresh, since the size and the time are the same. A new folder comes with the same save.
    written = helper.stat()
    (folder / ".staged").mkdir()
    (folder / ".staged" / "extra.py").write_text(PLUGIN)
    helper.write_text("VERSION = 2")
    os.utime(helper, ns=(written.st_atime_ns, written.st_mtime_ns))
    (folder / ".staged").rename(folder / "plugins")
    project.noted("held", 2)
    project.noted("tick"), project.noted("listener")
    assert (tasks.version.call(), tasks.app.metrics()["extra"].budget) == (2, 3)
    assert (starts(worker), "generated.py" in worker.log, "made_at_import" in worker.log) == (2, False, False)

    worker.signal(signal.SIGINT)
    assert worker.wait() == 0
    assert [note.details for note in project.notes("held")] == [[1], [1]]
    assert (job.status(), project.processes()) == ("queued", [])


@pytest.mark.compat
@pytest.mark.parametrize(("number", "stop_grace"), [(signal.SIGTERM, 100), (signal.SIGKILL, 0.1)])
def test_nothing_outlives_the_watcher(project, number, stop_grace, tmp_path_factory):
    tasks = project.load(
        """
        if "FLEET_TEST_PROJECT" in os.environ:
            helper = subprocess.Popen(["sleep", "100"])

        @app.profile("main", budget=1).task(stop_grace=STOP_GRACE)
        def held():
            try:
                note("held")
                hold()
            finally:
                hold()
        """.replace("STOP_GRACE", str(stop_grace))
    )
    temporary = tmp_path_factory.mktemp("temporary")
    worker, job = project.worker("--reload", "--grace", "0", TMPDIR=str(temporary)), tasks.held.submit()
    project.noted("held")
    worker.signal(number)
    until(lambda: not project.processes())
    assert (job.status(), job.info().attempts, list(temporary.iterdir())) == ("queued", 0, [])


def test_which_files_count_as_edited(tmp_path):
    def write(name, text="x = 1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    def edited(*paths):
        return sorted(str(file.relative_to(tmp_path)) for file in files.changed(filter(files.is_followed, paths)))

    tasks, _, _ = write("tasks.py"), write("shop/models.py"), write("env/pyvenv.cfg")
    files = SourceFiles([tmp_path], include=[".env", "*.yaml"], exclude=["scratch", "*_pb2.py"])
    files.read_all()
    noise = [".tasks.py.swp", ".#tasks.py", "#tasks.py#", "tasks.py~", "4913", "flycheck_tasks.py", "out.json"]
    noise += ["env/lib/six.py", ".git/hook.py", "web/node_modules/gyp.py", "scratch/a/b.py", "shop/api_pb2.py"]
    assert edited(*map(write, noise), tmp_path / "env", tmp_path / "scratch") == []

    # Vim moves the file away, and writes it anew.
    backup = tasks.rename(tmp_path / "tasks.py~")
    assert edited(backup, write("tasks.py")) == []
    assert edited(write("tasks.py", "x = 2"), write(".env"), write("a/b.yaml")) == [".env", "a/b.yaml", "tasks.py"]
    assert edited(write("shop/migrations/0001_initial.py")) == ["shop/migrations/0001_initial.py"]
    (tmp_path / "shop").rename(tmp_path / ".trash")
    tasks.unlink()
    assert edited(tmp_path / "shop", tasks) == ["shop/migrations/0001_initial.py", "shop/models.py", "tasks.py"]


def test_a_worker_without_the_flags_loads_none_of_this(project):
    (project.folder / "tasks.py").write_text(
        "import atexit, sys, fleet\n"
        "app = fleet.Fleet()\n"
        "app.profile('main', budget=1)\n"
        "atexit.register(lambda: print(*sys.modules))\n"
    )
    loaded = set(project.run("fleet-worker", "tasks:app", "--burst").stdout.split())
    unwanted = {"watchfiles", "bdb", "fleet.worker.file_watcher", "fleet.util.written_files", "fleet.inline.waiting"}
    assert ("fleet.worker.supervisor" in loaded, loaded & unwanted) == (True, set())
