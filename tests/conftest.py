import os
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from fleet import Fleet
from tests.support.invariants import check_invariants
from tests.support.projects import Project
from tests.support.servers import PostgresServer, Proxy, RedisServer
from tests.support.stores import Store

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
# The folders whose tests run the integrations, or an example that uses FastAPI.
NEED_OPENTELEMETRY = ("contrib", "project", "upgrade")

# Besides the tests that carry the marker: a few for each dependency, and for each part of Python that Fleet leans on.
COMPAT = (
    "test_cli.py::test_status",
    "test_cli.py::test_a_worker_names_bad_input",
    "test_cli.py::test_intervals_of_zero",
    "test_docs.py::test_the_readme",
    "test_http.py::test_prometheus_and_keda",
    "test_http.py::test_other_sites",
    "test_slow_links.py::test_a_large_result",
    "test_top.py::test_a_frame_fits",
    "test_transports.py::test_a_unix_socket",
    "test_transports.py::test_large_values_over_tls",
    "test_worker.py::test_a_task_may_raise_anything",
    "test_worker.py::test_executors_run_the_other_kind",
)


def pytest_itemcollected(item):
    if f"{item.path.name}::{item.name}".startswith(COMPAT):
        item.add_marker("compat")


@pytest.fixture(autouse=True)
def patient_first_look(monkeypatch):
    """`result(0)` says whether a job has ended, however long its one look at Redis takes."""
    monkeypatch.setattr("fleet.client.result_watcher.FIRST_READ_SECONDS", 20)


@pytest.fixture(autouse=True)
def default_namespace(monkeypatch):
    monkeypatch.delenv("FLEET_NAMESPACE", raising=False)


@pytest.fixture(autouse=True)
def own_gpu_locks(tmp_path_factory, monkeypatch):
    """Tests that run at the same time use the same made-up devices."""
    monkeypatch.setenv("FLEET_GPU_LOCKS", str(tmp_path_factory.getbasetemp() / "gpu-locks"))


@pytest.fixture(autouse=True)
def without_opentelemetry(request, monkeypatch):
    """redis-py imports its SDK if it can, which adds up to a tenth to the start of each process that a test runs."""
    if request.path.parent.name not in NEED_OPENTELEMETRY:
        monkeypatch.setenv("PYTHONPATH", str(TESTS / "support" / "without_opentelemetry"), prepend=os.pathsep)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.stop()


@pytest.fixture
def server(shared_server):
    """An empty Redis. The test fails if it leaves a profile's keys at odds with each other."""
    shared_server.client.flushall()
    yield shared_server
    check_invariants(shared_server.client)


@pytest.fixture
def own_server(tmp_path):
    """Starts a Redis that the test may configure, freeze or kill."""
    started = []

    def start(*options, **named):
        started.append(RedisServer(tmp_path, *options, **named))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def proxy(server):
    proxy = Proxy(server)
    yield proxy
    proxy.close()


@pytest.fixture
def app(server):
    with Fleet(server.url) as app:
        yield app


@pytest.fixture
def project(server, tmp_path, monkeypatch):
    project = Project(tmp_path, server.url, monkeypatch)
    yield project
    project.close()


@pytest.fixture
def store(server):
    made = []

    def make(**settings):
        made.append(Store(server, **settings))
        return made[-1]

    yield make
    for store in made:
        store.close()


@pytest.fixture(scope="session")
def shared_postgres():
    server = PostgresServer()
    yield server
    server.stop()


@pytest.fixture
def postgres(shared_postgres):
    """The address of an empty database."""
    with psycopg.connect(shared_postgres.dsn) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return shared_postgres.dsn


@pytest.fixture
def harness(fleet_harness):
    return fleet_harness(Fleet("memory://"))
