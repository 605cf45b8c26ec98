"""URLs, their options and the namespace, in the library and in the commands."""

import pytest
from click.testing import CliRunner

import fleet
from fleet import Fleet
from fleet.cli import main, worker

SECRET = "redis://user:hunter2@127.0.0.1:1/0"


def plain(): ...


@pytest.mark.compat
def test_valkey_schemes(server):
    with Fleet(server.url.replace("redis://", "valkey://")) as app:
        assert app.profile("main", budget=1).task(plain).submit().status() == "queued"
    assert "valkeys+sentinel://a:26379/main/0" in repr(Fleet("valkeys+sentinel://a/main"))


@pytest.mark.parametrize(
    ("scheme", "option", "cause"),
    [
        ("redis", "retry=3", "no option 'retry'"),
        ("redis", "parser_class=x", "no option 'parser_class'"),
        ("redis", "port=x", "no option 'port'"),
        ("redis", "socket_keepalive_options=x", "no option 'socket_keepalive_options'"),
        ("redis", "db=x", "db"),
        ("redis", "db=-1", "db"),
        ("redis", "db=99", "no such database"),
        ("redis", "client_name=two%20words", "client_name"),
        ("redis", "ssl_cert_reqs=none", "rediss://"),
        ("redis", "credential_provider=nowhere:provider", "credential_provider.*nowhere"),
        ("redis", "credential_provider=os:sep", "get_credentials"),
        ("rediss", "ssl_cert_reqs=never", "ssl_cert_reqs"),
        ("rediss", "ssl_ca_certs=/no/such/file", "ssl_ca_certs"),
        ("rediss", "ssl_keyfile=/dev/null", "TLS"),
        ("rediss", "ssl_ciphers=none-such", "TLS"),
        ("rediss", "ssl_min_version=5", "TLS"),
        ("rediss", "ssl_check_hostname=perhaps", "ssl_check_hostname"),
    ],
)
def test_a_bad_option_is_named(server, scheme, option, cause):
    with Fleet(f"{scheme}://127.0.0.1:{server.port}?{option}") as app, pytest.raises(fleet.ConfigError, match=cause):
        app.metrics()


def test_options_for_other_libraries_are_ignored(server):
    options = "socket_timeout=0.001&encoding=none&decode_responses=True&protocol=3&socket_read_size=-1"
    with Fleet(f"{server.url}?{options}") as app:
        assert app.profile("main", budget=1).task(plain).submit().status() == "queued"


@pytest.mark.parametrize("url", [SECRET, "reddis://:hunter2@host", "unix:///r.sock?password=hunter2", ":hunter2@host"])
@pytest.mark.parametrize(
    "line",
    [
        "fleet URL",
        "fleet URL status",
        "fleet status URL",
        "fleet status -- URL",
        "fleet status FLEET_URL=URL",
        "fleet status -n URL",
        "fleet status -nURL",
        "fleet status --url_URL",
        "fleet jobs URL",
        "fleet jobs show URL",
        "fleet jobs list main --limit URL",
        "fleet submit main job URL",
        "fleet submit main job -k url=URL",
        "fleet run URL -- true",
        "fleet run main URL",
        "fleet coordinator --host URL",
        "fleet autoscale URL",
        "fleet autoscale tasks:app URL",
        "fleet-worker URL",
        "fleet-worker tasks:app URL",
        "fleet-worker tasks:app --slots=URL",
    ],
)
def test_a_misplaced_url_is_not_repeated(line, url):
    program, *words = line.replace("URL=URL", f"U={url}").replace("URL", url).split()
    done = CliRunner().invoke(main.main if program == "fleet" else worker.main, words, env={"FLEET_URL": "memory://"})
    assert (done.exit_code, "--url" in done.output, "hunter2" in done.output) == (2, True, False)


@pytest.mark.compat
def test_a_url_may_be_data(project, app):
    app.profile("main", budget=1).task(plain).submit()
    job = app.job(project.fleet("submit", "main", "plain", f'"{SECRET}"', "--unique", SECRET).strip())
    assert job.arguments() == ([SECRET], {})
    assert project.fleet("run", "main", "--", "echo", SECRET).strip() == SECRET


def test_swapped_arguments_do_not_show_the_password():
    with pytest.raises(fleet.ConfigError) as caught:
        Fleet("shop", SECRET)
    assert "hunter2" not in str(caught.value)


def test_the_app_and_the_commands_share_the_namespace_variable(project, server, monkeypatch):
    monkeypatch.setenv("FLEET_NAMESPACE", "shop")
    tasks = project.load('job = app.profile("main", budget=1).task(abs)')
    project.worker()
    assert tasks.job.call(-1) == 1
    assert "main" in project.fleet("status")
    assert (server.client.keys("fleet:*"), Fleet(namespace="own").namespace) == ([], "own")
    monkeypatch.setenv("FLEET_NAMESPACE", "")
    assert Fleet().namespace == "fleet"
