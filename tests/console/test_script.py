"""headrace.js in Chromium, on a page of another origin."""

import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import jwt
import pytest

from headrace.client import Client, sign_token
from headrace.reports.status import status
from headrace.settings import Settings
from headrace_stream.api import serve_in_background

SECRET, USER = "secret" * 8, "zoë/../?"
GUIDE = Path(__file__).parents[2] / "docs/guide/pages.md"


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        if self.path == "/headrace-token":
            body = site.tokens.pop() if site.tokens else sign_token(USER, SECRET)
        else:
            body = site.html if self.path == "/" else "Another page"
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(redis_url):
    """Its home page is the one in the guide. The API has no keys, as on a developer's machine."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        settings = Settings(
            redis_url=redis_url,
            key_prefix="script",
            api_port=0,
            api_timeout_seconds=30,
            api_origins=[origin],
            api_token_secret=SECRET,
        )
        with serve_in_background(settings, status) as url, Client(url, timeout=200) as client:
            client.put_items({"item": f"tea-{n}", "title": "<b>Tea", "price": n} for n in range(8))
            client.send({"user": "ann", "item": f"tea-{n}"} for n in range(8))
            until(lambda: len(client.trending(track=False).items) == 8)
            for name in "home", "deals":
                client.put_placement(
                    name, {"base": "trending", "fields": ["price"], "public": True}
                )
            (html,) = re.findall(r"(?s)```html\n(.*?)```", GUIDE.read_text())
            html = html.replace("http://localhost:8000", url)
            server.site = SimpleNamespace(origin=origin, client=client, html=html, tokens=[])
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            yield server.site
            server.shutdown()


@pytest.fixture
def page(browser, site):
    with browser.new_page() as page:
        yield page


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def stored(site):
    return {(event.event, event.item) for event in site.client.history(USER).events}


def clicks(site):
    rows = site.client.outcomes(days=2)["placements"]
    return {row["placement"]: row["clicks_by_position"] for row in rows}


def test_the_guides_page_shows_lists_and_a_click_that_leaves_it_is_counted(page, site):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(site.origin)
    link = page.locator("#deals a").first
    item = link.get_attribute("href").rpartition("/")[2]
    assert link.inner_text().startswith("<b>Tea")
    assert len(set(page.locator("a").all_inner_texts())) == 6
    link.click()
    page.wait_for_url(f"**/{item}")
    until(lambda: ("click", item) in stored(site))
    until(lambda: clicks(site).get("deals") == [1])
    assert [url for url in asked if "eyJ" in url] == []


def test_a_token_that_has_expired_or_is_refused_is_renewed(page, site):
    page.goto(site.origin)
    page.locator("#deals a").first.wait_for()
    expired = jwt.encode({"sub": USER, "exp": 1}, jwt.Key.from_secret(SECRET))
    for token in expired, sign_token(USER, "rotated-away" * 4):
        site.tokens.append(token)
        page.evaluate("headrace.renew()")
        assert page.evaluate("headrace.list('home', {k: 2, items: ['tea-0']})")["items"][1]
    site.tokens.append(expired)
    page.evaluate("headrace.renew().then(() => [headrace.view('tea-1'), headrace.cart('tea-2')])")
    until(lambda: {("view", "tea-1"), ("cart", "tea-2")} <= stored(site))


def test_the_script_sends_its_storefront_and_a_lists_parameters(page, site):
    page.goto(site.origin)
    options = "{token: () => token, storefront: 'de', url: new URL('.', document.scripts[0].src)}"
    page.evaluate(f"(token) => {{ de = new Headrace({options}) }}", sign_token(USER, SECRET))
    site.client.put_placement("dear", {"filter": "price > param.least", "public": True})
    with page.expect_request(lambda request: "least" in (request.post_data or "")) as asked:
        found = page.evaluate("de.list('dear', {param: ['least:6']})")["items"]
    assert [entry["item"] for entry in found] == ["tea-7"]
    assert asked.value.post_data_json["placements"][0]["storefront"] == "de"


def test_a_refusal_reaches_the_page_in_words(page, site):
    page.goto(site.origin)
    failure = page.evaluate("headrace.list('hoem').catch((error) => [error.status, error.message])")
    assert failure[0] == 403 and "no public placement" in failure[1]
