"""The Redis deployment that one URL names, and what its errors mean."""

import re

from redis import exceptions

from fleet.errors import AccessDenied, ConfigError, FleetError, ScriptError, Unavailable
from fleet.transport.address import Address
from fleet.transport.cluster import Cluster
from fleet.transport.nodes import Node, Nodes
from fleet.transport.plans import Command, Refusal
from fleet.transport.sentinel import Sentinel
from fleet.transport.topology import Topology

# A slot that is on the move answers ASK or TRYAGAIN until it has arrived.
_TEMPORARY = ("BUSY", "TRYAGAIN", "ASK", "MOVED", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "READONLY", "UNBLOCKED")
# These end a script before its first write, and are the server's trouble.
_NO_FAULT_OF_SCRIPT = re.compile(r"MISCONF|SCRIPT KILL|cluster is down|non local key|being migrated")
_REFUSAL = re.compile(r"FLEET_([A-Z_]+ .*)")
# The second is how fakeredis puts it.
_SCRIPT_LINE = re.compile(r'(?:user_script|"<python>"\]):(\d+)')
_SCRIPT_PLACES = re.compile(r"^.*:\d+: | script: .*user_script.*$")


def is_reply(error: BaseException) -> bool:
    """Whether the connection is still good. After READONLY, the name may lead to a new primary."""
    return isinstance(error, exceptions.ResponseError) and not isinstance(error, exceptions.ReadOnlyError)


def is_forbidden(error: exceptions.ResponseError) -> bool:
    """For a command that is well formed: whether the server lacks it, or keeps it from this user."""
    return error.status_code in ("ERR", "NOPERM", None)


class Server:
    def __init__(self, address: Address) -> None:
        self.address = address
        nodes = self._nodes = Nodes(address)
        self._shared_url = ""
        self.wait_for_replica = nodes.wait_for_replica
        self.credentials = nodes.credentials
        self.topology = Topology(nodes)
        if address.topology == "sentinel":
            self.topology = Sentinel(nodes, address.seeds, address.service)
        elif address.topology == "cluster":
            self.topology = Cluster(nodes, address.seeds)

    def share_memory(self) -> str:
        """For memory://. Returns a URL by which other processes reach it, for as long as this object lives."""
        from fleet.transport.fake_server import share

        self._shared_url = self._shared_url or share(self._nodes.memory, self)
        return self._shared_url

    def name(self, node: Node | None) -> str:
        return f"Redis at {self.address}{f' (node {node})' if node and node.place else ''}"

    def unavailable(self, reason: object, node: Node | None = None) -> Unavailable:
        return Unavailable(f"{self.name(node)} is unavailable: {str(reason) or 'it did not answer in time'}")

    def explain(self, error: Exception, command: Command, node: Node | None) -> FleetError | None:
        """The error to raise, or None if sending the command again may help."""
        text, name = str(error), self.name(node)
        # Inside a script, a refusal comes as a plain error, worded differently by each version.
        denied = isinstance(error, exceptions.ResponseError) and ("ACL " in text or "user executing the script" in text)
        if denied or isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
            return AccessDenied(f"{name} refused access: {text}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return self.unavailable("it is out of memory", node)
        if not isinstance(error, exceptions.ResponseError):
            return None
        if isinstance(error, exceptions.MovedError) and self.address.topology != "cluster":
            return ConfigError(f"{name} is part of a Cluster, so its URL must start with redis+cluster://")
        if error.status_code in _TEMPORARY:
            return None
        if "DB index is out of range" in text:
            return ConfigError(f"{name} has no such database; give a lower number in the URL")
        if refusal := _REFUSAL.search(text):
            return Refusal(name, *refusal[1].split())
        if command.script and (line := _SCRIPT_LINE.search(text)) and not _NO_FAULT_OF_SCRIPT.search(text):
            place, cause = command.script.locate(int(line[1])), _SCRIPT_PLACES.sub("", text)
            about = f" for profile {command.profile!r}" if command.profile else ""
            return ScriptError(f"a script failed{about} at {place}, in {name}: {cause}")
        # An unknown command is quoted with its arguments, which may be a user's.
        return Unavailable(f"{name} refused a request: {text.partition(', with args')[0]}")
