"""Gives each host a wall clock that can be set wrong. The machine's own clock is never touched."""

import os
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

from chaos.errors import ChaosError

# A Python whose timed waits follow the wall clock would hang here.
_PROBE = "import datetime, threading; threading.Event().wait(0.01); print(datetime.datetime.now().timestamp())"


class Clock:
    def __init__(self, file: Path, library: Path) -> None:
        self.environment = {"LD_PRELOAD": str(library), "CHAOS_CLOCK": str(file)}
        self.error = 0
        self._file = file
        file.write_bytes(bytes(8))

    def set(self, error: int) -> None:
        self.error = error
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", error))


def build_library(folder: Path) -> Path:
    """Compiles the library that moves clocks, and proves that it does."""
    if not (compiler := shutil.which("cc") or shutil.which("gcc")):
        raise ChaosError("wrong clocks need a C compiler; install one, or pass --without wrong-clock")
    library, source = folder / "wrong_clock.so", Path(__file__).with_name("wrong_clock.c")
    try:
        subprocess.run([compiler, "-shared", "-fPIC", "-O2", "-o", library, source, "-ldl"], check=True, timeout=60)
        clock = Clock(folder / "probe.clock", library)
        clock.set(600)
        seen = subprocess.check_output([sys.executable, "-c", _PROBE], env=os.environ | clock.environment, timeout=60)
    except subprocess.SubprocessError as error:
        raise ChaosError(f"cannot set clocks wrong here, so pass --without wrong-clock: {error}") from None
    if float(seen) < time.time() + 500:
        raise ChaosError("this Python ignores the preloaded clock, so pass --without wrong-clock")
    return library
