"""Redis URLs are only parsed here. Nothing connects to one."""

import pkgutil
import traceback
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet import ConfigError
from fleet.cli.parsing import looks_like_url
from fleet.transport import url_options
from fleet.transport.address import parse_address, show_place
from tests.fuzz.inputs import WORDS, fuzz, parsed, texts

WITH_PASSWORD = [
    "redis://user:{}@localhost:6379/3",
    "valkeys://:{}@[::1]/?client_name=shop",
    "redis+sentinel://:{}@a:26379,b/main/2?wait_for_replica=no",
    "redis+cluster://:{}@a:7000,b:7001",
    "unix://:{}@/run/redis.sock?db=2",
    "unix:///run/redis.sock?password={}",
    "redis://localhost/0?username=shop&password={}&db=1",
]
OTHERS = [
    "memory://",
    "memory://:token@127.0.0.1:6379",
    "redis://localhost?credential_provider=shop:provider&socket_timeout=1",
    "redis://localhost?ssl_ca_certs=missing.pem&ssl_cert_reqs=CERT_NONE&ssl_include_verify_flags=VERIFY_DEFAULT",
]


@pytest.fixture(autouse=True)
def nothing_is_imported(monkeypatch):
    monkeypatch.setattr(pkgutil, "resolve_name", {}.__getitem__)


def read(url):
    address = parse_address(url)
    return address, url_options.read(address.node_url) if address.node_url else {}


def all_that_is_shown(url):
    result = parsed(read, url, ConfigError)
    if isinstance(result, ConfigError):
        return "".join(traceback.format_exception(result))
    return f"{result[0]} {result[0]!r}"


@fuzz
@given(
    st.sampled_from(["redis", "REDISS", "valkey", "redis+cluster"]),
    st.text(min_size=1),
    st.text(min_size=1),
    st.sampled_from(["localhost", "::1", "127.0.0.1", "a_b.example.", "bücher.example"]),
    st.integers(1, 65535),
)
def test_a_valid_url_gives_its_parts(scheme, user, password, host, port):
    address, options = read(f"{scheme}://{quote(user, '')}:{quote(password, '')}@{show_place((host, port))}/0")
    assert options == {"username": user, "password": password, "host": host, "port": port, "db": 0}
    assert parse_address(str(address)).seeds == address.seeds == ((host, port),)


@fuzz
@given(texts(*(each.format("secret") for each in WITH_PASSWORD), *OTHERS))
@example("UNIX:///run/redis.sock")
@example("unix:///run/redis%00.sock")
@example("redis://localhost/" + "9" * 5000)
@example("redis://a..b")
@example("redis://:\udcff@localhost")
@example("rediss://localhost?ssl_ca_certs=%00")
@example("memory://:token@127.0.0.1:99999")
@example("redis+cluster://" + "a," * 5000 + "b?client_name=" + "x" * 10_000)
def test_any_url_is_refused_or_fit_to_connect_with(url):
    if isinstance(result := parsed(read, url, ConfigError), ConfigError):
        assert "Redis URL" in str(result)
        return
    address, options = result
    assert str(address).isprintable()
    # The socket module and redis-py do this as they connect.
    for host in (options.get("host", ""), *(host for host, _ in address.seeds)):
        assert b"\0" not in host.encode("idna")
    assert "\0" not in options.get("path", "")
    f"{options.get('username')} {options.get('password')} {address.service}".encode()
    if address.seeds and not address.topology and "db=" not in url:
        assert str(address).endswith(f"/{options.get('db', 0)}")


@fuzz
@given(st.sampled_from(WITH_PASSWORD), st.lists(st.sampled_from(["hunter2", "12", *WORDS[:30]]), max_size=5))
@example(WITH_PASSWORD[4], ["/"])
@example(WITH_PASSWORD[4], ["@", "/"])
@example(WITH_PASSWORD[6], ["12", "&", "hunter2", "="])
def test_a_password_that_was_not_escaped_is_never_shown(url, pieces):
    password = "".join([*pieces, "hunter2"])
    assert "hunter2" not in all_that_is_shown(url.format(password))


@pytest.mark.parametrize("separator", ["&", ";", "?", ",", " ", "/", ""])
@pytest.mark.parametrize(
    "start",
    [
        "redis://localhost",
        "unix:///run/redis.sock",
        "redis+sentinel://a/main",
        "rediss://localhost?ssl_ca_certs=missing.pem",
        "redis://localhost?credential_provider=shop:provider",
    ],
)
def test_nor_is_one_after_the_wrong_separator(start, separator):
    url = f"{start}{separator}password=hunter2"
    assert "hunter2" not in all_that_is_shown(url)


@fuzz
@given(texts("redis://localhost", ":secret@host", '{"url": "redis://a"}', "tasks:app"))
@example(":" * 130_000)
@example("redis" * 26_000)
def test_any_argument_is_told_from_a_url_quickly(word):
    parsed(looks_like_url, word)
