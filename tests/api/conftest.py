"""A shop of two categories behind a real server, and a client that holds it to its own document."""

import json
import re
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from jsonschema import Draft202012Validator

from headrace.reports.status import status
from headrace.settings import Settings
from headrace_stream.api import serve_in_background

START = 1_700_000_000


class Client:
    def __init__(self, url, settings):
        self.address, self.settings = urlsplit(url).netloc, settings
        self.document = None
        self.document = self.get("/openapi.json")

    def call(self, method, path, body=None, key=None, headers=None):
        """The status and the JSON, which must be what the OpenAPI document says of that route."""
        sent = {"Content-Type": "application/json"} if body is not None else {}
        sent |= ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(HTTPConnection(self.address, timeout=200)) as connection:
            connection.request(method, path, payload, sent)
            answer = connection.getresponse()
            self.headers, found = answer.headers, json.loads(answer.read())
        for template, operations in self.document["paths"].items() if self.document else ():
            matches = re.fullmatch(re.sub(r"{\w+}", "[^/]*", template), path.partition("?")[0])
            if matches and (operation := operations.get(method.lower())):
                self._check(
                    found, operation["responses"]["200" if answer.status == 200 else "default"]
                )
                if answer.status == 200 and body is not None:
                    self._check(body, operation["requestBody"])
        return answer.status, found

    def _check(self, value, described):
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)

    def ok(self, *request, **options):
        code, found = self.call(*request, **options)
        assert code == 200, found
        return found

    def get(self, path, **options):
        return self.ok("GET", path, **options)

    def items(self, path, body=None, **options):
        found = self.ok("POST" if body else "GET", path, body, **options)
        return [entry["item"] for entry in found["items"]]

    def refusal(self, *request, **options):
        code, found = self.call(*request, **options)
        return code, found["error"].get("field")

    def fill(self, **options):
        """Forty visitors click three neighbours each, among twelve teas or twelve saws."""
        events = [
            {
                "user": f"visitor-{user}",
                "item": f"{'tea' if user % 2 else 'saw'}-{(user // 2 + step) % 12}",
                "timestamp": START + 3 * user + step,
            }
            for user in range(40)
            for step in range(3)
        ]
        self.ok("POST", "/v1/events", events, **options)
        self.until(lambda: len(self.items("/v1/trending?k=50&track=false", **options)) == 24)
        return self

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)


@pytest.fixture
def client_of():
    return Client


@pytest.fixture
def start(settings):
    """Starts a server on the test's store."""
    with ExitStack() as stack:

        def start(monitor=None, **changes):
            # A busy machine must not pass for an outage.
            usual = {"api_port": 0, "api_timeout_seconds": 30, "explore_share": 0}
            own = Settings(**settings.model_dump(exclude_unset=True) | usual | changes)
            return Client(stack.enter_context(serve_in_background(own, status, monitor)), own)

        yield start


@pytest.fixture
def shop(start):
    return start().fill()
