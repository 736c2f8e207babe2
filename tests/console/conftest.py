"""One browser and one site for all the console's tests."""

import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from headrace.client import Client
from headrace.data.catalog import Listing
from headrace.events.memory import to_events
from headrace.reports.status import status
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.demo.shop import catalogue, simulate
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> &amp;'
ODD_ID = "a/b?c=1#d %2F+<i>é</i>"
PHONE = {"width": 390, "height": 844}
expect.set_options(timeout=20_000)


def loaded(page):
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "no Chromium is on PATH; run tests/console/install-chromium.sh"
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture(scope="package")
def shop():
    """On a Redis of its own, where nothing is written unless a test asks."""
    now = time.time()
    events = simulate(events=3000, users=150, items=96, end=now - 60).to_dicts()
    for user in ODD_ID, "..":
        events.append({"user": user, "item": ODD_ID, "timestamp": now - 30, "event": "click"})
    events.append({"user": "..", "item": "sku-0", "timestamp": now - 20, "event": "click"})
    with LocalRedis() as server:
        settings = Settings(redis_url=server.url, api_port=0, control_share=0.5, remake_share=0)
        with Store.open(settings) as store:
            odd = Listing(ODD_ID, MARKUP, (MARKUP,), {MARKUP: MARKUP})
            store.catalog.write([*catalogue()[:96], odd])
            store.histories.load(to_events(events, settings))
            refit(store, settings)
        yield settings


@pytest.fixture(scope="package")
def address(shop):
    with serve_in_background(shop, status=status) as address:
        yield address


@pytest.fixture
def own_site(settings):
    """An empty site that a test may change: its address, and a client."""
    own = settings.model_copy(update={"api_port": 0, "remake_share": 0})
    with serve_in_background(own, status=status) as address, Client(address, timeout=60) as client:
        yield address, client


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, breaks the page's policy or asks another origin."""
    page, faults, asked = browser.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    origin = page.evaluate("location.origin")
    page.close()
    assert not faults
    assert [url for url in asked if not url.startswith(f"{origin}/")] == []
