"""Finds the GPUs that a worker may give to its children, by the names that CUDA knows them by."""

import contextlib
import os
import re
import socket
import subprocess
from itertools import permutations, takewhile
from typing import NamedTuple

from fleet.errors import ConfigError

VARIABLE = "CUDA_VISIBLE_DEVICES"

_NAME = re.compile(r"[0-9]{1,6}|GPU-[0-9a-fA-F-]+|MIG-[0-9a-zA-Z/-]+")
_LISTING_SECONDS = 30
_FROM_DRIVER = "from nvidia-smi"


class Devices(NamedTuple):
    names: tuple[str, ...]
    # Where they come from, as in "from --gpus".
    source: str

    def __str__(self) -> str:
        return f"{','.join(self.names) or 'none'}, {self.source}"


def parse(what: str, text: str) -> Devices:
    """Takes a list that was written for Fleet, so a word that names no device is an error."""
    words = _words(text)
    if (wrong := next((word for word in words if not _NAME.fullmatch(word)), None)) is not None:
        raise ConfigError(f"{what} takes indices, GPU-... or MIG-... names with commas between them, not {wrong!r}")
    return Devices(_distinct(what, words), f"from {what}")


def visible() -> Devices:
    """Those that CUDA would show this process: the variable's up to the first that is invalid, or else all."""
    if (text := os.environ.get(VARIABLE)) is None:
        return _listed()
    return Devices(_distinct(VARIABLE, list(takewhile(_NAME.fullmatch, _words(text)))), f"from {VARIABLE}={text!r}")


def identities(devices: Devices) -> dict[str, str]:
    """For each device, a name that it has in every process of the host: its UUID, if the driver tells that.

    Each container numbers its devices from 0, so an index that the driver does not explain counts only under this
    host name.
    """
    uuids: list[str] = []
    if devices.source != _FROM_DRIVER:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            uuids = _uuids()
    by_index = {str(index): uuid for index, uuid in enumerate(uuid for uuid in uuids if uuid.startswith("GPU-"))}

    def identity(name: str) -> str:
        if name.isdigit():
            return by_index.get(name, f"{socket.gethostname()}:{name}")
        return next((uuid for uuid in uuids if uuid.lower().startswith(name.lower())), name)

    return {name: identity(name).lower() for name in devices.names}


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")] if text.strip() else []


def _distinct(what: str, words: list[str]) -> tuple[str, ...]:
    names = tuple(str(int(word)) if word.isdigit() else word for word in words)
    if len({name.isdigit() for name in names}) > 1:
        raise ConfigError(f"{what} has both indices and names, so it may list a device twice; use one kind")
    for name, other in permutations(names, 2):
        # CUDA takes the first digits of a UUID for the whole.
        if name == other or (not name.isdigit() and "/" not in name and other.lower().startswith(name.lower())):
            raise ConfigError(f"{what} lists the device {name} twice")
    return names


def _uuids() -> list[str]:
    """A GPU that is partitioned is followed by its MIG instances. In a container, only its own devices are listed."""
    listing = subprocess.run(
        ["nvidia-smi", "-L"], stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_LISTING_SECONDS
    )
    return re.findall(r"\(UUID: (\S+)\)", listing.stdout.decode(errors="replace"))


def _listed() -> Devices:
    try:
        uuids = _uuids()
    except (OSError, subprocess.SubprocessError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        return Devices((), f"since {VARIABLE} is not set and nvidia-smi failed: {cause}")
    names: list[str] = []
    for name in uuids:
        # Only the instances of a partitioned GPU can be used.
        if name.startswith("MIG-") and names and names[-1].startswith("GPU-"):
            names.pop()
        names.append(name)
    return Devices(tuple(names), _FROM_DRIVER)
