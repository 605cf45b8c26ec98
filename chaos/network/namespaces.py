"""A network namespace for each host and server, with this process's own as the router between them."""

import contextlib
import ctypes
import itertools
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from chaos.errors import ChaosError
from chaos.network.base import Flow, Network
from chaos.nodes import Place

_CLONE_NEWNET = 0x40000000


def _run(*command: str, lines: Sequence[str] = ()) -> str:
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        raise ChaosError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout


class Namespaces(Network):
    """Moves the calling thread to an empty namespace for good, so the machine's own network is never touched."""

    name = "network namespaces"

    def __init__(self) -> None:
        if not all(map(shutil.which, ("ip", "ss", "tc"))):
            raise ChaosError("network namespaces need `ip`, `ss` and `tc`, from iproute2")
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            raise ChaosError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        self._run_name = f"fleet-chaos-{os.getpid()}-{secrets.token_hex(4)}"
        self._spaces: dict[str, str] = {}
        self._links: dict[str, str] = {}
        self._priorities = itertools.count()
        _run("ip", "link", "set", "lo", "up")
        try:
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        except OSError as error:
            raise ChaosError(f"cannot route between network namespaces: {error}") from None

    def place(self, name: str, ports: Sequence[int] = ()) -> Place:
        index = len(self._spaces)
        space, router, address = f"{self._run_name}-{name}", f"10.0.{index}.1", f"10.0.{index}.2"
        # Deleted namespaces take a moment to give up their interfaces, so no name is used twice.
        link = f"v{secrets.token_hex(4)}"
        self._spaces[address], self._links[address] = space, link
        outside = [
            f"netns add {space}",
            f"link add {link} type veth peer name uplink netns {space}",
            f"address add {router}/24 dev {link}",
            f"link set {link} up",
        ]
        inside = [
            "link set lo up",
            f"address add {address}/24 dev uplink",
            "link set uplink up",
            f"route add default via {router}",
        ]
        _run("ip", "-batch", "-", lines=outside)
        _run("ip", "-netns", space, "-batch", "-", lines=inside)
        return Place(address, address, ("ip", "netns", "exec", space))

    @contextlib.contextmanager
    def blocked(self, flows: Sequence[Flow]) -> Iterator[None]:
        # With a priority of their own, these rules can stand beside equal ones of another fault.
        priority = 1 + next(self._priorities) % 30_000
        rules = []
        for flow in flows:
            selectors = zip(("from", "to", "sport", "dport"), flow, strict=True)
            rules.append(f"priority {priority} {' '.join(f'{word} {value}' for word, value in selectors if value)}")
        _run("ip", "-batch", "-", lines=[f"rule add {rule} blackhole" for rule in rules])
        try:
            yield
        finally:
            _run("ip", "-batch", "-", lines=[f"rule delete priority {priority}"] * len(rules))

    @contextlib.contextmanager
    def slowed(self, address: str, rate: int) -> Iterator[None]:
        # A queue holds back only what leaves an interface, so each end of the link gets one.
        ends = [(("tc",), self._links[address]), (("tc", "-netns", self._spaces[address]), "uplink")]
        bucket = ("tbf", "rate", f"{rate}bps", "burst", "16kb", "latency", "100ms")
        with contextlib.ExitStack() as stack:
            for tc, link in ends:
                _run(*tc, "qdisc", "add", "dev", link, "root", *bucket)
                stack.callback(_run, *tc, "qdisc", "delete", "dev", link, "root")
            yield

    def ports_of(self, address: str) -> list[int]:
        rows = _run("ss", "--net", self._spaces[address], "-Htn", "state", "established").splitlines()
        return sorted({int(row.split()[2].rpartition(":")[2]) for row in rows})

    def reset(self, address: str) -> None:
        _run("ss", "--net", self._spaces[address], "--kill", "-tn")

    def close(self) -> None:
        for space in self._spaces.values():
            with contextlib.suppress(ChaosError):
                _run("ip", "netns", "delete", space)
