"""The names of keys and channels. lua/README.md says what each holds."""

from fleet.transport import scripts
from fleet.transport.plans import Head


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
        self._calls: dict[str, tuple[scripts.Script, Head]] = {}
        self.state = self.named("state")
        self.wake = self.named("wake")
        self.ended = self.named("ended")

    def named(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    def baton(self, domain: str, worker: str) -> bytes:
        return self.named(f"wake:{domain}/{worker}")

    def call(self, name: str) -> tuple[scripts.Script, Head]:
        """A script, and the words that call it, up to its arguments."""
        if name not in self._calls:
            loaded = scripts.load(name, self.set_clock)
            words = (b"EVALSHA", loaded.sha, b"%d" % len(loaded.keys), *map(self.named, loaded.keys))
            self._calls[name] = loaded, Head(words, b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words))
        return self._calls[name]
