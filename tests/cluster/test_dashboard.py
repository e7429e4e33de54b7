"""The dashboard answers only at its secret address, which only the run's owner can learn."""

import shutil
import stat
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from knndist.cluster.observer import Observer
from knndist.cluster.resources import Resources
from knndist.cluster.runner import Runner
from knndist.cluster.status import status_of
from knndist.storage.run_folder import RunFolder
from tests.report.test_browser import OFFLINE

PAGES = [
    "/status", "/health", "/statics/css/base.css", "/static/js/bokeh.min.js",
    "/info/main/workers.html", "/info/main/logs.html", "/individual-plots.json",
]  # fmt: skip
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "a25uZGlzdCBkYXNoYm9hcg==",
}


class Recorder(Observer):
    def dashboard(self, directions):
        self.announced = directions

    def line(self):
        return "search: 26%"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "owner"))
    return tmp_path / "owner"


@contextmanager
def running(folder):
    """Yield what the run announced, and the URL that `status` gives its owner."""
    runner = Runner(Resources(workers=1, dashboard="0"), Recorder())
    with closing(runner), RunFolder(folder).held() as held, runner.run_context(held):
        assert runner.client
        yield runner.observer.announced, urlsplit(status_of(folder)["dashboard"].split()[0])


def get(url, path, headers=None):
    with closing(HTTPConnection(url.hostname, url.port, timeout=120)) as connection:
        connection.request("GET", path, headers=headers or {})
        return connection.getresponse().status


def test_no_page_answers_without_the_secret(tmp_path):
    with running(str(tmp_path / "earlier")) as (_, earlier):
        outdated = earlier.path.removesuffix("/status")
    with running(str(tmp_path / "run")) as (_, url):
        prefix = url.path.removesuffix("/status")
        assert [page for page in PAGES if get(url, prefix + page) != 200] == []
        assert get(url, f"{prefix}/eventstream", WEBSOCKET) == 101
        for wrong in ("", outdated, prefix[:-1], f"{prefix}0"):
            assert {get(url, wrong + page) for page in ["/", "/sitemap.json", *PAGES]} == {404}
            for socket in ("/eventstream", "/status/ws"):
                assert get(url, wrong + socket, WEBSOCKET) == 404


@pytest.mark.parametrize("store", ["", "memory://"])
def test_only_the_owner_learns_the_address(store, tmp_path, home, monkeypatch):
    folder = f"{store}{tmp_path}/run"
    with running(folder) as (announced, _):
        assert announced == f"`knndist status {folder}` shows its address"
        (saved,) = home.glob("knndist/dashboards/*")
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
        assert (status_of(folder)["state"], status_of(folder)["dashboard"]) == ("running", None)
        monkeypatch.setenv("XDG_STATE_HOME", str(home))
    assert not saved.exists()


def test_the_address_on_a_terminal_works_in_a_browser(tmp_path, monkeypatch, lacking):
    if not (chromium := shutil.which("chromium")):
        lacking("install chromium")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with running(str(tmp_path / "run")) as (announced, _), sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*OFFLINE, only_loopback]
        )
        page, statuses = browser.new_page(), {}
        page.set_default_timeout(120_000)
        page.on("response", lambda response: statuses.update({response.url: response.status}))
        page.goto(announced.split()[0])
        # This text arrives through the websocket.
        title = "window.Bokeh?.documents[0]?.get_model_by_name('task_stream')?.title.text"
        page.wait_for_function(f"{title} === 'search: 26%'")
        page.get_by_role("link", name="Info").click()
        page.get_by_role("link", name="Logs", exact=True).click()
        page.wait_for_url("**/info/main/logs.html")
        assert [url for url, status in statuses.items() if status >= 400] == []
