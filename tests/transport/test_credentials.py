"""Passwords that change under a running fleet, and credential providers."""

import asyncio
import sys

import pytest
from redis.credentials import CredentialProvider, UsernamePasswordCredentialProvider

import fleet
from fleet import Fleet
from tests.support.servers import until

PROVIDER = """
from pathlib import Path
from redis.credentials import CredentialProvider

class FromFile(CredentialProvider):
    def get_credentials(self):
        return "app", (Path(__file__).parent / "token").read_text()
"""

TASKS = """
    main = app.profile("main", budget=2)

    @main.task
    def inner():
        return "done"

    @main.task
    def outer():
        return inner.call()
"""


def plain(): ...


def rotate(redis, password):
    redis.client.execute_command("ACL", "SETUSER", "app", "on", "resetpass", f">{password}", "~*", "&*", "+@all")
    redis.client.client_kill_filter(user="app")


@pytest.fixture
def redis(own_server):
    return own_server(password="admin")


def test_a_worker_whose_password_was_rotated_exits(project, redis):
    rotate(redis, "hunter2")
    project.url = f"redis://app:hunter2@127.0.0.1:{redis.port}"
    tasks = project.load(TASKS + "\n    import fleet.engine.refusals; fleet.engine.refusals.LIMIT_SECONDS = 2")
    worker = project.worker()
    assert tasks.inner.call() == "done"
    rotate(redis, "hunter3")
    assert worker.wait() == 1
    assert "trying again" in worker.log
    assert "refused access" in worker.log.splitlines()[-1]
    assert "hunter" not in worker.log


@pytest.mark.parametrize("command", ["coordinator --no-http", "autoscale tasks:app"])
def test_the_coordinator_and_the_autoscaler_exit_too(project, redis, command):
    rotate(redis, "hunter2")
    project.url = f"redis://app:hunter2@127.0.0.1:{redis.port}"
    project.load(TASKS)
    hurried = "from fleet.engine import refusals; refusals.LIMIT_SECONDS = 2; import fleet.__main__"
    process = project.start("python", "-c", hurried, *command.split())
    until(lambda: "leads" in process.log or redis.client.exists("fleet:{main}:state"))
    until(lambda: redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] > 4)
    rotate(redis, "hunter3")
    assert (process.wait(), "refused access" in process.log.splitlines()[-1]) == (1, True)


@pytest.mark.parametrize("given", ["in the code", "in the URL"])
def test_a_provider_serves_workers_and_their_children_through_a_rotation(project, redis, given):
    (project.folder / "tokens.py").write_text(PROVIDER)
    (project.folder / "token").write_text("hunter2")
    rotate(redis, "hunter2")
    url, source = f"redis://127.0.0.1:{redis.port}", TASKS
    if given == "in the code":
        source = f"\n    import tokens\n    app = Fleet(credential_provider=tokens.FromFile()){TASKS}"
    else:
        url += "?credential_provider=tokens:FromFile"
    tasks = project.load(source, url=url)
    worker = project.worker("--url", url, "--slots", 2)
    assert tasks.outer.call() == "done"
    (project.folder / "token").write_text("hunter3")
    rotate(redis, "hunter3")
    assert tasks.outer.call() == asyncio.run(tasks.outer.aio.call()) == "done"
    if given == "in the URL":
        assert "main" in project.run("fleet", "status", url=url, PYTHONPATH=str(project.folder)).stdout
    worker.stop()
    assert "WARNING" not in worker.log


def test_a_provider_is_asked_after_the_main_thread_has_ended(project, redis):
    """From then on Python's thread pools refuse work, though other threads may run for hours."""
    script = f"""
import threading, fleet
from redis.credentials import UsernamePasswordCredentialProvider as Provider

app = fleet.Fleet("redis://127.0.0.1:{redis.port}", credential_provider=Provider(password="admin"))
job = app.profile("main", budget=1).task(lambda: 7, name="job").submit()
app.drain()
app.close()
threading.Thread(target=lambda: (threading.main_thread().join(), print(job.result()))).start()
"""
    done = project.run("python", "-c", script)
    assert (done.stdout, done.stderr) == ("7\n", "")


@pytest.fixture(autouse=True)
def own_tokens_module(monkeypatch):
    monkeypatch.delitem(sys.modules, "tokens", raising=False)


def test_a_provider_replaces_the_credentials_in_the_url(redis):
    url = redis.url.replace("admin", "stale")
    with Fleet(url, credential_provider=UsernamePasswordCredentialProvider(password="admin")) as app:
        assert app.profile("main", budget=1).task(plain).submit().status() == "queued"


class Broken(CredentialProvider):
    def get_credentials(self):
        raise KeyError("hunter2")


def test_a_bad_provider_is_named(redis):
    with pytest.raises(fleet.ConfigError, match="get_credentials"):
        Fleet(redis.url, credential_provider="hunter2")
    for provider, cause in [(Broken(), "provider raised KeyError"), (UsernamePasswordCredentialProvider(), "refused")]:
        with Fleet(redis.url, credential_provider=provider) as app:
            for call in (app.metrics, lambda app=app: asyncio.run(app.aio.metrics())):
                with pytest.raises(fleet.AccessDenied, match=cause) as caught:
                    call()
                assert "hunter2" not in str(caught.value)
