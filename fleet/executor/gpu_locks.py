"""Tells the workers of one host which shares of its GPUs the others' processes hold.

Each such process has a file in a common folder. The file counts for as long as it is locked, and the system drops the
lock when the last process that has the file open is gone. Nobody ever waits for a lock, so a frozen worker holds up no
other. Instead a worker writes its file first, and then reads the others. Of two that do so at once, at least one sees
the other.
"""

import contextlib
import fcntl
import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from fleet.errors import ConfigError
from fleet.util import gpu_devices

VARIABLE = "FLEET_GPU_LOCKS"

_SUFFIX = ".gpu-lock"
_MOST_BYTES = 65536


class Share(NamedTuple):
    """This part of each of these devices."""

    devices: tuple[str, ...]
    part: float
    # Of the worker or autoscaler that holds it.
    pid: int


class Lock(NamedTuple):
    path: Path
    # A process that inherits this keeps the share taken, even if the one that took it is killed.
    descriptor: int


def _default_folder() -> str:
    """Not $TMPDIR, which differs between users. On Linux not /tmp, of which systemd can give each service its own."""
    return "/dev/shm/fleet-gpus" if os.path.isdir("/dev/shm") else "/tmp/fleet-gpus"


class GpuLocks:
    def __init__(self, devices: gpu_devices.Devices) -> None:
        """Raises ConfigError if it could not write to the folder."""
        self._folder = Path(os.environ.get(VARIABLE) or _default_folder()).absolute()
        self._identities = gpu_devices.identities(devices)
        self._own: set[Path] = set()
        try:
            self.unlock(self.lock((), 0))
        except OSError as error:
            raise ConfigError(
                f"cannot lock GPUs in {self._folder}: {error.strerror}; set {VARIABLE} to a folder that all workers of"
                " this host can write to"
            ) from None

    def lock(self, devices: tuple[str, ...], part: float) -> Lock:
        """It does not check that there is room. Call `of_others` afterwards for that."""
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(parents=True)
            # Like /tmp: every user can add files, and remove only their own.
            self._folder.chmod(0o1777)
        draft = self._folder / os.urandom(12).hex()
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            os.fchmod(descriptor, 0o644)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            share = Share(tuple(self._identities[name] for name in devices), part, os.getpid())
            os.write(descriptor, msgspec.json.encode(share))
            # Others delete a file that is not locked, so it gets the name that they look for only now.
            path = draft.rename(draft.with_suffix(_SUFFIX))
        except OSError:
            self.unlock(Lock(draft, descriptor))
            raise
        self._own.add(path)
        return Lock(path, descriptor)

    def unlock(self, lock: Lock) -> None:
        """The file goes too, since a fork of this process may still have it open."""
        self._own.discard(lock.path)
        with contextlib.suppress(OSError):
            lock.path.unlink()
        os.close(lock.descriptor)

    def of_others(self) -> list[Share]:
        """Their shares of this process's devices, by the names that those have here."""
        try:
            paths = sorted(path for path in self._folder.iterdir() if path.suffix == _SUFFIX and path not in self._own)
        except FileNotFoundError:
            return []
        return [
            share._replace(devices=devices)
            for share in filter(None, map(_read, paths))
            if (devices := tuple(name for name, identity in self._identities.items() if identity in share.devices))
        ]


def _read(path: Path) -> Share | None:
    """Deletes the file instead if its holders are gone. Other users' files stay, and count for nothing."""
    with (
        contextlib.suppress(FileNotFoundError, PermissionError, msgspec.DecodeError),
        open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file,
    ):
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return msgspec.json.decode(file.read(_MOST_BYTES), type=Share)
        path.unlink()
    return None
