"""Real servers for tests: Redis, and a proxy in front of it that loses replies."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time

import redis

from chaos.nodes import free_port, server_program


def until(condition, timeout=20, what=None):
    """Waits until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.01)
    return value


class RedisServer:
    def __init__(self, folder, *options, password=None):
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self._command = [server_program(), "--port", str(self.port), "--bind", "127.0.0.1", "--dir", str(folder)]
        self._command += ["--save", "", *options, *(["--requirepass", password] if password else [])]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        until(self._answers, what="Redis to start")

    def _answers(self):
        assert self.process.poll() is None, "Redis exited"
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class PostgresServer:
    """Listens only on a socket in its own folder."""

    def __init__(self):
        initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        assert initdb, "these tests need PostgreSQL; scripts/test --all installs it"
        self.folder = tempfile.mkdtemp(prefix="fleet-postgres-")
        # It refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        self._options = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "user": user}
        if user:
            shutil.chown(self.folder, user)
        subprocess.run(
            [initdb, "data", "-U", "fleet", "-A", "trust", "--no-sync", "--no-locale"], check=True, **self._options
        )
        self._programs = os.path.dirname(os.path.realpath(initdb))
        self.dsn = f"host={self.folder} user=fleet dbname=postgres client_encoding=utf8"
        self._start()

    def _start(self):
        command = [f"{self._programs}/postgres", "-D", "data", "-k", self.folder, "-h", "", "-F"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)
        ready = [f"{self._programs}/pg_isready", "-q", "-h", self.folder]
        until(lambda: subprocess.run(ready).returncode == 0, what="PostgreSQL to start")

    def restart(self):
        """Ends every session, as `pg_ctl restart` does."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait()
        self._start()

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self.folder)


class _Wire:
    """One direction of a link, which connections take turns on."""

    def __init__(self):
        self.carried = 0
        self._free_at = 0
        self._lock = threading.Lock()

    def carry(self, size, rate):
        with self._lock:
            self.carried += size
            # A thread that woke late makes up for it, or the link would be slower than its rate.
            free_at = self._free_at = max(self._free_at, time.monotonic() - 0.02) + (size / rate if rate else 0)
        if rate:
            time.sleep(max(0, free_at - time.monotonic()))


class Proxy:
    """Passes requests on. `lose(request)` may say "close" or "silence" to lose that request's reply.

    With `delay`, replies come that many seconds late. With `rate`, all connections together carry that many bytes
    a second in each direction. `sent` and `received` count the bytes of requests and of replies. `reword(reply)`
    may change what the client gets.
    """

    def __init__(self, server):
        self.lose = lambda request: None
        self.reword = lambda reply: reply
        self.lost = 0
        self.delay = 0
        self.rate = None
        self._up, self._down = _Wire(), _Wire()
        self._target = server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def sent(self):
        return self._up.carried

    @property
    def received(self):
        return self._down.carried

    def _read(self, source, wire):
        data = source.recv(int(self.rate / 100) if self.rate else 1 << 20)
        wire.carry(len(data), self.rate)
        return data

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                upstream = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, upstream]
                fate = [None]
                threading.Thread(target=self._requests, args=(client, upstream, fate), daemon=True).start()
                threading.Thread(target=self._replies, args=(client, upstream, fate), daemon=True).start()

    def _requests(self, client, upstream, fate):
        with contextlib.suppress(OSError):
            while data := self._read(client, self._up):
                fate[0] = fate[0] or self.lose(data)
                upstream.sendall(data)
        _hang_up(client, upstream)

    def _replies(self, client, upstream, fate):
        with contextlib.suppress(OSError):
            while data := self._read(upstream, self._down):
                if self.delay:
                    threading.Timer(self.delay, _send_if_open, (client, data)).start()
                    time.sleep(0.01)
                    continue
                if not fate[0]:
                    client.sendall(self.reword(data))
                    continue
                self.lost += 1
                if fate[0] == "close":
                    break
        _hang_up(client, upstream)

    def close(self):
        _hang_up(*self._sockets)


def _send_if_open(client, data):
    with contextlib.suppress(OSError):
        client.sendall(data)


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
