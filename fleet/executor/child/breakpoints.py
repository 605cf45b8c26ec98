"""Makes `breakpoint()` a clear error in a child. It has no terminal, so pdb would quit at once with no message."""

import os
import sys

from fleet.errors import Abort

_TERMINAL_DEBUGGERS = ("", "pdb", "ipdb", "pudb")


def refuse_breakpoints() -> None:
    """Any other debugger is left in place, whether an editor has installed it or $PYTHONBREAKPOINT names it."""
    chosen = os.environ.get("PYTHONBREAKPOINT", "").removesuffix(".set_trace")
    if sys.breakpointhook is sys.__breakpointhook__ and chosen in _TERMINAL_DEBUGGERS:
        sys.breakpointhook = _refuse


def _refuse(*args: object, **kwargs: object) -> None:
    raise Abort(
        "breakpoint() needs a terminal, which a child process does not have;"
        " run the job with `fleet-worker --debug`, or in a test with fleet_harness"
    )
