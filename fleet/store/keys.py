"""The names of keys and channels. lua/README.md says what each holds."""

from fleet.transport import scripts
from fleet.transport.plans import Head


def registry(namespace: str) -> bytes:
    return f"{namespace}:profiles".encode()


# With this, scripts take the time from the key that `clock` names.
SET_CLOCK: scripts.Replacements = (("clock", "set_clock"),)


def clock(namespace: str) -> bytes:
    return f"{namespace}:clock".encode()


class Keys:
    """One profile's keys and channels. They share a hash tag, and so a Cluster slot.

    `replacements` gives its scripts other Lua modules than the usual ones, such as a clock that a test sets.
    """

    def __init__(self, namespace: str, profile: str, replacements: scripts.Replacements = ()) -> None:
        self._replacements = replacements
        self.namespace = namespace
        self.profile = profile
        self._prefix = f"{namespace}:{{{profile}}}:"
        self._calls: dict[str, tuple[scripts.Script, Head]] = {}
        self.state = self.named("state")
        self.wake = self.named("wake")
        self.ended = self.named("ended")

    def named(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    def wake_token(self, domain: str, worker: str) -> bytes:
        return self.named(f"wake:{domain}/{worker}")

    def call(self, name: str) -> tuple[scripts.Script, Head]:
        """A script, and the words that call it, up to its arguments."""
        if name not in self._calls:
            loaded = scripts.load(name, self._replacements)
            words = (b"EVALSHA", loaded.sha, b"%d" % len(loaded.keys), *map(self.named, loaded.keys))
            self._calls[name] = loaded, Head(words, b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words))
        return self._calls[name]
