"""Brings a profile that an earlier release stored up to the present format. No other code knows the earlier ones."""

from fleet.store.migrations.format_1 import upgrade

# The present format, as in lua/core/script.lua.
FORMAT = 2

__all__ = ["FORMAT", "upgrade"]
