"""examples/pipeline, on real workers."""

import os
import re
import shutil
import signal
import sqlite3
import textwrap
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.projects import PRELUDE
from tests.support.servers import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "pipeline"

# The example's own app, with a record of each attempt. One file waits for the test, and one makes the parser fail.
WATCHED = """
    import indexing
    from indexing import app

    indexing.BATCH_FILES = 5

    @app.around_job
    def watch(job):
        note("start", job.id, job.task)
        if job.task == "parse" and job.args[0].name == "slow.txt":
            note("held")
            hold()
        if job.task == "parse" and job.args[0].name == "poison.txt":
            raise MemoryError
        if job.task == "save" and (HERE / "full").exists():
            raise fleet.Abort("the disk is full")
        yield
"""

TEXTS = {
    "notes.md": ("# Caf\u00e9\r\nA *heron*.".encode("utf-8-sig"), "cafe"),
    "windows.csv": ("name;price\r\n\u0152uvre;5 \u20ac".encode("cp1252"), "\u0153uvre"),
    "notepad.txt": ("an ibis".encode("utf-16"), "ibis"),
    "build.log": (b"a \x1b[1;31mplover\x1b[0m", "plover"),
    "wide.txt": ("a swan".encode("utf-32"), "swan"),
    "half.xml": (b'<?xml encoding="unicode_escape"?>\xff \\ud800 crane', "crane"),
    "page.HTML": ("<meta charset=koi8-r><p>\u0434<b>\u043e</b>\u043c<p>x".encode("koi8-r"), "\u0434\u043e\u043c"),
    "broken.html": (b"<script>var hidden</script><td>one<td>egret&amp;co <![if x", "egret"),
    "deep/er/code.py": (b"# coding: latin-1\ndef find_g\xfcll(): ...", "gull"),
    "unknown.py": (b"# coding: nonsense\ntern = '\xff'", "tern"),
    "two\nlines \x1b[2J.txt": (b"a stork \x1b[2J", "stork"),
}


@pytest.fixture
def pipeline(project):
    """Runs a command of the example, and gives its lines. The folder to index is `files`."""
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("index.db*"))
    (project.folder / "tasks.py").write_text(PRELUDE + textwrap.dedent(WATCHED))
    (project.folder / "files").mkdir()

    def run(*args):
        done = project.run("python", "pipeline.py", *args)
        assert done.returncode == 0, done.stderr
        return [line.strip().removeprefix(f"{project.folder.resolve()}/files/") for line in done.stdout.splitlines()]

    return run


def matches(project, word):
    with closing(sqlite3.connect(project.folder / "index.db")) as index:
        found = index.execute("SELECT path FROM texts JOIN files ON id = texts.rowid WHERE texts MATCH ?", (word,))
        return sorted(os.fsdecode(path).partition("/files/")[2] for (path,) in found)


def succeeded(node):
    own = [node.job_id] if node.kind == "step" and node.state == "succeeded" else []
    return own + [job_id for child in node.children for job_id in succeeded(child)]


def test_it_resumes_after_its_worker_is_killed(pipeline, project, app):
    names = sorted([f"{number:02}.txt" for number in range(40)] + ["slow.txt"])
    for name in names:
        (project.folder / "files" / name).write_text("a heron")
    worker = project.worker("--slots", 2)
    first = project.start("python", "pipeline.py", "index", "files")
    project.noted("held")
    job = app.job(until(lambda: re.search(r"job (\S+)\n", first.log), what="the job's id")[1])
    # All but the held file, the save of its batch and the last step.
    until(lambda: "49 of 52 steps" in first.log, what="the other steps to finish")
    finished = succeeded(job.steps())
    assert len(finished) == 49
    for each in (worker, first):
        each.signal(signal.SIGKILL)
    until(lambda: not project.processes(), what="the children to die")

    second = project.start("python", "pipeline.py", "index", "files")
    until(lambda: "49 of 52 steps" in second.log, what="the command to attach")
    project.release()
    project.worker()
    assert second.wait() == 0
    assert job.id in second.log and second.log.endswith("41 indexed\n")
    starts = Counter(note.details[0] for note in project.notes("start"))
    assert {starts[job_id] for job_id in [job.id, *finished]} == {1}
    assert sorted(starts.values()) == [1] * 52 + [2]
    assert matches(project, "heron") == names


def test_it_says_that_there_is_no_worker(pipeline, project):
    waiting = project.start("python", "pipeline.py", "index", "files")
    until(lambda: "No worker is taking its jobs" in waiting.log, 60, "the command to say why it waits")
    project.worker()
    assert waiting.wait() == 0


def test_a_folder_as_users_have_them(pipeline, project):
    files = project.folder / "files"
    others = {"empty": b"", "image.png": b"\x89PNG\0", "poison.txt": b"x", "big.log": b"x " * 2_000_001, ".env": b"x"}
    for name, data in ({name: data for name, (data, _) in TEXTS.items()} | others).items():
        (files / name).parent.mkdir(parents=True, exist_ok=True)
        (files / name).write_bytes(data)
    for name, target in [("loop", "loop"), ("dangling", "nowhere"), ("deep/up", "..")]:
        (files / name).symlink_to(target)
    os.mkfifo(files / "pipe")
    project.worker()

    (project.folder / "full").touch()
    assert re.search(
        r"error: .*step save .* the disk is full", project.run("python", "pipeline.py", "index", "files").stderr
    )
    (project.folder / "full").unlink()
    assert "9 indexed" in pipeline("index", "files")
    assert Counter(note.details[1] for note in project.notes("start"))["parse"] == 18

    assert [matches(project, word) for _, word in TEXTS.values()] == [[name] for name in TEXTS]
    assert matches(project, "hidden") == []
    assert pipeline("search", 'stork"', "a") == ["two?lines ?[2J.txt: [a] [stork] ?[2J"]
    assert pipeline("problems") == [
        "big.log: skipped: over 4 MB",
        "dangling: skipped: No such file or directory",
        "empty: skipped: no text",
        "image.png: skipped: binary",
        "loop: skipped: Too many levels of symbolic links",
        "pipe: skipped: not a regular file",
        "poison.txt: skipped: MemoryError",
        "unknown.py: indexed as cp1252, which is a guess",
        "windows.csv: indexed as cp1252, which is a guess",
    ]

    shutil.rmtree(files)
    files.mkdir()
    assert pipeline("index", "files") == []
    assert matches(project, "heron") == []
