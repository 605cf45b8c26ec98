"""As a container's first process, which gets no signal that it has no handler for."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.support.projects import BIN
from tests.support.servers import until

pytestmark = pytest.mark.extra

# Stops the process in the middle of importing one module.
SITE = """
import os, sys, time

class Slow:
    def find_spec(self, name, path, target=None):
        if name == os.environ["SLOW"]:
            open(f"importing-as-{os.getpid()}", "w").close()
            time.sleep(100)

sys.meta_path.insert(0, Slow())
"""


@pytest.mark.parametrize(
    ("command", "module", "code"),
    [
        (["fleet-worker", "tasks:app"], "fleet", 0),
        (["fleet-worker", "tasks:app"], "tasks", 0),
        (["fleet", "coordinator"], "fleet", 143),
        (["fleet", "autoscale", "tasks:app"], "tasks", 143),
    ],
)
def test_a_sigterm_during_the_imports_ends_it(project, command, module, code):
    project.load("app.profile('main', budget=1)")
    (project.folder / "sitecustomize.py").write_text(SITE)
    env = os.environ | {"PYTHONPATH": str(project.folder), "SLOW": module}
    as_first = ["unshare", "--map-root-user", "--pid", "--kill-child", BIN / command[0], *command[1:]]
    with subprocess.Popen(as_first, cwd=project.folder, env=env) as outer:
        try:
            until((project.folder / "importing-as-1").exists, what="the import to begin")
            [first] = psutil.Process(outer.pid).children()
            first.send_signal(signal.SIGTERM)
            assert outer.wait(20) == code
        finally:
            outer.kill()
