"""What both kinds of demo begin with: the files, a folder to write in, and a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleet.demo import files
from fleet.demo.screen import Screen
from fleet.demo.server import private_server
from fleet.demo.words import size
from fleet.demo.workspace import Workspace, temporary_workspace
from fleet.util.text import many


@contextmanager
def stage(folder: Path | None, screen: Screen) -> Iterator[tuple[files.Selection, Workspace, str]]:
    """The last is the server's URL."""
    selection = files.select(folder)
    _introduce(selection, "Python's standard library, " if folder is None else "", screen)
    with (
        temporary_workspace(outside=selection.folder) as workspace,
        private_server(workspace, lambda why: screen.say("Server", why, "warn")) as server,
    ):
        screen.say("Server", server.description)
        yield selection, workspace, server.url


def _introduce(selection: files.Selection, title: str, screen: Screen) -> None:
    screen.say("Folder", f"{title}{selection.folder}")
    amount = f"{many(len(selection.files), 'file')}, {size(selection.size)}"
    if selection.cut_short:
        amount += " (only a part of the folder, to keep this short)"
    if selection.skipped:
        amount += f"; skipped: {files.describe_skipped(selection.skipped)}"
    screen.say("Files", amount)
