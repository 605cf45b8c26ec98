"""A Redis for this demo alone: on loopback, with a random password that is never shown."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version

from fleet.demo import signals
from fleet.demo.errors import DemoError
from fleet.demo.programs import Program, python_module
from fleet.demo.workspace import Workspace

_HOST = "127.0.0.1"
_OLDEST_MAJOR = 7
_START_SECONDS = 30


@dataclass(frozen=True)
class PrivateServer:
    description: str
    url: str = field(repr=False)


@contextmanager
def private_server(workspace: Workspace, warn: Callable[[str], None]) -> Iterator[PrivateServer]:
    """Runs the first server that works. `warn` is told of those that are installed and do not."""
    password = secrets.token_hex(24)
    name, port, program = _start_installed(workspace, password, warn) or _start_fake(workspace, password)
    try:
        yield PrivateServer(f"{name}, private, on port {port}", f"redis://:{password}@{_HOST}:{port}/0")
    finally:
        program.kill()


def _start_installed(
    workspace: Workspace, password: str, warn: Callable[[str], None]
) -> tuple[str, int, Program] | None:
    for name in ("redis-server", "valkey-server"):
        if not (found := shutil.which(name)):
            continue
        port, config = _free_port(), workspace.root / "server.conf"
        config.write_text(f'bind {_HOST}\nport {port}\nrequirepass {password}\nsave ""\n')
        try:
            release = _release(found)
            return f"{name} {release}", port, _start([os.path.abspath(found), config.name], workspace)
        except (DemoError, OSError, subprocess.TimeoutExpired) as error:
            signals.check()
            warn(f"not using {name}: {str(error).replace(password, '...')}")
    return None


def _start_fake(workspace: Workspace, password: str) -> tuple[str, int, Program]:
    port = _free_port()
    command = [*python_module("fleet.transport.fake_server"), str(port)]
    try:
        program = _start(command, workspace, FLEET_SERVER_PASSWORD=password)
    except DemoError as error:
        raise DemoError(f"cannot use fakeredis: {error}") from None
    return f"fakeredis {version('fakeredis')} (no usable Redis on PATH)", port, program


def _release(program: str) -> str:
    said = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    if not (match := re.search(r"\bv=((\d+)[\d.]*)", said.stdout.decode(errors="replace"))):
        raise DemoError("it does not tell its version")
    if int(match[2]) < _OLDEST_MAJOR:
        raise DemoError(f"it is version {match[1]}, and Fleet needs {_OLDEST_MAJOR} or later")
    return match[1]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        return int(probe.getsockname()[1])


def _start(command: list[str], workspace: Workspace, **env: str) -> Program:
    server = Program("server", command, workspace, **env)
    try:
        deadline = time.monotonic() + _START_SECONDS
        # Its own word counts, not an open port: somebody else may have taken the port in the meantime.
        while "ready to accept connections" not in server.output().lower():
            if not server.running or time.monotonic() > deadline:
                raise DemoError(f"it did not start: {server.last_words()}")
            signals.pause(0.02)
    except BaseException:
        server.kill()
        raise
    return server
