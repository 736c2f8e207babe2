"""One shop with keys and a token secret, which the tests share."""

import time
from types import SimpleNamespace

import pytest

from headrace.client import Client
from headrace.reports.status import status
from headrace.settings import Settings
from headrace_stream.api import serve_in_background

WRITE, READ = "write-key-0123456789", "read-key-0123456789"
SECRET, OLD_SECRET = "new-" * 16, "old-" * 16


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


@pytest.fixture(scope="session")
def shop(redis_url):
    settings = Settings(
        redis_url=redis_url,
        key_prefix="clients",
        api_port=0,
        api_timeout_seconds=30,
        explore_share=0,
        api_read_key=READ,
        api_write_key=WRITE,
        api_token_secret=f"{SECRET},{OLD_SECRET}",
        api_origins=["HTTPS://shop.example:443/"],
        # A beacon must be read without these.
        user_field="customer",
        forget_event="erase",
        identify_event="identify",
    )
    with serve_in_background(settings, status) as url, Client(url, WRITE, timeout=200) as client:
        client.put_items({"item": f"tea-{n}", "price": n, "margin": n / 10} for n in range(8))
        client.put_items({"item": "secret", "hidden": True})
        client.send(
            {"customer": f"visitor-{user}", "item": f"tea-{(user + step) % 8}"}
            for user in range(8)
            for step in range(3)
        )
        until(lambda: len(client.trending(track=False).items) == 8)
        boost = {"where": "margin > 0.5", "by": 100}
        client.put_placement("home", {"fields": ["price"], "boosts": [boost], "public": True})
        yield SimpleNamespace(
            url=url, client=client, read=READ, write=WRITE, secret=SECRET, old_secret=OLD_SECRET
        )
