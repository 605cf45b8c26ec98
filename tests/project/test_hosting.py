"""The Compose file and the systemd unit. Their commands run as plain processes, on loopback."""

import configparser
import contextlib
import os
import re
import shlex
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest
import redis
import yaml

from fleet import Fleet
from fleet.console.tokens import CONSOLE_VARIABLE, METRICS_VARIABLE
from fleet.util.checks import parse_duration
from tests.support.projects import BIN
from tests.support.servers import free_port, until

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
# What the Dockerfile takes from the checkout, for each COPY.
COPIED = [line.split()[:-1] for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.MULTILINE)]
PASSWORD = "a-password-for-this-test-only"


def grace_of(command):
    return parse_duration(re.search(r"--grace (\S+)", command)[1])


class Stack:
    """Stands in for Compose, with a .env that has only the password. It changes addresses and the volume's path."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
        self._changes = {
            r"\$\{REDIS_PASSWORD(:\?.*)?\}": PASSWORD,
            r"\$\{\w+:-(\d*)\}": r"\1",
            r"\$\$": "$",
            r"0\.0\.0\.0": "127.0.0.1",
            "@redis:": "@127.0.0.1:",
            r"\b6379\b": str(port),
            r"\b8765\b": str(free_port()),
            "/data": str(folder),
        }
        if not shutil.which("redis-server"):
            self._changes[r"\bredis-(?=server|cli)"] = "valkey-"
        for name in COPIED[-1]:
            shutil.copy(ROOT / name, folder)

    def _local(self, text):
        for pattern, replacement in self._changes.items():
            text = re.sub(pattern, replacement, text)
        return text

    def _launch(self, name, words, stdout=None):
        env = {variable: self._local(value) for variable, value in SERVICES[name].get("environment", {}).items()}
        env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        env["PYTHONPATH"] = str(ROOT)
        command = [self._local(word) for word in words]
        assert PASSWORD not in shlex.join(command), "any user of the host could read it"
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=env, stdout=stdout, text=True))
        return self.processes[-1]

    def start(self, name, stdout=None):
        command = SERVICES[name]["command"]
        return self._launch(name, shlex.split(command) if isinstance(command, str) else command, stdout)

    def is_healthy(self, name):
        kind, *words = SERVICES[name]["healthcheck"]["test"]
        return self._launch(name, {"CMD": words, "CMD-SHELL": ["sh", "-c", *words]}[kind]).wait(30) == 0

    def await_health(self, *names):
        for name in names:
            until(lambda name=name: self.is_healthy(name), 40, f"{name} to be healthy")

    def close(self):
        for process in self.processes:
            with process:
                process.kill()


def test_the_compose_files_commands_make_a_fleet(tmp_path):
    with contextlib.closing(Stack(tmp_path)) as stack, Fleet(stack.url) as app:
        assert not stack.is_healthy("redis")
        server = stack.start("redis")
        stack.await_health("redis")
        with redis.Redis.from_url(stack.url, decode_responses=True) as client:
            assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        with (
            redis.Redis.from_url(stack.url.replace(f":{PASSWORD}@", "")) as client,
            pytest.raises(redis.AuthenticationError),
        ):
            client.ping()
        assert not stack.is_healthy("worker")
        assert not stack.is_healthy("coordinator")

        others = [stack.start(name) for name in ("worker", "worker", "producer")]
        others.append(stack.start("coordinator", stdout=subprocess.PIPE))
        stack.await_health(*SERVICES)
        until(lambda: len(app.workers()) == 2 and app.metrics()["maths"].succeeded, what="the producer's job to run")
        console, token = re.search(r"(http://\S+)#token=(\S+)", others[-1].stdout.readline()).groups()
        request = urllib.request.Request(f"{console}api/console/profiles", headers={"Authorization": f"Bearer {token}"})
        with urllib.request.urlopen(request, timeout=30) as response:
            assert b"maths" in response.read()
        for process in others:
            process.terminate()
        assert [process.wait(30) for process in others] == [0] * 4

        job = app.submit("maths", "count_primes", args=(100,))
        with redis.Redis.from_url(stack.url) as client:
            # Under `everysec`, Redis answers before it writes if the disk is still busy with the last sync.
            until(lambda: client.info("persistence")["aof_buffer_length"] == 0, what="the job to be written")
        server.kill()
        server.wait()
        stack.start("redis")
        stack.await_health("redis")
        with redis.Redis.from_url(stack.url) as client:
            assert (stack.is_healthy("redis"), client.info("persistence")["aof_rewrites"]) == (True, 1)
        worker = stack.start("worker")
        assert job.result(30) == 25
        worker.terminate()
        assert worker.wait(30) == 0


def test_no_service_is_root_or_open_to_the_network():
    assert int(re.search(r"^USER (.*)", DOCKERFILE, re.MULTILINE)[1]) > 0
    for service in SERVICES.values():
        assert service.get("user") not in ("root", "0") and ("build" in service or "user" in service)
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


def test_workers_can_be_scaled_and_have_time_to_stop():
    worker = SERVICES["worker"]
    assert not {"ports", "container_name", "hostname"} & set(worker)
    assert parse_duration(worker["stop_grace_period"]) >= grace_of(worker["command"]) + 20


def test_the_builder_gets_just_what_the_dockerfile_copies():
    copied = {name for names in COPIED for name in names}
    assert set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == copied
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.extra
def test_compose_accepts_the_file_once_the_documented_command_has_made_a_password(tmp_path):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    assert shutil.which(program[0]), "this test needs Docker Compose; scripts/test --all installs it"
    text = Path(shutil.copy(ROOT / "docker-compose.yml", tmp_path)).read_text()
    env = {name: value for name, value in os.environ.items() if name != "REDIS_PASSWORD"}

    def config():
        return subprocess.run([*program, "config"], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)

    refused = config()
    assert refused.returncode != 0 and "REDIS_PASSWORD" in refused.stderr

    command = re.search(r"^#   (.*)", text, re.MULTILINE)[1]
    assert command in (ROOT / "docs/operating/hosting.md").read_text()
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    done = config()
    assert done.returncode == 0, done.stderr
    services = yaml.safe_load(done.stdout)["services"]
    assert services.keys() == SERVICES.keys()
    password = services["redis"]["environment"]["REDISCLI_AUTH"]
    assert len(password) == 64 and f":{password}@" in services["worker"]["environment"]["FLEET_URL"]


def test_keda_and_prometheus_get_only_the_token_that_reads():
    folder = ROOT / "examples" / "kubernetes"
    secrets = {path.name: set(re.findall(r"\bkey: (\S+)", path.read_text())) for path in folder.glob("*.yaml")}
    assert secrets["scaling.yaml"] == secrets["monitoring.yaml"] == {"metrics-token"}
    deployment = next(yaml.safe_load_all((folder / "coordinator.yaml").read_text()))
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    keys = {each["name"]: each["valueFrom"]["secretKeyRef"]["key"] for each in container["env"]}
    assert (keys[CONSOLE_VARIABLE], keys[METRICS_VARIABLE]) == ("console-token", "metrics-token")


def test_the_units_command_serves_and_stops(project):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(ROOT / "examples" / "fleet-worker.service")
    unit = parser["Service"]
    assert int(unit["TimeoutStopSec"]) >= grace_of(unit["ExecStart"]) + 20
    tasks = project.load("double = app.profile('work', budget=1).task(lambda n: 2 * n, name='double')")
    program, *arguments = shlex.split(unit["ExecStart"])
    worker = project.start(Path(program).name, *arguments)
    assert tasks.double.submit(2).result(30) == 4
    worker.stop()
