"""Finds out what a node can do before anything is written to it, and refuses one that is unsafe."""

import contextlib

from redis.exceptions import ResponseError

from fleet.errors import AccessDenied, UnsafeServer
from fleet.transport import scripts
from fleet.transport.info import Info
from fleet.transport.nodes import Node, Steps, ask
from fleet.transport.plans import Command
from fleet.transport.server import Server, is_forbidden

SECTIONS = ("server", "memory", "persistence", "replication")


def check_node(server: Server, node: Node, info: Info, command: Command, time_limit: float) -> Steps[None]:
    """`info` has the SECTIONS, and `command` is about to be sent."""
    if problem := info.too_old or info.drops_keys:
        raise UnsafeServer(f"{server.name(node)} is unsafe for jobs: {problem}")
    assert isinstance(command.route, bytes)
    source = scripts.load("rights").source
    [forbidden] = yield from ask(node, time_limit, ("EVAL", source, "1", command.route, *scripts.commands()))
    if forbidden:
        names = b", ".join(forbidden).decode()
        raise AccessDenied(f"{server.name(node)} refused access: this user may not run {names}, which Fleet needs")
    node.can_wait, node.needs_rewrite = False, info.never_rewritten


def check_wait(server: Server, node: Node, time_limit: float) -> Steps[None]:
    """Sent along with a write, a WAIT that is refused would leave that write made and unconfirmed."""
    try:
        yield from ask(node, time_limit, ("WAIT", "0", "1"))
    except ResponseError as error:
        if not is_forbidden(error):
            raise
        raise UnsafeServer(
            f"{server.name(node)} is unsafe for jobs: it has replicas and forbids WAIT, so a failover could lose"
            " jobs; allow WAIT, or accept that with ?wait_for_replica=no in the URL"
        ) from None
    node.can_wait = True


def rewrite_file(node: Node, state_key: bytes, time_limit: float) -> Steps[None]:
    """A crash can leave half a script in the append-only file, which the restart after next would apply."""
    node.needs_rewrite = False
    # Hosted services forbid it, and another client may have been first.
    with contextlib.suppress(ResponseError):
        # If Redis stopped during the rewrite, it would refuse to load a file that ends in an open transaction.
        yield from ask(node, time_limit, ("EVAL", scripts.load("seal").source, "1", state_key))
        yield from ask(node, time_limit, ("BGREWRITEAOF",))
