"""The programs and the names in the manual of the last release work on today's code."""

import json
import re
import textwrap

import pytest

from chaos.nodes import free_port
from chaos.releases import WORKER
from tests.project import services, test_docs, test_service
from tests.project.test_service import service  # noqa: F401 - a fixture
from tests.support.servers import until

# What the manual's fragments take for granted.
CONTEXT = """
    import sqlite3
    from fleet import Catalog, JobInfo, Scaling, Window

    vision = app.profile("vision", budget=4, capabilities=["ocr"])
    reports, memory = app.profile("reports", budget=4), app.profile("memory", budget=4)
    Episode = Summary = str
    episode, episodes, event_ids = "one", ["two", "three"], ["evt-2", "evt-3"]
    connection = sqlite3.connect(":memory:")


    @vision.task
    def ocr(path: str) -> str:
        return path


    def cached_rate(currency): ...
    def write_results(fence): ...


    if __name__ == "tasks":
        vision.command("thumb", ["true", "{src}", "{dst}"])
"""
# These blocks are whole programs, which other tests here run.
WHOLE_PROGRAMS = ("tutorial.md", "testing.md")
RUN_FRAGMENTS = """
import json, pathlib, sys, types
context = pathlib.Path("tasks.py").read_text()
for number, block in enumerate(json.loads(pathlib.Path("blocks.json").read_text())):
    module = sys.modules[f"block_{number}"] = types.ModuleType(f"block_{number}")
    module.__file__ = "tasks.py"
    exec(context, vars(module))
    if 'app.profile("vision"' in block:
        module.app = module.Fleet()
    exec(block, vars(module))
    module.app.close()
    print(number)
"""

# Prints every name that a program or a script may depend on, as "<owner> <name>".
LIST_NAMES = """
    import ast, click, contextlib, inspect, re, urllib.request
    from click.testing import CliRunner
    from fleet import receipts, testing
    from fleet.cli import main, worker
    from tasks import *

    names = set()


    def add(owner, found):
        names.update(f"{owner} {name}" for name in found if not name.startswith("_"))


    def add_command(path, command):
        add(path, (name for each in command.params if not getattr(each, "hidden", 0) for name in each.opts))
        add(f"{path} with the choice", (name for each in command.params for name in getattr(each.type, "choices", ())))
        context = click.Context(command)
        for name in command.list_commands(context) if isinstance(command, click.Group) else ():
            add(path, [name])
            add_command(f"{path} {name}", command.get_command(context, name))


    def add_object(owner, value):
        for name in {*dir(value), *getattr(value, "__annotations__", ())}:
            add(f"attribute of {owner}", [name])
            if inspect.isroutine(method := getattr(value, name, None)) and not name.startswith("_"):
                with contextlib.suppress(ValueError, TypeError):
                    parameters = inspect.signature(method).parameters
                    add(f"attribute of {owner}", (f"with parameter {each}: {name}" for each in parameters))


    def add_fields(owner, value):
        if isinstance(value, dict):
            add(owner, value)
            for name, inner in value.items():
                add_fields(f"{owner} {name}", inner)
        for inner in value if isinstance(value, list) else ():
            add_fields(owner, inner)


    def fetch(path, once_it_has=""):
        for _ in range(600):
            with contextlib.suppress(OSError):
                text = urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}{path}").read().decode()
                if re.search(once_it_has, text):
                    return text
            time.sleep(0.05)
        raise TimeoutError(once_it_has)


    add_command("fleet", main.main)
    add_command("fleet-worker", worker.main)
    add("from fleet import", fleet.__all__)
    for name in fleet.__all__:
        add_object(name, getattr(fleet, name))
    job = ocr.submit("a.png")
    job.result(30)
    # Some names appear only once the coordinator has measured the job and the worker.
    fetch("/metrics", "fleet_call_duration_mean_seconds{")
    fetch("/metrics", "fleet_workers{.*vision.*} 1")
    used = {"app": app, "profile": vision, "task": ocr, "job": job, "window": memory.window(lambda w: 0, name="w")}
    for name, value in used.items():
        add_object(name, value)
        add_object(f"{name}.aio", value.aio)
    for name, value in {"receipts": receipts, "Harness": testing.Harness, "catalog": app.catalog}.items():
        add_object(name, value)
    for path in Path(fleet.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            match call:
                case ast.Call(func=ast.Name(id="event"), args=[_, ast.Constant(value=name), *_]):
                    add("log event", [name, *(f"{name} {each.arg}" for each in call.keywords if each.arg)])
                case ast.Constant(value=str(text)) if re.fullmatch("job_(started|succeeded|retried|failed)", text):
                    add("log event", [text])
    for words in ("status", "doctor", "workers list", "jobs list vision --state ended", f"jobs show {job.id}"):
        printed = CliRunner().invoke(main.main, [*words.split(), "--json"]).stdout
        add_fields(" ".join(words.split()[:2]) + " --json", json.loads(printed))
    add_fields("/api/metrics", json.loads(fetch("/api/metrics")))
    add("/metrics", re.findall(r"^# TYPE (\\S+ \\S+)", fetch("/metrics"), re.MULTILINE))
    print(json.dumps(sorted(names)))
"""


@pytest.fixture
def old_manual(old_release, monkeypatch):
    """Has the tests of today's manual read the old one."""
    monkeypatch.setattr(test_docs, "ROOT", old_release.folder)
    for module in (services, test_service):
        monkeypatch.setattr(module, "EXAMPLES", old_release.folder / "examples")
    return {page.name: page.read_text() for page in sorted(old_release.folder.glob("docs/*.md"))}


@pytest.mark.parametrize(
    "check", ["readme_gets_a_result", "tutorial", "testing_page", "compress_example", "digest_example"]
)
def test_a_whole_program(check, old_manual, project):
    getattr(test_docs, f"test_the_{check}")(project)


def test_the_service_example(old_manual, service, project, app):  # noqa: F811
    test_service.test_the_service(service, project, app)


def test_the_primes_example(old_release, project, app):
    (project.folder / "primes.py").write_text((old_release.folder / "examples" / "primes.py").read_text())
    project.worker(spec="primes:app")
    producer = project.start("python", "primes.py")
    job_id = until(lambda: re.match(r"submitted (\S+)\n", producer.log))[1]
    assert app.job(job_id).result(60) >= 1229
    producer.stop()


def test_every_fragment(old_manual, project):
    pages = [text for name, text in old_manual.items() if name not in WHOLE_PROGRAMS]
    blocks = [block for text in pages for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL)]
    (project.folder / "blocks.json").write_text(json.dumps(blocks))
    project.load(CONTEXT)
    project.worker("-p", "vision")
    done = project.run("python", "-c", RUN_FRAGMENTS)
    assert (done.returncode, len(done.stdout.split())) == (0, 17), done.stderr


def test_every_documented_name_is_still_there(old_release, old_manual, project, own_server):
    project.load(CONTEXT)
    (project.folder / "list_names.py").write_text(textwrap.dedent(LIST_NAMES))

    def names(**env):
        port = free_port()
        project.start("python", *WORKER, "tasks:app", "-p", "vision", **env)
        project.start("python", "-m", "fleet", "coordinator", "--port", port, **env)
        done = project.run("python", "list_names.py", port, **env)
        assert done.returncode == 0, done.stderr
        return set(json.loads(done.stdout))

    old, new = names(url=own_server().url, PYTHONPATH=str(old_release.folder)), names()
    assert {"fleet jobs retry --all", "log event worker_started", "/metrics fleet_workers gauge"} <= old
    assert {"status --json vision queued", "attribute of app drain", "from fleet import Window"} <= old
    # Objects had attributes that only Fleet used.
    documented = set(re.findall(r"[.`](\w+)[(`]", "".join(old_manual.values())))
    lost = [name for name in old - new if not name.startswith("attribute") or name.split()[-1] in documented]
    # These have the same series as before. Only a summary may have the label "quantile".
    retyped = [f"/metrics fleet_{what}_duration_seconds" for what in ("call", "queue")]
    assert sorted(lost) == [f"{name} gauge" for name in retyped]
    assert {f"{name} summary" for name in retyped} <= new
