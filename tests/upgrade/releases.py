"""Earlier releases of Fleet, taken from this repository's history and run in subprocesses."""

import re

from chaos.releases import ROOT, WORKER, extract
from fleet.transport import scripts
from tests.support.servers import until

# The last commit that wrote format 1. It has a few keys and fields that the release lacks.
LAST_OF_FORMAT_1 = "4413a69"


class Release:
    def __init__(self, commit, folder):
        self.folder = folder
        extract(commit, folder)

    def python(self, project, *args):
        done = project.run("python", *args, PYTHONPATH=str(self.folder))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, project, *args):
        return project.start("python", *args, PYTHONPATH=str(self.folder))

    def worker(self, project, *args):
        worker = self.start(project, *WORKER, "tasks:app", *args)
        until(lambda: "serves" in worker.log, what="the old worker to start")
        return worker


def documented_acl_rule():
    """The command that makes the user "fleet", with the password "PASSWORD"."""
    return re.search("^ACL SETUSER.*", (ROOT / "docs/operating/redis.md").read_text(), re.MULTILINE)[0].split()


def state(client, profile, field):
    return client.hget(f"fleet:{{{profile}}}:state", field)


def make_due(client, profile, *names):
    """Stands in for the time that would have to pass before the members of these sorted sets fall due."""
    for name in names:
        key = f"fleet:{{{profile}}}:{name}"
        if members := client.zrange(key, 0, -1):
            client.zadd(key, dict.fromkeys(members, 1), xx=True)


def left_of_format_1(client):
    """The keys, and the fields of the state, that only format 1 and the upgrade have."""
    keys = [key for name in scripts.key_types("migrations") for key in client.keys(f"fleet:{{*}}:{name}")]
    fields = [field for key in client.keys("fleet:{*}:state") for field in client.hkeys(key)]
    return keys + [field for field in fields if field.startswith((b"parked", b"upkeep", b"upgrade"))]
