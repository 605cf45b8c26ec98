"""The console in headless Chromium.

Tests run on a Cluster and behind a proxy with a path prefix, where most can go wrong. Those marked `on_both_sites` also
run on one Redis, with no proxy.
"""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from chaos.topologies import Cluster, Standalone
from fleet import Fleet
from tests.console.browser.sites import TOKEN, Site
from tests.support.projects import Project

BROWSERS = (
    *(os.environ.get("CHROMIUM") or "chromium", "chromium-browser", "google-chrome"),
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
DESKTOP = {"width": 1440, "height": 1000}
# The page polls every second. Tests wait less if it hurries, and more refreshes fall between their clicks.
POLL_OFTEN = "{ const wait = setTimeout; window.setTimeout = (call, ms) => wait(call, ms === 1000 ? 150 : ms); }"


@pytest.fixture(scope="package")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert program, "these tests need Chromium; scripts/test --all installs it"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def cluster_behind_proxy(tmp_path_factory):
    # A node that stalls must not be taken for dead.
    with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0, node_timeout=60) as cluster:
        site = Site(cluster, tmp_path_factory.mktemp("coordinator"), behind_proxy=True)
        yield site
        site.close()


@pytest.fixture(scope="package")
def one_redis(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("redis")) as server:
        site = Site(server, tmp_path_factory.mktemp("coordinator"), behind_proxy=False)
        yield site
        site.close()


@pytest.fixture
def site(request):
    site = request.getfixturevalue(getattr(request, "param", "cluster_behind_proxy"))
    site.empty()
    yield site
    assert not (site.proxy and site.proxy.strays)


@pytest.fixture
def app(site):
    with Fleet(site.topology.url) as app:
        yield app


@pytest.fixture
def project(site, tmp_path, monkeypatch):
    project = Project(tmp_path, site.topology.url, monkeypatch)
    yield project
    project.close()


@pytest.fixture(scope="package")
def window(browser):
    """Tests share it, since opening one costs as much as most tests do."""
    context = browser.new_context(viewport=DESKTOP, timezone_id="Asia/Tokyo", reduced_motion="reduce")
    context.add_init_script(POLL_OFTEN)
    # A window closes with its last tab.
    context.new_page()
    return context


@pytest.fixture
def page(window, site):
    """The test fails on a script's error, a breach of the page's policy, or a request that should not be."""
    errors, urls = [], []
    listeners = {
        "weberror": lambda error: errors.append(error.error),
        "console": lambda message: message.type == "error" and errors.append(message.text),
        "request": lambda request: urls.append(request.url.partition("#")[0]),
    }
    for event, listener in listeners.items():
        window.on(event, listener)
    page = window.new_page()
    yield page
    window.set_offline(False)
    if page.url.startswith(site.url):
        page.evaluate("localStorage.clear()")
    for tab in window.pages[1:]:
        tab.close()
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert [error for error in errors if "Failed to load resource" not in str(error)] == []
    assert [url for url in urls if not url.startswith(site.url) or TOKEN[:13] in url] == []


@pytest.fixture
def visit(page, site):
    """Opens a view, signed in. Give the part of its address that follows `#/`."""
    page.add_init_script(f"localStorage.setItem(`fleet token ${{location.pathname}}`, {TOKEN!r})")
    return lambda place="": page.goto(f"{site.url}#/{place}")
