"""The hardware and the versions that a race ran on."""

import contextlib
import platform
from importlib.metadata import version
from pathlib import Path

import psutil

from bench.contenders import CORES, PACKAGES


def hardware() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{_processor()}, {CORES} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}"


def versions() -> str:
    return ", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PACKAGES.split())])


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "unknown processor"
