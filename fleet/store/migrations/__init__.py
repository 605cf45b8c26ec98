"""Brings a profile that an earlier release stored up to the present format. No other code knows the earlier ones."""

from fleet.store.keys import Keys
from fleet.store.migrations import format_1
from fleet.transport.plans import Plan


def upgrade(keys: Keys, *, only_if_unused: bool) -> Plan[bool]:
    """Any number of processes may do this at once, and one that is killed leaves the rest to the next.

    With `only_if_unused`, it returns False and changes nothing if the earlier release still has workers or leases.
    """
    return format_1.upgrade(keys, only_if_unused)
