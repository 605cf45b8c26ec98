"""The hosts, and the workers, producers and caller that run on them."""

import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from chaos import processes, releases
from chaos.clocks import Clock
from chaos.network.base import Network
from chaos.nodes import Place
from chaos.setting import FLOOD, OLD_PROFILES, PRODUCERS, SLOTS, Setting

HOSTS = 3


@dataclass(eq=False)
class Program:
    name: str
    number: int
    process: subprocess.Popen[bytes]
    log: Path
    killed: bool = False
    dismissed: bool = False
    superseded: bool = False
    """It runs release 0.1, whose programs exit at the upgrade."""

    def itself(self) -> list[psutil.Process]:
        return [psutil.Process(self.process.pid)] if self.process.poll() is None else []

    def family(self) -> list[psutil.Process]:
        return [member for each in self.itself() for member in (each, *processes.descendants(each.pid))]

    def kill(self, *, family: bool = False) -> None:
        self.killed = self.process.poll() is None
        processes.send(signal.SIGKILL, self.family() if family else self.itself())
        self.process.wait()

    def dismiss(self) -> None:
        self.dismissed = self.dismissed or self.process.poll() is None
        self.process.terminate()

    def complaint(self) -> str | None:
        """How it ended, if it ended unasked or badly. SIGTERM may come before a program is ready to catch it."""
        code = self.process.poll()
        if code is None or self.killed or (self.dismissed and code in (0, -signal.SIGTERM)):
            return None
        if self.superseded and code in (0, 1):
            return None
        return f"{self.name} exited with status {code}: {self.log.read_text(errors='replace')[-1500:].strip()}"


@dataclass(eq=False)
class Host:
    name: str
    place: Place
    clock: Clock | None
    worker: Program = field(init=False)


class Deployment:
    """Every host has a worker. The first ones have a producer each, and the last has the caller."""

    def __init__(
        self,
        network: Network,
        setting: Setting,
        environment: Mapping[str, str],
        clock_library: Path | None,
        floods: bool,
    ) -> None:
        self.programs: list[Program] = []
        self.hosts: list[Host] = []
        self.producers: list[Program] = []
        self.runs_old_release = setting.upgrades
        self.kills: list[float] = []
        """When workers were killed."""
        self._floods = floods
        self._network = network
        self._setting = setting
        self._folder = Path(setting.folder)
        self._environment = environment
        self._numbers = itertools.count(1)
        if setting.upgrades:
            releases.extract(releases.RELEASED, self._folder / "old-release", "fleet", "lua")
            setting.old_jobs_file.touch()
        for name in (f"host-{index}" for index in range(HOSTS)):
            clock = Clock(self._folder / f"{name}.clock", clock_library) if clock_library else None
            self.hosts.append(host := Host(name, network.place(name), clock))
            self.start_worker(host)
        if setting.upgrades:
            self._start("producer", self.hosts[0], [sys.executable, "-m", "chaos.producer.old_release"])
        else:
            self.start_clients()

    @property
    def profiles(self) -> list[str]:
        """Those that are being served."""
        return [name for name in self._setting.profiles if name in OLD_PROFILES or not self.runs_old_release]

    def start_clients(self) -> None:
        self.producers = [
            self._start("producer", self.hosts[index], [sys.executable, "-m", "chaos.producer", str(index)])
            for index in range(PRODUCERS)
        ]
        self.start_caller()

    def start_worker(self, host: Host) -> None:
        setting = self._setting
        if self.runs_old_release:
            command = [sys.executable, *releases.WORKER, "chaos.workload.basic:app"]
        else:
            command = [str(Path(sys.executable).with_name("fleet-worker")), "chaos.workload.everything:app"]
            command += [*setting.worker_options, *[f"--profile={FLOOD}"] * self._floods]
        options = {"slots": SLOTS, "grace": f"{setting.unit * 500:.0f}ms"}
        command += [f"--{name}={value}" for name, value in options.items() if name not in setting.defaults]
        host.worker = self._start("worker", host, [*command, *(f"--profile={name}" for name in self.profiles)])

    def replace_worker(self, host: Host, *, family: bool) -> None:
        host.worker.kill(family=family)
        self.kills.append(time.monotonic())
        self.start_worker(host)

    def start_caller(self) -> None:
        self.caller = self._start("caller", self.hosts[-1], [sys.executable, "-m", "chaos.caller"])

    def accepted(self) -> int:
        files = map(self._setting.progress_file, range(PRODUCERS))
        return sum(int(file.read_text()) for file in files if file.exists())

    def complaints(self) -> list[str]:
        return [complaint for program in list(self.programs) if (complaint := program.complaint())]

    def _start(self, role: str, host: Host, command: Sequence[str]) -> Program:
        number = next(self._numbers)
        address = host.place.address if self._network.shares_loopback else None
        own = replace(self._setting, number=number, address=address, old_release=self.runs_old_release).environment()
        if self.runs_old_release:
            own["PYTHONPATH"] = os.pathsep.join(map(str, (self._folder / "old-release", releases.ROOT)))
        log = self._folder / f"{role}-{number}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*host.place.prefix, *command],
                cwd=self._folder,
                env={**os.environ, **self._environment, **own, **(host.clock.environment if host.clock else {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.programs.append(program := Program(f"{role} {number} on {host.name}", number, process, log))
        return program
