"""Unix sockets, and TLS on every topology."""

import asyncio
import subprocess

import pytest

from chaos.nodes import Node, Place, free_port
from tests.support.servers import until

ECHO = """
    @app.profile("main", budget=1, executor="thread").task
    def echo(value):
        return value
"""


def check_round_trips(project, url):
    tasks = project.load(ECHO, url=url)
    project.worker(url=url)
    assert tasks.echo.call(1) == asyncio.run(tasks.echo.aio.call(1)) == 1


def test_a_unix_socket(project, own_server):
    own_server("--unixsocket", "redis.sock")
    check_round_trips(project, f"unix://{until(lambda: next(project.folder.glob('redis.sock'), None))}")


@pytest.fixture
def certificate(tmp_path):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", tmp_path / "key.pem", "-out", tmp_path / "certificate.pem"]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    return files[-1]


@pytest.fixture
def tls_node(tmp_path, certificate):
    """Starts a server, and returns it with its TLS port. Its plain port is for the test's own commands."""
    nodes = []

    def start(*config, options=()):
        port = free_port()
        tls = [f"tls-port {port}", "tls-auth-clients no", f"tls-key-file {tmp_path / 'key.pem'}"]
        tls += [f"tls-cert-file {certificate}", f"tls-ca-cert-file {certificate}", "tls-replication yes"]
        place = Place("127.0.0.1", "127.0.0.1")
        nodes.append(Node(tmp_path / f"node-{port}", place, free_port(), [*tls, 'save ""', *config], options, None))
        nodes[-1].start()
        return nodes[-1], port

    yield start
    for node in nodes:
        node.kill()


def test_tls(project, tls_node, certificate):
    _, port = tls_node()
    check_round_trips(project, f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}")


@pytest.mark.parametrize(("scheme", "word"), [("rediss", "CERT_NONE"), ("valkeys", "none")])
def test_tls_with_no_check_of_the_certificate(project, tls_node, scheme, word):
    _, port = tls_node()
    check_round_trips(project, f"{scheme}://127.0.0.1:{port}?ssl_cert_reqs={word}")


def test_large_values_over_tls(project, tls_node, certificate):
    _, port = tls_node()
    url, value = f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}", bytes(range(256)) * 8000
    tasks = project.load(ECHO, url=url)
    project.worker(url=url)
    assert tasks.echo.call(value) == asyncio.run(tasks.echo.aio.call(value)) == value


def test_tls_with_sentinel(project, tls_node, certificate):
    _, primary = tls_node()
    _, port = tls_node(f"sentinel monitor main 127.0.0.1 {primary} 1", options=["--sentinel"])
    check_round_trips(project, f"rediss+sentinel://127.0.0.1:{port}/main?ssl_ca_certs={certificate}")


def test_tls_with_cluster(project, tls_node, certificate):
    node, port = tls_node("cluster-enabled yes", "tls-cluster yes", f"cluster-port {free_port()}")
    node.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    until(lambda: "cluster_state:ok" in node.call("CLUSTER", "INFO"), what="the Cluster to serve its slots")
    check_round_trips(project, f"rediss+cluster://127.0.0.1:{port}?ssl_ca_certs={certificate}")
