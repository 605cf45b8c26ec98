"""The private temporary folder that holds all that the demo writes."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fleet.demo.errors import DemoError


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def journal(self) -> Path:
        return self.root / "journal"

    @property
    def archives(self) -> Path:
        return self.root / "archives"

    @property
    def url_file(self) -> Path:
        """Lets the user's own commands reach the server, without its password being shown."""
        return self.root / "url"

    @property
    def kill_marker(self) -> Path:
        """Exists once a worker has been killed."""
        return self.root / "killed"


@contextmanager
def temporary_workspace(outside: Path | None = None) -> Iterator[Workspace]:
    """A folder of mode 0700, which is not within `outside`."""
    workspace = Workspace(_make_folder(outside))
    try:
        workspace.archives.mkdir()
        workspace.journal.touch()
        yield workspace
    finally:
        shutil.rmtree(workspace.root)


def _make_folder(outside: Path | None) -> Path:
    # tempfile.gettempdir() tries each place by writing to it, and that may be the folder being read.
    for place in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp")):
        parent = Path(os.path.realpath(place))
        if outside is None or not parent.is_relative_to(outside):
            try:
                return Path(tempfile.mkdtemp(prefix="fleet-demo-", dir=parent))
            except OSError:
                continue
    where = f" outside {outside}, which the demo only reads" if outside else ""
    raise DemoError(f"there is no place for temporary files{where}; set TMPDIR to a folder that it may write to")
