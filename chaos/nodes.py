"""One server process, which keeps its port, data and configuration over a restart."""

import contextlib
import functools
import os
import random
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chaos.errors import ChaosError
from chaos.waiting import wait_out

# Below the ports of outgoing connections, so that none of those takes a port while its server is down.
_PORTS = range(10_000, 32_000)
_given: set[int] = set()


@dataclass(frozen=True)
class Place:
    """Where a program runs."""

    address: str
    """What others know it by."""
    bind: str
    """What it listens on. This differs behind a proxy."""
    prefix: tuple[str, ...] = ()
    """Goes before its command."""
    niceness: int = 0
    server: str | None = None
    """The server program to start there, if it is not the usual one."""


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            if port not in _given:
                _given.add(port)
                return port
    raise ChaosError("found no free port")


def server_program() -> str:
    program = os.environ.get("FLEET_TEST_SERVER") or shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise ChaosError("there is no redis-server or valkey-server on PATH")
    return program


@functools.cache
def server_version(program: str) -> str:
    name, _, version, *_ = subprocess.check_output([program, "--version"], text=True).split()
    return f"{name} {version.removeprefix('v=')}"


def _renice(pid: int, niceness: int) -> None:
    """Linux may share the CPU out among sessions first, so its session is given that niceness too."""
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, niceness)
        Path(f"/proc/{pid}/autogroup").write_text(str(niceness))


class Node:
    def __init__(
        self, folder: Path, place: Place, port: int, config: Sequence[str], options: Sequence[str], password: str | None
    ) -> None:
        self.name = folder.name
        self.folder = folder
        self.place = place
        self.host = place.address
        self.port = port
        self.process: subprocess.Popen[bytes] | None = None
        self.client = redis.Redis(
            place.bind,
            port,
            password=password,
            protocol=2,
            decode_responses=True,
            encoding_errors="replace",
            socket_timeout=5,
            retry=Retry(NoBackoff(), 0),
        )
        self._frozen = False
        self._log = folder / "server.log"
        # A file, because Sentinel records each node's role there.
        file = folder / "server.conf"
        self._command = [*place.prefix, place.server or server_program(), str(file), *options]
        lines = [f"port {port}", f"bind {place.bind}", f"bind-source-addr {place.address}", "protected-mode no"]
        lines += [f'dir "{folder}"', *([f'requirepass "{password}"'] if password else []), *config]
        folder.mkdir(parents=True)
        file.write_text("\n".join(lines) + "\n")

    def __repr__(self) -> str:
        return f"<{self.name} at {self.host}:{self.port}>"

    @property
    def up(self) -> bool:
        """Whether it is running, and not frozen."""
        return self.process is not None and self.process.poll() is None and not self._frozen

    def start(self, *options: str) -> None:
        """Returns once it has loaded its data and answers. The options hold for this start only."""
        if self.process is None or self.process.poll() is not None:
            with self._log.open("ab") as log:
                # In a session of its own, it misses the terminal's Ctrl-C, and its forks can be killed with it.
                self.process = subprocess.Popen(
                    [*self._command, *options], stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            if self.place.niceness:
                _renice(self.process.pid, self.place.niceness)
        wait_out(self._silence)

    def kill(self) -> None:
        if self.process is not None:
            self._signal(signal.SIGKILL)
            self.process.wait()
        self.process, self._frozen = None, False
        self.client.connection_pool.disconnect()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)
        self._frozen = True

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)
        self._frozen = False

    def call(self, *words: str | int) -> Any:
        """Sends a command, and returns the reply without redis-py's parsing of subcommands."""
        return self.client.execute_command(*words)  # type: ignore[no-untyped-call]

    def info(self, *sections: str) -> dict[str, Any]:
        return dict(self.call("INFO", *sections))

    def _signal(self, number: int) -> None:
        if self.process is not None and self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def _silence(self) -> str | None:
        if self.process is None or self.process.poll() is not None:
            raise ChaosError(f"{self} exited:\n{self._log.read_text(errors='replace')[-1500:]}")
        return f"{self} is loading" if self.info().get("loading") else None
