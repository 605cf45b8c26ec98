"""What the demo borrows from the host: a temporary folder, processes, and a private Redis.

All of it is given back however the demo ends, which is why signals are handled here too.
"""

import contextlib
import ctypes
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psutil

from fleet import FleetError

HOST = "127.0.0.1"
_OLDEST_MAJOR = 7
_START_SECONDS = 30
_PR_SET_PDEATHSIG = 1
_ORPHAN_SECONDS = 3

_received_signals: list[int] = []


class DemoError(FleetError):
    """The demo cannot go on."""


class Interrupted(Exception):
    """A signal asked the demo to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


# Signals


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Notes each signal, for `check_signals` to raise at a point where the demo can stop.

    An exception from the handler itself could come between starting a process and noting that it must be
    stopped, or during the clean-up.
    """
    _received_signals.clear()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    before = {
        number: signal.signal(number, lambda number, _: _received_signals.append(number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        # This replaces any error that came with the signal, such as a write to a terminal that is gone.
        check_signals()


def check_signals() -> None:
    if _received_signals:
        raise Interrupted(_received_signals[0])


def pause(seconds: float) -> None:
    time.sleep(seconds)
    check_signals()


# The folder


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
    """A folder of mode 0700 for all that the demo writes. It is not within `outside`."""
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


# Processes


def python_module(name: str) -> list[str]:
    return [sys.executable, "-P", "-m", name]


def _die_with_parent() -> Callable[[], object] | None:
    """Has the kernel kill a program if the demo gets SIGKILL, after which it cannot clean up."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)


class Program:
    """Runs in the workspace, with its output in a log there and none of the user's Fleet settings."""

    def __init__(self, name: str, command: Sequence[str], workspace: Workspace, **env: str) -> None:
        self._log = workspace.root / f"{name}.log"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("FLEET_")}
        inherited["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with self._log.open("wb") as log:
            # In a session of its own, it does not get the terminal's Ctrl-C. The demo stops things in order.
            self.process = subprocess.Popen(
                command,
                cwd=workspace.root,
                env=inherited | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def last_line(self) -> str:
        lines = [line for line in self.output().strip().splitlines() if not line.startswith("  | ")]
        return lines[-1] if lines else "it printed nothing"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class ProgramTree(Program):
    """A program that starts others, which must be gone too before the workspace is."""

    def __init__(self, name: str, command: Sequence[str], workspace: Workspace, **env: str) -> None:
        super().__init__(name, command, workspace, **env)
        self.name = name
        self._orphans: list[psutil.Process] = []

    def runs(self, pid: int) -> bool:
        return any(child.pid == pid and _alive(child) for child in self._children())

    def kill(self) -> None:
        """Sends SIGKILL to the main process alone. Fleet itself sees to it that the children die too."""
        # It is frozen first, so that it starts no child after they have been listed.
        self.process.send_signal(signal.SIGSTOP)
        self._orphans += self._children()
        super().kill()

    def wait_until_gone(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, deadline - time.monotonic()))
        self.kill()
        deadline = time.monotonic() + _ORPHAN_SECONDS
        while any(map(_alive, self._orphans)) and time.monotonic() < deadline:
            time.sleep(0.01)
        for orphan in self._orphans:
            with contextlib.suppress(psutil.Error):
                orphan.kill()

    def _children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.running:
                return psutil.Process(self.process.pid).children(recursive=True)
        return []


def _alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


# The server


@dataclass(frozen=True)
class PrivateServer:
    description: str
    url: str = field(repr=False)


@contextmanager
def private_server(workspace: Workspace, warn: Callable[[str], None]) -> Iterator[PrivateServer]:
    """Runs the first server that works, on loopback, with a random password that is never shown.

    `warn` is told of each server that is installed and does not work.
    """
    password = secrets.token_hex(24)
    name, port, program = _start_installed(workspace, password, warn) or _start_fake(workspace, password)
    try:
        yield PrivateServer(f"{name}, private, on port {port}", f"redis://:{password}@{HOST}:{port}/0")
    finally:
        program.kill()


def _start_installed(
    workspace: Workspace, password: str, warn: Callable[[str], None]
) -> tuple[str, int, Program] | None:
    for name in ("redis-server", "valkey-server"):
        if not (found := shutil.which(name)):
            continue
        port, config = _free_port(), workspace.root / "server.conf"
        config.write_text(f'bind {HOST}\nport {port}\nrequirepass {password}\nsave ""\n')
        try:
            label = f"{name} {_installed_version(found)}"
            return label, port, _start_server([os.path.abspath(found), config.name], workspace)
        except (DemoError, OSError, subprocess.TimeoutExpired) as error:
            check_signals()
            warn(f"not using {name}: {str(error).replace(password, '...')}")
    return None


def _start_fake(workspace: Workspace, password: str) -> tuple[str, int, Program]:
    port = _free_port()
    command = [*python_module("fleet.transport.fake_server"), str(port)]
    try:
        program = _start_server(command, workspace, FLEET_SERVER_PASSWORD=password)
    except DemoError as error:
        raise DemoError(f"cannot use fakeredis: {error}") from None
    return f"fakeredis {version('fakeredis')} (no usable Redis on PATH)", port, program


def _installed_version(program: str) -> str:
    done = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    if not (match := re.search(r"\bv=((\d+)[\d.]*)", done.stdout.decode(errors="replace"))):
        raise DemoError("it does not tell its version")
    if int(match[2]) < _OLDEST_MAJOR:
        raise DemoError(f"it is version {match[1]}, and Fleet needs {_OLDEST_MAJOR} or later")
    return match[1]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _start_server(command: list[str], workspace: Workspace, **env: str) -> Program:
    server = Program("server", command, workspace, **env)
    try:
        deadline = time.monotonic() + _START_SECONDS
        # An open port would prove nothing, since another program may have taken it in the meantime.
        while "ready to accept connections" not in server.output().lower():
            if not server.running or time.monotonic() > deadline:
                raise DemoError(f"it did not start: {server.last_line()}")
            pause(0.02)
    except BaseException:
        server.kill()
        raise
    return server


@contextmanager
def sandbox(outside: Path, say: Callable[..., None]) -> Iterator[tuple[Workspace, str]]:
    """A workspace, and the URL of a private server. `say` is the screen's."""
    with (
        temporary_workspace(outside) as workspace,
        private_server(workspace, lambda why: say("Server", why, "warn")) as server,
    ):
        say("Server", server.description)
        yield workspace, server.url
