"""A worker's log, beside the ways in which apps set logging up."""

import json
import logging
import re

import pytest

from tests.support.projects import crashes_in
from tests.support.servers import until

FORGED = "2030-01-01 00:00:00,000 INFO    forged"
TASKS = f"""
import logging, logging.config
logger = logging.getLogger("shop")
SET_UP

@app.profile("main", budget=1).task
def job():
    logger.warning("packing")
    try:
        raise ValueError("bad \\x1b[2J\\r\\u2028\\n{FORGED}")
    except ValueError:
        logger.exception("caught")
        raise
"""
OWN_HANDLER = """
logging.config.dictConfig({
    "version": 1,
    "formatters": {"own": {"format": "OWN %(name)s %(fleet_job)s %(message)s"}},
    "handlers": {"own": {"formatter": "own", HANDLER}},
    WHERE
})
logger = logging.getLogger("shop.orders")
logger.disabled = False
"""
CONSOLE = "'class': 'logging.StreamHandler', 'stream': 'ext://sys.stdout'"
FILE = "'class': 'logging.FileHandler', 'filename': HERE / 'own.log'"
ROOT = "'root': {'handlers': ['own']}"
NAMED = "'loggers': {'fleet': {'handlers': ['own']}, 'shop': {'handlers': ['own']}}"


def run(project, set_up="", *options):
    """Only the worker imports the app, so that this process's logging stays as it is."""
    (project.folder / "tasks.py").write_text("from fleet import Fleet\napp = Fleet()" + TASKS.replace("SET_UP", set_up))
    job = project.run("python", "-c", "import tasks; print(tasks.job.submit().id)").stdout.strip()
    done = project.run("fleet-worker", "tasks:app", "--burst", *options)
    assert done.returncode == 0, done.stderr
    return job, done.stdout + done.stderr


def own_handler(handler, where):
    return "from pathlib import Path; HERE = Path()" + OWN_HANDLER.replace("HANDLER", handler).replace("WHERE", where)


@pytest.mark.parametrize("set_up", ["", "logging.basicConfig()"])
@pytest.mark.compat
def test_failures_have_tracebacks_and_a_tasks_lines_its_job(project, set_up):
    job, log = run(project, set_up)
    assert f"WARNING shop [{job}]: packing\n" in log
    for head in (f"shop [{job}]: caught", "(at tasks.py:"):
        assert re.search(re.escape(head) + r".*\n  \| Traceback .*\n  \|   File .*tasks.py.*\n.*raise ValueError", log)
    assert len([line for line in log.splitlines() if not line.startswith("  | ")]) == 5
    assert f"\n{FORGED}" not in log
    assert log.replace("\n", "").isprintable()


def test_dict_config_does_not_silence_the_worker(project):
    job, log = run(project, 'logging.config.dictConfig({"version": 1})')
    assert "serves main" in log
    assert f"job {job} (job) failed" in log


@pytest.mark.compat
def test_dict_config_does_not_silence_jobs_that_run_in_the_caller(harness, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fleet"), "disabled", True)
    task = harness.app.profile("main", budget=1).task(lambda: logging.warning("mine") + 1, name="job")
    job = task.submit()
    harness.drain()
    assert [(record.name, record.fleet_job) for record in caplog.records] == [("root", job.id), ("fleet", job.id)]
    assert "  | TypeError: unsupported operand" in caplog.text


@pytest.mark.parametrize("where", [ROOT, NAMED], ids=["root", "named"])
@pytest.mark.compat
def test_the_apps_console_handler_takes_the_place_of_fleets(project, where):
    job, log = run(project, own_handler(CONSOLE, where))
    assert log.count("serves main") == log.count("OWN fleet - worker") - 1 == log.count("packing\n") == 1
    assert f"OWN shop.orders {job} packing\n" in log
    failure = log.partition(f"OWN fleet {job} job {job} (job) failed")[2]
    assert "\n  | Traceback" in failure
    assert f"\n{FORGED}" not in failure
    assert failure.replace("\n", "").isprintable()


@pytest.mark.parametrize("where", [ROOT, NAMED], ids=["root", "named"])
def test_the_apps_other_handlers_get_the_lines_too(project, where):
    job, log = run(project, own_handler(FILE, where))
    for text in (log, (project.folder / "own.log").read_text()):
        assert text.count(f"job {job} (job) failed") == 1
        assert "  | Traceback" in text


def test_json_is_json_whatever_the_app_prints(project):
    job, log = run(project, own_handler(CONSOLE, ROOT), "--log-format", "json")
    lines = [json.loads(line) for line in log.splitlines()]
    assert [line.get("job") for line in lines] == [None, job, job, job, None]
    assert all(line["traceback"].startswith("Traceback") for line in lines[2:4])


@pytest.mark.parametrize(("options", "shown"), [((), False), (("--log-level", "info"), True)])
def test_the_apps_level_stands_unless_the_command_gives_one(project, options, shown):
    _, log = run(project, "logging.getLogger('fleet').setLevel('ERROR')", *options)
    assert ("serves main" in log, "(job) failed" in log) == (shown, True)


@pytest.mark.parametrize("name", ["", "fleet"])
@pytest.mark.compat
def test_a_handler_that_hangs_holds_up_neither_jobs_nor_the_stop(project, name):
    tasks = project.load(f"""
        import logging

        class Hangs(logging.Handler):
            def emit(self, record):
                time.sleep(600)

        if "FLEET_TEST_PROJECT" in os.environ:
            logging.getLogger({name!r}).addHandler(Hangs())
        job = app.profile("main", budget=1).task(lambda: 1, name="job")
    """)
    worker = project.start("fleet-worker", "tasks:app")
    assert tasks.job.submit().result(30) == 1
    worker.stop()


def test_hooks_that_fail_have_tracebacks(project):
    project.load("""
        @app.on_child_start
        def connect():
            raise OSError("no database")

        app.profile("main", budget=1).task(lambda: 1, name="job").submit()
    """)
    worker = project.worker()
    until(lambda: re.search(r'\n  \| +raise OSError\("no database"\)', worker.log))


def test_the_tests_still_notice_a_crash_of_fleets_own():
    traceback = "Traceback (most recent call last):\n"
    assert crashes_in(traceback)
    assert crashes_in(f"2030-01-01 00:00:00,000 INFO    worker serves\nException in thread:\n{traceback}")
    assert crashes_in(f"2030-01-01 00:00:00,000 ERROR   asyncio: Exception in callback\n  | {traceback}")
    assert crashes_in(f"2030-01-01 00:00:00,000 ERROR   asyncio [main:1]: Exception in callback\n  | {traceback}")
    assert not crashes_in(f"2030-01-01 00:00:00,000 ERROR   job main:1 (job) failed: OSError: no\n  | {traceback}")


@pytest.mark.parametrize(
    "set_up",
    [
        own_handler(FILE, "'loggers': {'fleet': {'handlers': ['own'], 'propagate': False}}"),
        "logging.basicConfig(); logging.getLogger('fleet').propagate = False",
        own_handler(CONSOLE + ", 'level': 'CRITICAL'", ROOT),
        own_handler(CONSOLE + ", 'level': 'ERROR'", ROOT),
    ],
    ids=["file", "cut off", "critical", "error"],
)
def test_what_reaches_no_console_handler_of_the_apps_is_printed_once(project, set_up):
    job, log = run(project, set_up + "\napp.on_child_stop(lambda: 1 / 0)")
    assert [log.count(line) for line in ("serves main", f"job {job} (job) failed", "| ZeroDivisionError")] == [1, 1, 1]
