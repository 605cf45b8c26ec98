"""The README's first screen, the tutorial and the examples run as they are written."""

import doctest
import gzip
import re
import shlex
from pathlib import Path

from fleet.coordinator import published_metrics
from fleet.transport import scripts

ROOT = Path(__file__).parents[2]


def text_of(name):
    """A page is found by its name, since an earlier release's manual, which is tested too, has other folders."""
    [page] = [ROOT / name] if name == "README.md" else ROOT.glob(f"docs/**/{name}")
    return page.read_text()


def python_in(name):
    return re.search(r"```python\n(.*?)```", text_of(name), re.DOTALL)[1]


def test_the_readme_gets_a_result(project):
    (project.folder / "tasks.py").write_text(python_in("README.md"))
    command, expected = re.search(r"\$ (python -c .*)\n(.*\n)", (ROOT / "README.md").read_text()).groups()
    project.worker()
    assert project.run(*shlex.split(command)).stdout == expected


def test_the_readmes_examples(project):
    stand_ins = "def load_model(device):\n    return type('Model', (), {'encode': lambda texts: [[1.0]] * len(texts)})"
    blocks = re.findall(r"```python\n(.*?)```", text_of("README.md"), re.DOTALL)
    (project.folder / "tasks.py").write_text("\n".join([*blocks, stand_ins]))
    project.worker("--gpus", "0")
    done = project.run("python", "-c", "from tasks import *; print(book.call(), embed.call('one text'))")
    assert done.stdout == "3 [1.0]\n", done.stderr


def test_the_tutorial(project):
    """Saves each Python block under the name on its first line, and types each command. `...` matches anything."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", text_of("tutorial.md"), re.DOTALL)
    assert {language for language, _ in blocks} == {"python", "console"}
    for language, block in blocks:
        if language == "python":
            (project.folder / re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
            continue
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            if command.endswith("&"):
                project.start(*shlex.split(command.removesuffix("&")))
                continue
            done = project.run(*shlex.split(command))
            matches = doctest.OutputChecker().check_output(expected, done.stdout, doctest.ELLIPSIS)
            assert matches and done.returncode == 0, f"$ {command}\n{done.stdout}{done.stderr}"


def test_the_workflows_page(project):
    tasks, use, *_ = re.findall(r"```python\n(.*?)```", text_of("workflows.md"), re.DOTALL)
    (project.folder / "tasks.py").write_text(tasks)
    project.worker()
    done = project.run("python", "-c", f"from tasks import *\n{use}")
    assert done.returncode == 0, done.stderr


def test_the_testing_page(project):
    (project.folder / "tasks.py").write_text(python_in("README.md"))
    (project.folder / "test_tasks.py").write_text(python_in("testing.md"))
    done = project.run("python", "-m", "pytest", "test_tasks.py")
    assert done.returncode == 0, done.stdout


def test_the_harness_needs_no_pytest(project):
    done = project.run("python", "-c", "import sys; sys.modules['pytest'] = None; from fleet.testing import Harness")
    assert done.returncode == 0, done.stderr


def test_the_compress_example(project):
    folder = project.folder / "files"
    folder.mkdir()
    names = ["-rf", "two words; $(id).txt"]
    for name in names:
        (folder / name).write_text(name)
    done = project.run("python", ROOT / "examples" / "compress.py", folder)
    assert done.stdout.count("compressed") == 2, done.stderr
    assert [gzip.decompress((folder / f"{name}.gz").read_bytes()).decode() for name in names] == names


def test_the_digest_example(project):
    done = project.run("python", ROOT / "examples" / "digest.py")
    assert done.stdout == "to user-1: user-2: looks good; user-3: one typo\nto user-2: user-1: thanks\n", done.stderr


def test_every_key_and_published_field_is_documented():
    fields = (*published_metrics.SIZES, *published_metrics.TOTALS, *published_metrics.DURATIONS)
    for page, names in [("lua/README.md", scripts.key_types()), ("docs/reference/metrics.md", fields)]:
        text = (ROOT / page).read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def test_every_link_leads_somewhere():
    broken = []
    for page in [
        *ROOT.glob("*.md"),
        ROOT / "lua/README.md",
        *ROOT.glob("docs/**/*.md"),
        *ROOT.glob("examples/*/README.md"),
    ]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []
