"""The names of keys and channels. lua/README.md says what each holds."""

from functools import cached_property

from fleet.store import scripts


def registry(namespace: str) -> bytes:
    return f"{namespace}:profiles".encode()


def clock(namespace: str) -> bytes:
    return f"{namespace}:clock".encode()


class Keys:
    """One profile's keys and channels. They share a hash tag, and so a Cluster slot.

    With `set_clock`, for tests, scripts take the time from the key that `clock` names.
    """

    def __init__(self, namespace: str, profile: str, *, set_clock: bool = False) -> None:
        self.set_clock = set_clock
        self.namespace = namespace
        self.profile = profile
        self._prefix = f"{namespace}:{{{profile}}}:"
        self.state = self.named("state")
        self.wake = self.named("wake")
        self.ended = self.named("ended")

    def named(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    @cached_property
    def counted(self) -> tuple[bytes, ...]:
        """As EVAL takes them: how many there are, and then each."""
        return b"%d" % len(scripts.key_names()), *map(self.named, scripts.key_names())
